"""Looks at the driver, the libraries, the sandbox and a runner's settings, and loads no library."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

from packaging.utils import canonicalize_name

from trt_ci.errors import UsageError
from trt_runner.agent.settings import Settings
from trt_runner.backends.gpu import Gpu

_LIBRARIES = ("tensorrt", "onnx", "polygraphy", "nvidia-cuda-runtime", "nvidia-cudnn")


@dataclass(frozen=True)
class Finding:
    topic: str
    state: Literal["ok", "lacking", "broken"]
    """A lack limits what can be checked. Something broken would give wrong or no results."""
    text: str
    fix: str = ""


def installed() -> dict[str, str]:
    found = {canonicalize_name(d.name or ""): d.version for d in metadata.distributions()}
    return {name: found[name] for name in sorted(found) if name.startswith(_LIBRARIES)}


def hardware(gpu: Gpu | None, driver: str | None, visible: str | None) -> Iterator[Finding]:
    """Yields the driver's and the GPU's findings. ``visible`` is ``CUDA_VISIBLE_DEVICES``."""
    if gpu:
        cuda = f"CUDA {gpu.cuda_version // 1000}.{gpu.cuda_version % 1000 // 10}"
        yield Finding("driver", "ok", f"{driver or 'installed'}, for up to {cuda}")
        yield Finding("GPU", "ok", gpu.name)
        return
    fix = "Run `nvidia-smi` to see why. In Docker, pass `--gpus all`."
    if driver:
        yield Finding("driver", "ok", driver)
    else:
        yield Finding("driver", "lacking", "no NVIDIA driver", "To use a GPU, install its driver.")
        fix = "To execute and time engines, use a machine with an NVIDIA GPU."
    if driver and visible is not None:
        fix = f"CUDA_VISIBLE_DEVICES is {visible!r}. Unset it, or name a device that exists."
    yield Finding("GPU", "lacking", "none, so engines are built but not executed", fix)


def libraries(versions: Mapping[str, str], gpu: Gpu | None) -> Iterator[Finding]:
    shown = {n: v for n, v in versions.items() if not n.endswith(("-libs", "-bindings"))}
    yield Finding("libraries", "ok", ", ".join(f"{name} {v}" for name, v in shown.items()))
    yield from list(_conflicts(versions, gpu)) or [Finding("conflicts", "ok", "none")]


def _conflicts(versions: Mapping[str, str], gpu: Gpu | None) -> Iterator[Finding]:
    if {"onnxruntime", "onnxruntime-gpu"} <= versions.keys():
        yield Finding(
            "conflicts",
            "broken",
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files",
            "Run `pip uninstall onnxruntime onnxruntime-gpu`, then `pip install onnxruntime-gpu`.",
        )
    for family in ("tensorrt", "tensorrt-rtx"):
        parts = {n: v for n, v in versions.items() if re.match(rf"{family}-cu\d+", n)}
        cudas = {int(major) for name in parts for major in re.findall(r"-cu(\d+)", name)}
        if len(cudas) > 1 or len({v.partition(".post")[0] for v in parts.values()}) > 1:
            yield Finding(
                "conflicts",
                "broken",
                f"the parts of {family} differ: {', '.join(map(' '.join, parts.items()))}",
                f"Run `pip uninstall {' '.join(parts)}`, then install {family} again.",
            )
        elif gpu and cudas and (needed := max(cudas)) > (supported := gpu.cuda_version // 1000):
            yield Finding(
                "conflicts",
                "broken",
                f"{family} is built for CUDA {needed}, and the driver supports CUDA {supported}",
                f"Update the driver, or install {family}-cu{supported} in its place.",
            )
    standard = [v for name, v in versions.items() if re.fullmatch(r"tensorrt(-cu\d+)?", name)]
    if "onnxruntime-gpu" in versions and standard and not standard[0].startswith("10."):
        yield Finding(
            "conflicts",
            "lacking",
            f"onnxruntime-gpu links TensorRT 10, and tensorrt is {standard[0]}",
            "For ort-tensorrt, use an environment with `pip install 'tensorrt>=10,<11'`.",
        )


def runner_findings(sandbox_problem: str | None, environ: Mapping[str, str]) -> Iterator[Finding]:
    """Yields the sandbox's finding, and those of a runner's settings if its token is set."""
    settings = None
    if environ.get("TRTBOT_RUNNER_TOKEN") or environ.get("TRTBOT_RUNNER_TOKEN_FILE"):
        try:
            settings = Settings.load(environ)
        except UsageError as error:
            yield Finding("settings", "broken", str(error))
    if settings and not settings.sandbox:
        text = "TRTBOT_SANDBOX is false, so repositories' code runs as this user"
        yield Finding("sandbox", "lacking", text, f"{sandbox_problem}." if sandbox_problem else "")
    elif sandbox_problem:
        text = "none, so a runner takes no job unless TRTBOT_SANDBOX is false"
        yield Finding("sandbox", "broken" if settings else "lacking", text, f"{sandbox_problem}.")
    else:
        yield Finding("sandbox", "ok", "bubblewrap works, and the trials below run inside it")
    if settings and settings.unused_credentials:
        fix = "Set it to the repositories that need them, as in acme/models,partner/*."
        yield Finding("secrets", "lacking", settings.unused_credentials, fix)
    elif settings and settings.credentials:
        yield Finding("secrets", "ok", f"for {', '.join(settings.trusted_repositories)} only")
