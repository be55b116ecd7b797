"""The fixed names that config, results and commands share."""

from typing import Literal, get_args

BackendName = Literal[
    "auto", "tensorrt", "tensorrt-rtx", "ort-tensorrt", "ort-cuda", "ort-cpu", "torch-tensorrt"
]
SuiteName = Literal[
    "load",
    "contract",
    "coverage",
    "shapes",
    "accuracy",
    "parity",
    "drift",
    "cost",
    "latency",
    "conformance",
    "tests",
]
"""In the order of the report. Each is a folder in ``trt_runner.suites``."""
Conversion = Literal["fp32", "fp16", "bf16", "int8"]
"""The precisions that trtbot converts a model to, and that have a tolerance."""
Precision = Literal["fp32", "fp16", "bf16", "int8", "fp8", "int4", "fp4"]
"""From the finest to the coarsest. A model has the last three only if its file does."""
Status = Literal["passed", "failed", "warned", "skipped", "xfailed", "not_run", "error"]
Evidence = Literal["static", "cpu", "built", "executed"]
Change = Literal["regressed", "fixed", "unchanged", "new", "removed"]
Role = Literal["check", "probe", "case", "test", "difference"]
"""How a report shows a result.

A ``probe`` is one shape that works and a ``case`` is one test of many: both are counted rather than
listed. So is a ``test`` of the repository's own, while there is nothing to say of it.
A ``difference`` tells how head differs from base, and is no verdict.
"""

FORMATS = ("text", "markdown", "json", "junit", "html")
"""Of a report."""
BACKENDS: tuple[BackendName, ...] = get_args(BackendName)
SUITES: tuple[SuiteName, ...] = get_args(SuiteName)
REPOSITORY_SUITES: tuple[SuiteName, ...] = ("conformance", "tests")
"""Those that check a side as a whole. Each is turned on by name, or by its key of the config."""
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
QUANTIZED = PRECISIONS[PRECISIONS.index("int8") :]


def family(precision: Precision) -> Conversion:
    """Returns the precision whose tolerance and rules apply: INT8 for every quantized one."""
    match precision:
        case "fp8" | "int4" | "fp4":
            return "int8"
    return precision
