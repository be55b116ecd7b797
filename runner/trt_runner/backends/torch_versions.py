"""Which installations of Torch-TensorRT can check a program."""

from collections.abc import Mapping

from trt_ci.report import Environment

BACKEND = "torch-tensorrt"
TESTED = ("2.14",)
INSTALL = "torch==2.14.* torch-tensorrt-rtx==2.14.*"
_RTX = "torch-tensorrt-rtx", "tensorrt-rtx"
_STANDARD = "torch-tensorrt", "tensorrt"
PACKAGES = ("torch", *_RTX, *_STANDARD)


def environment_of(versions: Mapping[str, str], gpu: str | None) -> Environment:
    """``versions`` has that of each of ``PACKAGES`` that is installed."""
    compiler, library = _RTX if versions.get(_RTX[0]) else _STANDARD
    return Environment(
        backend=BACKEND,
        version=versions.get(compiler, ""),
        gpu=gpu,
        tensorrt=versions.get(library) or None,
        torch=versions.get("torch") or None,
    )


def is_tested(environment: Environment) -> bool:
    return ".".join(environment.version.split(".")[:2]) in TESTED


def obstacle(environment: Environment) -> str:
    """Why it cannot build, as the start of a sentence. Empty if it can, or is another backend."""
    version = environment.version
    if environment.backend != BACKEND:
        return ""
    if not (environment.torch and version):
        missing = "Torch-TensorRT" if environment.torch else "PyTorch and Torch-TensorRT"
        return f"The repository's Python lacks {missing}"
    if environment.gpu:
        return ""
    if not environment.is_rtx:
        return f"Torch-TensorRT {version} for standard TensorRT needs a GPU even to build"
    if not is_tested(environment):
        return (
            f"Building with no GPU uses private parts of Torch-TensorRT, and trtbot was tested "
            f"with those of {' and '.join(TESTED)}, not {version}"
        )
    return ""


def how_to_install() -> str:
    return (
        f"Put `{INSTALL}` into the file that `python.requirements` names, one a line, or install "
        "them with pip in a virtual environment of their own and activate it."
    )
