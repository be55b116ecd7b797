"""The words for what ran a check and what its results rest on."""

from collections.abc import Iterable, Sequence

from trt_ci.report import Environment
from trt_ci.results import Result
from trt_ci.summary.selection import passes, unbuilt_models
from trt_ci.summary.standing import is_failing
from trt_ci.wording import count

_BACKEND_NAMES = {
    "tensorrt": "TensorRT",
    "tensorrt-rtx": "TensorRT-RTX",
    "ort-tensorrt": "ONNX Runtime (TensorRT provider)",
    "torch-tensorrt": "Torch-TensorRT",
    "ort-cuda": "ONNX Runtime (CUDA)",
    "ort-cpu": "ONNX Runtime (CPU)",
}


def product(environments: Iterable[Environment]) -> str:
    """Returns what a verdict is about. TensorRT is named only where it took part."""
    backends = {environment.backend for environment in environments if environment.version}
    if any("tensorrt" in backend for backend in backends):
        return "TensorRT"
    return "ONNX Runtime" if backends & _BACKEND_NAMES.keys() else "trtbot"


def machine(environment: Environment) -> str:
    if not environment.version:
        return ", ".join(filter(None, ["no backend was started", environment.gpu]))
    name = _BACKEND_NAMES.get(environment.backend, environment.backend)
    return f"{name} {environment.version}, {environment.gpu or 'no GPU'}"


def evidence(result: Result, environment: Environment, *, builds: bool = True) -> str:
    """Returns what the result rests on. ``builds`` is false if its model gave no engine."""
    if result.evidence is None:
        return ""
    if result.estimate:
        return "CPU estimate"
    on_cpu = result.evidence == "cpu" or environment.backend == "ort-cpu"
    if on_cpu and result.evidence != "static":
        return "CPU"
    # Here "built" would read as if an engine had come out.
    if result.evidence == "built" and (is_failing(result) or not builds):
        return "builder"
    return result.evidence


def basis(results: Sequence[Result], environment: Environment) -> str:
    """Returns the strongest evidence under a pass. Tests on a GPU do not speak for the models."""
    passed = passes(results)
    of_models = [result for result in passed if result.model] or passed
    rungs = {evidence(result, environment) for result in of_models}
    unbuilt = len(unbuilt_models(results))
    but = f"; {count(unbuilt, 'model')} not built" if unbuilt else ""
    if "executed" in rungs:
        return f"executed on a GPU{but}"
    if "built" in rungs:
        return f"built, not executed{but}"
    if rungs & {"CPU", "CPU estimate"}:
        return "CPU only, no engine built" if environment.version else "CPU only"
    return "files read, no engine built" if rungs else "no check passed"
