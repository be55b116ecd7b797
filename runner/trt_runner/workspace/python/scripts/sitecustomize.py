"""Makes a Python import one side's code, wherever editable installs or ``PYTHONPATH`` point."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.machinery import FileFinder, ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

_HERE = Path(__file__).parent


def _installed(path: Path) -> bool:
    # An environment often lies inside the checkout.
    prefixes = {Path(sys.prefix, "lib"), Path(sys.base_prefix, "lib")}
    folders = {"site-packages", "dist-packages"}
    return bool(folders & set(path.parts) or prefixes & set(path.parents))


class Redirect:
    def __init__(self, side: Path, original: Path | None, is_base: bool) -> None:
        self._side, self._original, self._is_base = side, original, is_base

    def counterpart(self, place: str) -> Path | None:
        """Returns this side's version of a path in the user's checkout, or in another of it."""
        if not place or _installed(Path(place)):
            return None
        path = Path(os.path.realpath(place))
        lineage = (path, *path.parents)
        if self._side in lineage or _HERE in lineage:
            return None
        if self._original in lineage:
            return self._side / path.relative_to(str(self._original))
        checkout = next((each for each in lineage if os.path.lexists(each / ".git")), None)
        ours = self._side / path.relative_to(checkout) if checkout else None
        # A folder such as src says nothing of whose checkout that is. A module's file does.
        return ours if ours and os.path.isfile(ours) else None  # noqa: PTH113

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = self._usual(name, path, target)
        if spec is None:
            return self._only_on_base(name)
        folders = list(spec.submodule_search_locations or ())
        if not spec.has_location:
            if folders and (moved := [str(self.counterpart(f) or f) for f in folders]) != folders:
                spec.submodule_search_locations = moved
            return spec
        if ours := self.counterpart(str(spec.origin)):
            if not ours.exists():
                raise ModuleNotFoundError(f"No module named {name!r}: no {ours}", name=name)
            return spec_from_file_location(name, ours)
        if path is None and (source := self._source_of_copy(name, Path(str(spec.origin)))):
            spec = spec_from_file_location(name, source)
            if spec and spec.submodule_search_locations is not None:
                # Only the installed copy has the compiled modules.
                spec.submodule_search_locations.extend(folders)
        return spec

    def _usual(self, *arguments: Any) -> ModuleSpec | None:
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        return next(filter(None, (finder.find_spec(*arguments) for finder in others)), None)

    def _source_of_copy(self, name: str, origin: Path) -> Path | None:
        """Returns the side's source of a module that `pip install .` copied from a checkout."""
        relative = Path(name, origin.name) if origin.stem == "__init__" else Path(origin.name)
        if not _installed(origin):
            return None
        for project, record in _copied_projects(origin.parents[len(relative.parts) - 1]):
            if f"\n{relative}," not in f"\n{record}":
                continue
            marks = (self.counterpart(f"{project}/{n}") for n in ("pyproject.toml", "setup.py"))
            if ours := next(filter(None, marks), None):
                found = (ours.parent.glob(f"{'*/' * depth}{relative}") for depth in range(3))
                places = (place for each in found for place in sorted(each))
                return next(
                    (p for p in places if "build" not in p.relative_to(ours.parent).parts), None
                )
        return None

    def _only_on_base(self, name: str) -> ModuleSpec | None:
        """Finds a package of base's that head has renamed, which no editable install knows."""
        ends = (f"{name}/__init__.py", f"{name}.py") if self._is_base and "." not in name else ()
        files = (self._side / start / end for start in ("", "src") for end in ends)
        file = next(filter(os.path.isfile, files), None)
        return spec_from_file_location(name, file) if file else None


