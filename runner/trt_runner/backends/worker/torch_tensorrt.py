"""Torch-TensorRT, and PyTorch on the CPU as its reference. Both run in the repository's Python."""

import itertools
import re
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from trt_ci.config.schema import Target
from trt_ci.errors import TrtbotError
from trt_ci.report import Environment
from trt_ci.results import Node
from trt_runner.backends import torch_versions
from trt_runner.backends.gpu import find_gpu
from trt_runner.backends.native_text import plain
from trt_runner.backends.worker.backend import (
    Backend,
    BackendUnavailableError,
    Build,
    Engine,
    Placement,
    Rejection,
    RunError,
    Tensors,
    raise_if_out_of_memory,
)
from trt_runner.backends.worker.device import DeviceLostError
from trt_runner.isolation.workers.channel import NotRunError, retire
from trt_runner.models.calls import calls_of
from trt_runner.models.frames import frames_of
from trt_runner.models.graph import peak_of, shown_as, size_of
from trt_runner.models.profiles import OptimizationProfile
from trt_runner.models.pt2.process import RaisedError, ask
from trt_runner.models.pt2.recipe import SUFFIX, Host, Recipe

NO_ENGINE = "no node converts, so there is no engine"
_STICKY = re.compile(r"illegal (memory access|instruction)|device-side assert|launch failure")
_numbers = itertools.count()
_wanted: "weakref.WeakValueDictionary[int, _Compiled]" = weakref.WeakValueDictionary()


def identify(host: Host) -> Iterator[Environment]:
    """From the packages' metadata, so nothing is imported unless there is a GPU to try."""
    try:
        versions = ask(host, "versions", packages=torch_versions.PACKAGES)[0]["versions"]
    except TrtbotError as error:
        if "No module named 'numpy'" not in str(error):
            raise
        versions = {}
    gpu = find_gpu()
    if gpu and versions.get("torch") and (reason := _why_gpu_is_unusable(host)):
        print(f"The repository's PyTorch cannot use the {gpu.name}: {reason}", file=sys.stderr)
        gpu = None
    yield torch_versions.environment_of(versions, gpu.name if gpu else None)


def _why_gpu_is_unusable(host: Host) -> str:
    try:
        return str(ask(host, "gpu")[0]["unusable"])
    except RaisedError as error:
        return str(error)


class TorchTensorRT(Backend):
    def __init__(self, name: str, target: Target, plugins: Sequence[Path]) -> None:
        gpu, self._needs_gpu = find_gpu(), target.gpu
        self._excluded = [qualified(operator) for operator in target.exclude_ops]
        self.environment = Environment(backend=name, version="", gpu=gpu.name if gpu else None)

    def build(self, model: Path, profiles: Sequence[OptimizationProfile]) -> Build:
        """``model`` is a recipe. Each profile gets a module of its own."""
        if model.suffix != SUFFIX:
            raise BackendUnavailableError("The backend torch-tensorrt takes only .pt2 files.")
        recipe = Recipe.model_validate_json(model.read_bytes())
        if recipe.shown.keys() - recipe.returned.keys():
            raise NotRunError("a compiled program shows only its outputs")
        engine, reports, on_gpu = _Compiled(recipe), [], self._uses_gpu(recipe.host)
        for profile in profiles or [OptimizationProfile()]:
            reports.append(self._compile(engine, profile, on_gpu=on_gpu))
            if reports[-1]["rejections"]:
                break
        placement = _placement(reports[0]["placement"])
        rejections = list(map(_rejection, reports[-1]["rejections"]))
        if placement and not (rejections or placement.partitions):
            rejections = [Rejection("build", NO_ENGINE)]
        if rejections:
            return Build(rejections, placement=placement)
        metrics = {key: sum(r[key] for r in reports) for key in ("plan_bytes", "memory_bytes")}
        load = (lambda: engine) if on_gpu else None
        uncovered = [_inconsistency(each) for report in reports for each in report["uncovered"]]
        return Build(metrics=metrics, load=load, placement=placement, inconsistencies=uncovered)

    def _uses_gpu(self, host: Host) -> bool:
        """A GPU that the repository's PyTorch cannot use counts as none."""
        reason = _why_gpu_is_unusable(host) if self.environment.gpu else ""
        if reason and self._needs_gpu:
            raise TrtbotError(
                f"The target needs a GPU, and the repository's PyTorch cannot use the "
                f"{self.environment.gpu}: {plain(reason)}. Install one that was built for this "
                "GPU and its driver."
            )
        return bool(self.environment.gpu) and not reason

    def _compile(
        self, engine: "_Compiled", profile: OptimizationProfile, *, on_gpu: bool
    ) -> dict[str, Any]:
        recipe, number = engine.recipe, next(_numbers)
        engine.numbers.append(number)
        _wanted[number] = engine
        try:
            report = ask(
                recipe.host,
                "compile",
                number=number,
                keep=list(_wanted),
                source=_source(recipe),
                form=recipe.form.model_dump(),
                gpu=on_gpu,
                shapes=dict(profile.shapes),
                excluded=self._excluded,
                tf32=self.tf32,
            )[0]
        except RaisedError as error:
            raise _does_not_load(recipe, error) from None
        if fault := report["fault"]:
            retire()
            raise_if_out_of_memory(fault, "compiling the program")
            raise DeviceLostError(
                f"The GPU failed while compiling the program: {plain(fault)}. That says nothing "
                "against the model. Check the GPU and its driver, and run the check again."
            )
        return report


