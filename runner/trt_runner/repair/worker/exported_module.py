"""A ``reference`` for a model that has none: the module that its export call is given.

This file is copied into a scratch tree and runs in the repository's Python, which may be 3.9 and
has no trtbot. It runs the export's own scripts, with the exporters replaced so that they only
note their arguments. The module then takes the branches that its code keeps for that exporter.
"""

from __future__ import annotations

import importlib
import io
import json
import os
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

torch: Any = importlib.import_module("torch")
_trees: Any = importlib.import_module("torch.utils._pytree")
_DYNAMO_BY_DEFAULT = (2, 9)


class _Found(BaseException):
    """Ends a script, past any ``except Exception``."""


@contextmanager
def _returning_true(functions: list[Any]) -> Iterator[None]:
    """Makes functions return True, under whatever names they were imported."""
    with ExitStack() as stack:
        for function in functions:
            stack.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = (lambda: True).__code__
        yield


class _Call(torch.nn.Module):  # type: ignore[misc]
    """An export call's module, which takes the file's inputs in place of the example's tensors."""

    def __init__(self, module: Any, args: Any, kwargs: Any, job: dict[str, Any]) -> None:
        super().__init__()
        self.module, self.job, self.names = module, job, job["inputs"]
        self.leaves, self.structure = _trees.tree_flatten((args, kwargs or {}))
        self.true_in_export: list[Any] = []

    def places(self) -> list[int]:
        """Returns which of the example's leaves each of the file's inputs is."""
        places = [place for place, leaf in enumerate(self.leaves) if torch.is_tensor(leaf)]
        # The tracer drops the inputs that nothing reads.
        by_name = dict(zip(self.names, places))  # noqa: B905
        return [by_name.get(name, places[i]) for i, name in enumerate(self.job["inputs"])]

    def forward(self, *inputs: Any) -> Any:
        leaves = list(self.leaves)
        for index, place in enumerate(self.places()):
            leaves[place] = inputs[index]
        args, kwargs = _trees.tree_unflatten(leaves, self.structure)
        # Code for an export may take its sizes for tensors, which only a trace makes them.
        with suppress(Exception), _returning_true(self.true_in_export):
            return self.module(*args, **kwargs)
        return self.module(*args, **kwargs)

    def save(self, file: Any, *_: Any, **__: Any) -> None:
        if isinstance(file, (str, os.PathLike)) and Path(file).resolve() == Path(self.job["file"]):
            raise _Found(self)


def load() -> Any:
    """Returns the module that is exported to the file, or else the last that is exported."""
    job, calls = json.loads(Path(__file__).with_suffix(".json").read_text()), []

    def to_program(mod: Any, args: Any = (), kwargs: Any = None, **_: Any) -> _Call:
        calls.append(mod if isinstance(mod, _Call) else _Call(mod, args, kwargs, job))
        return calls[-1]

    def to_onnx(model: Any, args: Any = (), f: Any = None, *_: Any, **options: Any) -> _Call:
        args, kwargs = args if isinstance(args, tuple) else (args,), options.get("kwargs")
        if args and isinstance(args[-1], dict) and not kwargs:
            args, kwargs = args[:-1], args[-1]
        call = to_program(model, args, kwargs)
        call.names = options.get("input_names") or call.names
        call.true_in_export = [torch.onnx.is_in_onnx_export]
        is_legacy = os.environ.get("TRTBOT_LEGACY_EXPORT") == "1"
        if not options.get("dynamo", torch.__version__ >= _DYNAMO_BY_DEFAULT and not is_legacy):
            call.true_in_export.append(torch.jit.is_tracing)
        call.save(f)
        return call

    variables = {k: v for script in job["scripts"] for k, v in script["variables"].items()}
    importlib.import_module("sitecustomize").adapt_pytorch(variables)
    torch.onnx.export = torch.onnx._export = torch.onnx.utils.export = to_onnx
    torch.export.export, torch.export.save = to_program, _Call.save
    _read_as(job["texts"])
    try:
        for script in job["scripts"]:
            _run(**script)
    except _Found as found:
        calls.append(found.args[0])
    # A trace has the very constants that are in doubt.
    if not calls or isinstance(calls[-1].module, torch.jit.TracedModule):
        raise LookupError("the export gives no module to torch.onnx.export or torch.export.export")
    shapes = [calls[-1].leaves[place].shape for place in calls[-1].places()]
    Path(job["examples"]).write_text(json.dumps(shapes))
    return calls[-1]


def _read_as(texts: dict[str, str]) -> None:
    """Makes Python run these texts in place of the files at their paths."""
    usual = io.open_code

    def open_code(path: str) -> Any:
        text = texts.get(os.path.realpath(path))
        return usual(path) if text is None else io.BytesIO(text.encode())

    for name in ("io", "_io"):
        sys.modules[name].open_code = open_code  # type: ignore[attr-defined]


def _run(folder: str, variables: dict[str, str], words: list[str]) -> None:
    """Runs what follows ``python`` in a command. It may well fail, since no file is written."""
    os.chdir(folder)
    os.environ.update(variables)
    own = Path.cwd() if words[0] == "-m" else Path(words[0]).resolve().parent
    sys.path[:0] = [str(own), *filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))]
    sys.argv = words[1:] if words[0] == "-m" else words
    try:
        (runpy.run_module if words[0] == "-m" else runpy.run_path)(sys.argv[0], run_name="__main__")
    except (Exception, SystemExit):
        traceback.print_exc()