@functools.lru_cache(maxsize=None)  # noqa: UP033 - Python 3.8 has no functools.cache.
def _copied_projects(packages: Path) -> list[tuple[str, str]]:
    """Returns the folder and the list of files of each local project installed as a copy."""
    found = []
    for note in packages.glob("*.dist-info/direct_url.json"):
        with contextlib.suppress(OSError, ValueError, KeyError):
            url = urlsplit(json.loads(note.read_text())["url"])
            if url.scheme == "file":
                found.append((unquote(url.path), note.with_name("RECORD").read_text()))
    return found


class _Entries:
    """The names in a folder, each looked up when it is asked for."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def __contains__(self, name: str) -> bool:
        return os.path.lexists(f"{self._folder}/{name}")


def _import_without_listing(side: Path) -> None:
    """Keeps imports and the search for packages from listing the side's folders.

    Else a new README beside a script would be a change to what that script has read.
    """
    # These are private. In a Python without them, folders are listed and the cache misses more.
    files: Any = FileFinder
    paths: Any = PathFinder
    fill_cache, find_distributions = getattr(files, "_fill_cache", id), paths.find_distributions

    def is_ours(folder: str) -> bool:
        return os.path.isdir(folder) and f"{os.path.abspath(folder)}/".startswith(f"{side}/")  # noqa: PTH100, PTH112

    def look_up_later(self: Any) -> None:
        if is_ours(self.path):
            self._path_cache = _Entries(self.path)
        else:
            fill_cache(self)

    @functools.lru_cache(maxsize=None)  # noqa: UP033
    def patch_metadata() -> None:
        fast_path = getattr(import_module("importlib.metadata"), "FastPath", None)
        if fast_path:
            children = fast_path.children
            fast_path.children = lambda self: (
                _metadata_in(self.root or ".") if is_ours(self.root or ".") else children(self)
            )

    def find_later(*arguments: Any, **more: Any) -> Any:
        patch_metadata()
        return find_distributions(*arguments, **more)

    files._fill_cache, paths.find_distributions = look_up_later, staticmethod(find_later)


def _metadata_in(folder: str) -> list[str]:
    """Returns a folder's entries that describe packages. The tracer sees those, and no listing."""
    handle = os.open(folder, os.O_RDONLY | os.O_APPEND)
    try:
        names = os.listdir(handle)  # noqa: PTH208
    finally:
        os.close(handle)
    return [name for name in names if name.lower().endswith("-info") and name in _Entries(folder)]


def _take_cpu_for_cuda() -> None:
    """Makes PyTorch put on the CPU what is meant for a GPU, if there is none.

    Many exports name a GPU only because their author had one, and a runner gives them none.
    """
    try:
        torch: Any = import_module("torch")
    except ImportError:
        return
    if torch.cuda.is_available():
        return

    def on_cpu(value: object) -> object:
        is_cuda = isinstance(value, (str, torch.device)) and str(value).split(":")[0] == "cuda"
        return "cpu" if is_cuda else value

    class OnCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, call: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if call is torch.Tensor.cuda:
                return args[0]
            return call(*map(on_cpu, args), **{k: on_cpu(v) for k, v in (kwargs or {}).items()})

    OnCpu().__enter__()
    # Dynamo rejects one function under two names.
    torch.cuda.set_device = lambda device: None
    torch.cuda.synchronize = lambda device=None: None
    # A checkpoint names the device of each tensor.
    torch.serialization.register_package(
        0, lambda _: None, lambda storage, place: storage if on_cpu(place) == "cpu" else None
    )


def _export_as_before_dynamo() -> None:
    """Gives a script the exporter of PyTorch before 2.9, and the names that are gone since then."""
    try:
        onnx: Any = import_module("torch.onnx")
        numpy = import_module("numpy")
    except ImportError:
        return
    for kind in (int, float, object):
        vars(numpy).setdefault(kind.__name__, kind)
    export = onnx.export
    defaults = {"dynamo": False} if "dynamo" in (export.__kwdefaults__ or ()) else {}
    positional = ("export_params", "verbose", "training", "input_names", "output_names")
    # PyTorch 1.10 ignored these, and 1.11 rejects them.
    gone = ("example_outputs", "enable_onnx_checker", "use_external_data_format")
    gone_too = ("strip_doc_string", "_retain_param_name")

    def as_before(*given: Any, **named: Any) -> Any:
        if len(given) > 3 + len(positional):
            return export(*given, **named)  # What the later places mean depends on the version.
        options = {**defaults, **dict(zip(positional, given[3:])), **named}  # noqa: B905
        return export(*given[:3], **{k: v for k, v in options.items() if k not in gone + gone_too})

    onnx.export = as_before
    vars(onnx).setdefault("_export", as_before)


