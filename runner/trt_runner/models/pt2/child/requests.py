"""What a worker may ask about a program. Each request imports only what it needs."""

from __future__ import annotations

import functools
import traceback
from importlib import metadata
from typing import Any

Reply = tuple[dict[str, Any], list[Any]]


class Requests:
    """One method a request. Each takes the request's arrays, and its fields by name."""

    def __init__(self) -> None:
        self._engines: dict[int, Any] = {}

    def versions(self, _: list[Any], packages: list[str]) -> Reply:
        return {"versions": {name: _version(name) for name in packages}}, []

    def gpu(self, _: list[Any]) -> Reply:
        from .on_gpu import why_unusable

        return {"unusable": why_unusable()}, []

    def load(self, _: list[Any], source: dict[str, Any]) -> Reply:
        _on_cpu(**source)
        return {}, []

    def run(self, arrays: list[Any], source: dict[str, Any], names: list[str], **how: Any) -> Reply:
        return _answer(_on_cpu(**source).run(dict(zip(names, arrays, strict=True)), **how))

    def compile(self, _: list[Any], number: int, keep: list[int], **how: Any) -> Reply:
        """Compiles an engine, and frees the earlier ones whose numbers are not in ``keep``."""
        from .compiling import compile_program

        self._engines = {n: engine for n, engine in self._engines.items() if n in keep}
        report, self._engines[number] = compile_program(**how)
        return report, []

    def execute(self, arrays: list[Any], number: int, names: list[str], **how: Any) -> Reply:
        return _answer(self._engines[number].run(dict(zip(names, arrays, strict=True)), **how))

    def time(self, _: list[Any], number: int) -> Reply:
        return {"milliseconds": self._engines[number].time()}, []

    def export_sample(self, _: list[Any], file: str) -> Reply:
        import torch

        model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.Tanh()).eval()
        shapes = ({0: torch.export.Dim("batch", min=1, max=8)},)
        program = torch.export.export(model, (torch.ones(4, 64),), dynamic_shapes=shapes)
        torch.export.save(program, file)
        return {}, []

    def described(self, error: BaseException) -> dict[str, Any]:
        traceback.print_exc()
        node = getattr(error, "trtbot_node", "")
        text = f"{type(error).__name__}: {error}".removesuffix(": ")
        return {"error": f"trtbot_node_{node}: {text}" if node else text}


@functools.lru_cache(maxsize=1)
def _on_cpu(**source: str) -> Any:
    from .loading import load
    from .on_cpu import OnCpu

    return OnCpu(load(**source))


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def _answer(values: list[Any]) -> Reply:
    """Returns the values as arrays, with each type beside them: NumPy lacks BF16 and FP8."""
    import torch

    tensors = [
        torch.as_tensor(v, dtype=torch.float64 if isinstance(v, float) else None) for v in values
    ]
    types = [str(tensor.dtype).removeprefix("torch.") for tensor in tensors]
    plain = (
        t.float() if "bfloat" in str(t.dtype) or "float8" in str(t.dtype) else t for t in tensors
    )
    return {"types": types}, [tensor.numpy(force=True) for tensor in plain]