def qualified(operator: str) -> str:
    """An entry of ``exclude_ops`` with its namespace, as ``aten.add`` for ``add``."""
    name = operator.removeprefix("torch.ops.").replace("::", ".")
    return name if "." in name else f"aten.{name}"


class _Compiled(Engine):
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.numbers = recipe, list[int]()

    def run(self, feed: Tensors, profile: int = 0) -> Tensors:
        recipe = self.recipe
        places = list(recipe.outputs.values())
        for number, call in enumerate(calls_of(feed)):
            how = {"names": list(call), "places": places, "resume": number > 0}
            answer = self._ask("execute", profile, list(call.values()), **how)
        outputs = dict(zip(recipe.outputs, _typed(*answer), strict=True))
        return outputs | {shown_as(name): _shown(outputs[o]) for name, o in recipe.returned.items()}

    def timer(self, feed: Tensors, profile: int = 0) -> Callable[[], float]:
        """The first run leaves the inputs on the device, so no copy is timed."""
        self.run(feed, profile)
        return lambda: float(self._ask("time", profile)[0]["milliseconds"])

    def _ask(
        self, request: str, profile: int, arrays: Sequence[Any] = (), **fields: Any
    ) -> tuple[dict[str, Any], list[Any]]:
        try:
            return ask(self.recipe.host, request, arrays, number=self.numbers[profile], **fields)
        except RaisedError as error:
            if _STICKY.search(str(error)):
                retire()
            raise_if_out_of_memory(str(error), "running the compiled program")
            raise RunError(str(error)) from None


class OnPyTorch(Engine):
    """A recipe on the CPU."""

    def __init__(self, file: Path) -> None:
        recipe = self._recipe = Recipe.model_validate_json(file.read_bytes())
        try:
            ask(recipe.host, "load", source=_source(recipe))
        except RaisedError as error:
            if "No module named 'torch'" in str(error):
                raise NotRunError("the repository's Python lacks PyTorch") from None
            raise _does_not_load(recipe, error) from None

    def run(self, feed: Tensors, profile: int = 0) -> Tensors:
        recipe, (*earlier, last) = self._recipe, calls_of(feed)
        # Of an earlier call only the state matters, and it makes its own choices.
        silent = recipe.but(form=recipe.form.but(following={}), outputs={}, shown={}, peaks={})
        for number, call in enumerate(earlier):
            _call_on_cpu(silent, call, resume=number > 0)
        values = iter(_call_on_cpu(recipe, last, resume=bool(earlier)))
        outputs = {name: next(values) for name in recipe.outputs}
        outputs |= {shown_as(name): _shown(next(values)) for name in recipe.shown}
        return outputs | {key(n): next(values) for n in recipe.peaks for key in (peak_of, size_of)}


def _call_on_cpu(recipe: Recipe, feed: Tensors, *, resume: bool) -> list[Any]:
    try:
        answer = ask(
            recipe.host,
            "run",
            list(feed.values()),
            source=_source(recipe),
            names=list(feed),
            form=recipe.form.model_dump(),
            places=list(recipe.outputs.values()),
            shown=list(recipe.shown.values()),
            peaks=list(recipe.peaks.values()),
            seeded=recipe.seeded,
            written=recipe.written,
            resume=resume,
        )
    except RaisedError as error:
        raise RunError(str(error)) from None
    return _typed(*answer)


def _source(recipe: Recipe) -> dict[str, str]:
    return {
        "file": str(recipe.file),
        "namespaces": " ".join(recipe.namespaces),
        "reference": recipe.host.reference,
    }


def _does_not_load(recipe: Recipe, error: RaisedError) -> TrtbotError:
    advice = "Export it with the PyTorch that checks it, and run `trtbot doctor`."
    if recipe.namespaces:
        advice = (
            f"If it lacks an operator of {', '.join(recipe.namespaces)}, install the package of "
            "that name, or give a `reference` whose file registers it."
        )
    return TrtbotError(
        f"The program, or a library that it needs, does not load: {plain(str(error))}. {advice}"
    )


def _typed(reply: dict[str, Any], arrays: list[Any]) -> list[Any]:
    types = map(str, reply["types"])
    return [array.astype(dtype, copy=False) for array, dtype in zip(arrays, types, strict=True)]


def _shown(array: Any) -> Any:
    return array.astype("float32", copy=False) if "float" in array.dtype.name else array


def _node(described: dict[str, str]) -> Node:
    frames = frames_of(described["stack_trace"])
    return Node(name=described["name"], operator=described["operator"], frames=frames)


def _placement(found: dict[str, Any] | None) -> Placement | None:
    if found is None:
        return None
    outside = list(map(_node, found["outside"]))
    return Placement(len(found["inside"]), found["engines"], outside, Counter(found["inside"]))


def _rejection(found: dict[str, Any]) -> Rejection:
    raise_if_out_of_memory(found["text"], "compiling the program")
    node = _node(found["node"]) if found["node"] else None
    return Rejection("build", found["text"], _blame(found), node)


def _inconsistency(found: dict[str, Any]) -> str:
    """In the form of TensorRT's own warning."""
    corner = f"Profile k{found['corner'].upper()} values are not self-consistent."
    return f"{corner} {_blame(found)}{found['text']}"


def _blame(found: dict[str, Any]) -> str:
    """The exported node that the lowered one comes from, as ``ProgramGraph.blamed`` reads it."""
    origin = found["node"]["origin"] if found["node"] else ""
    return f"trtbot_node_{origin}: " if origin else ""
