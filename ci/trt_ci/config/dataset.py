"""A model's ``dataset``."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    GetPydanticSchema,
    PlainSerializer,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from typing_extensions import Self

from trt_ci.config.fields import Amount, AnyCase, CodeRef, RepoPath, Section

BuiltInMetric = Literal["top1", "top5", "topk", "mae", "cosine"]


def _built_in_or_own(value: object, as_built_in: ValidatorFunctionWrapHandler) -> object:
    if isinstance(value, str) and (":" in value or value.endswith(".py")):
        return TypeAdapter(CodeRef).validate_python(value)
    return as_built_in(value)


Metric = Annotated[
    str,
    # Validated as a built-in one alone, so that a misspelled name gets one message.
    GetPydanticSchema(lambda _, handler: handler(AnyCase[BuiltInMetric])),
    WrapValidator(
        _built_in_or_own, json_schema_input_type=BuiltInMetric | Annotated[str, Field(pattern=":")]
    ),
    PlainSerializer(str),
]


class Dataset(Section):
    """A labeled .npz with one array for each input of the model, or a folder of such files."""

    path: RepoPath
    labels: str = "labels"
    """The array that holds the right answers."""
    metric: Metric = "top1"
    """A built-in one, or `FILE:FUNCTION`, which takes the outputs and the labels."""
    k: Annotated[int, Field(ge=1)] = 5
    """For topk."""
    lower_is_better: bool | None = None
    """For your own metric, if it is an error rate or a loss."""
    output: str | None = None
    """The output to score. Default: the first."""
    class_axis: int | None = None
    """The output's axis of classes, where its shape leaves that open."""
    ignore_label: int | None = None
    """A label that is not scored, such as 255. The class -100 never is."""
    max_drop: Amount = 0.01
    """How much worse the score may get: against the reference, and against base."""
    expected: float | None = None
    tolerance: Amount = 0.01
    """How far the score may lie from `expected`."""

    @model_validator(mode="after")
    def _suits_its_metric(self) -> Self:
        if self.lower_is_better not in (None, self.falls_as_it_improves):
            better = "lower" if self.falls_as_it_improves else "higher"
            raise ValueError(f"a {better} {self.metric} is better; remove lower_is_better")
        if self.own_metric and self.ignore_label is not None:
            raise ValueError("your own metric gets every label; remove ignore_label")
        return self

    @property
    def own_metric(self) -> bool:
        return ":" in self.metric

    @property
    def top_k(self) -> int | None:
        return {"top1": 1, "top5": 5, "topk": self.k}.get(self.metric)

    @property
    def falls_as_it_improves(self) -> bool:
        return bool(self.lower_is_better) if self.own_metric else self.metric == "mae"
