"""One entry of the config's ``models``."""

import re
from typing import Annotated

from pydantic import (
    Field,
    GetPydanticSchema,
    PlainSerializer,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)
from typing_extensions import Self

from trt_ci.config.dataset import Dataset
from trt_ci.config.fields import (
    Amount,
    AnyCase,
    CodeRef,
    Name,
    OneOrMore,
    RepoPath,
    Section,
    Size,
    Text,
)
from trt_ci.config.gates import Budget, Drift
from trt_ci.vocabulary import Conversion

_FORMULA = re.compile(r"\w+(?: *(?:[-+*]|//) *\w+)*")
DEFAULT_TOLERANCE: dict[Conversion, tuple[float, float]] = {
    "fp32": (1e-3, 1e-4),
    "fp16": (1e-2, 2e-2),
    "bf16": (5e-2, 1e-1),
    "int8": (1e-1, 2e-1),
}
"""rtol, and atol as a share of the output's largest magnitude."""


class Dim(Section):
    """The sizes that a dynamic dimension takes."""

    min: Size
    opt: Size
    max: Size
    multiple_of: Annotated[int, Field(ge=1)] = 1

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        sizes = [self.min, self.opt, self.max]
        if sizes != sorted(sizes):
            raise ValueError(f"min, opt and max must not decrease, but are {sizes}")
        if any(size % self.multiple_of for size in sizes):
            raise ValueError(f"{sizes} must all be multiples of {self.multiple_of}")
        return self


def _dim_shorthand(value: object) -> object:
    if isinstance(value, int) and not isinstance(value, bool):
        value = [value] * 3
    if isinstance(value, list | tuple) and len(value) == 3:
        return dict(zip(("min", "opt", "max"), value, strict=True))
    if isinstance(value, dict | Dim):
        return value
    raise ValueError("give three sizes as [min, opt, max]")


def _dim_or_formula(value: object, as_dim: ValidatorFunctionWrapHandler) -> object:
    if isinstance(value, str) and _FORMULA.fullmatch(value) and re.search("[A-Za-z_]", value):
        return value
    return as_dim(_dim_shorthand(value))


Dims = dict[
    str,
    Annotated[
        Dim | str,
        # Validated as a Dim alone, so that a mistake in one gets one message.
        GetPydanticSchema(lambda _, handler: handler(Dim)),
        WrapValidator(
            _dim_or_formula, json_schema_input_type=Dim | tuple[int, int, int] | int | str
        ),
        PlainSerializer(lambda dim: dim if isinstance(dim, str) else dim.model_dump()),
    ],
]


class Input(Section):
    """The values that one input takes."""

    range: tuple[float, float] | None = None
    """Lowest and highest value, inclusive. Also the profile values of a shape input."""
    values: tuple[list[int], list[int], list[int]] | None = None
    """For a shape input whose elements differ: its min, opt and max values."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.range and self.range[0] > self.range[1]:
            raise ValueError("range must be [lowest, highest]")
        if self.values:
            if len({len(row) for row in self.values}) != 1:
                raise ValueError("the three lists of values must have one length")
            if any(not low <= opt <= high for low, opt, high in zip(*self.values, strict=True)):
                raise ValueError("values must be [min, opt, max], and must not decrease")
        return self


class OutputTolerance(Section):
    """An element matches when its error is at most atol + rtol * |reference|."""

    rtol: Amount | None = None
    atol: Amount | None = None


class ToleranceConfig(OutputTolerance):
    """An element matches when its error is at most atol + rtol * |reference|."""

    outputs: dict[str, OutputTolerance] = {}
    """For single outputs, by name or glob, laid over the above. The first match counts."""


class Model(Section):
    path: RepoPath
    export: Text | None = None
    """A shell command that writes `path`."""
    depends_on: OneOrMore[RepoPath] = []
    """The files, folders or globs that the export reads. With these, its output is cached."""
    reference: CodeRef | None = None
    """`FILE:FUNCTION` that returns the model which the file must agree with."""
    dims: Dims = {}
    """[min, opt, max], or a formula such as `past + seq`, for each dimension or `input:axis`."""
    profiles: dict[Name, Dims] = {}
    """Several optimization profiles, each laid over `dims`."""
    inputs: dict[str, Input] = {}
    trtexec: RepoPath | None = None
    """The script, Makefile or Dockerfile whose trtexec line gives its shapes and precisions."""
    triton: RepoPath | None = None
    """The config.pbtxt that serves it. Default: that of a Triton model repository around it."""
    samples: RepoPath | None = None
    """An .npz of real inputs, one array for each, or a folder of such files."""
    precisions: Annotated[OneOrMore[AnyCase[Conversion]], Field(min_length=1)] = ["fp32"]
    keep_fp32: OneOrMore[str] = []
    """Nodes, by name or glob, that stay in FP32 at every precision."""
    tolerance: dict[AnyCase[Conversion], ToleranceConfig] = {}
    dataset: Dataset | None = None
    drift: Drift | None = None
    budget: Budget | None = None
    probes: Annotated[int, Field(ge=3, le=1000)] = 24
    """The most sizes to try for each profile."""

    @field_validator("precisions")
    @classmethod
    def _once_each(cls, precisions: list[Conversion]) -> list[Conversion]:
        return list(dict.fromkeys(precisions))