class _Tracers(type):
    """Makes a category that stands for PyTorch's ``TracerWarning``, without importing that."""

    passing_on = False

    def __subclasscheck__(cls, category: type) -> bool:
        return category.__name__ == "TracerWarning" and not cls.passing_on


class _TracerWarning(Warning, metaclass=_Tracers):
    pass


def _show_tracer_warnings() -> None:
    """Prints the tracer's warnings, though a script ignores, records or logs them.

    They name the lines at which an export is wrong for other inputs than its example.
    """
    # These are private. In a Python without them, a script can hide the warnings.
    hooks: Any = warnings
    if not (hasattr(hooks, "_add_filter") and hasattr(hooks, "_showwarnmsg")):
        return
    add_filter, show = hooks._add_filter, hooks._showwarnmsg
    # PyTorch ignores those about its own code.
    ours = ("always", None, _TracerWarning, re.compile(r"(?!torch\.(?!jit))"), 0)
    printed: set[str] = set()
    registries: dict[str, Any] = {}

    def add_behind_ours(*item: Any, append: bool) -> None:
        add_filter(*item, append=append)
        add_filter(*ours, append=False)

    def show_always(warning: Any) -> None:
        if not issubclass(warning.category, _TracerWarning):
            show(warning)
            return
        what = warning.message, warning.category, warning.filename, warning.lineno
        if (text := warnings.formatwarning(*what)) not in printed:
            printed.add(text)
            with contextlib.suppress(OSError):
                os.write(2, f"\n{text}".encode(errors="replace"))
        # The script's own filters and handlers still get it. A filter may name its module.
        frames = (frame for frame, _ in import_module("traceback").walk_stack(sys._getframe()))
        own = (f for f in frames if f.f_code.co_filename == warning.filename)
        module = next((f.f_globals.get("__name__") for f in own), None) or warning.filename
        _Tracers.passing_on = True
        try:
            warnings.warn_explicit(*what, module, registries.setdefault(module, {}))
        finally:
            _Tracers.passing_on = False

    hooks._add_filter, hooks._showwarnmsg = add_behind_ours, show_always
    add_filter(*ours, append=False)


def adapt_pytorch(variables: Mapping[str, str]) -> None:
    """Does what a command's variables ask. A repair calls it to run that command's script."""
    if variables.get("TRTBOT_CUDA_AS_CPU") == "1":
        _take_cpu_for_cuda()
    if variables.get("TRTBOT_LEGACY_EXPORT") == "1":
        _export_as_before_dynamo()


def _run_the_usual_one() -> None:
    spec = PathFinder.find_spec("sitecustomize", [p for p in sys.path if Path(p) != _HERE])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


def main() -> None:
    settings = json.loads((_HERE / "side.json").read_text())
    side, original = Path(settings["side"]), settings["original"]
    redirect = Redirect(side, Path(original) if original else None, settings["base"])
    sys.path[:] = [str(redirect.counterpart(entry) or entry) for entry in sys.path]
    if str(side) != original:
        sys.meta_path.insert(0, redirect)
    if sys.platform == "linux" and hasattr(PathFinder, "find_distributions"):
        _import_without_listing(side)
    _show_tracer_warnings()
    _run_the_usual_one()
    adapt_pytorch(os.environ)


if __name__ == "sitecustomize":
    main()
