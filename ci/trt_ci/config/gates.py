"""The limits on how far a model may move from base: ``drift`` and ``budget``."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PlainSerializer, PlainValidator, model_validator
from typing_extensions import Self

from trt_ci.config.fields import Section

_NUMBER = r"(\d+(?:\.\d*)?(?:e[-+]?\d+)?|\.\d+)"
_SCALES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_BYTES = {f"{prefix}b": scale for prefix, scale in _SCALES.items()} | {
    f"{prefix}ib": 1024.0**power for power, prefix in enumerate("kmgt", 1)
}
_FLOPS = {p + unit: scale for p, scale in _SCALES.items() for unit in ("", "flop", "flops")}
_MILLISECONDS = {"us": 1e-3, "µs": 1e-3, "ms": 1.0, "s": 1e3}


class Drift(Section):
    """How far head's outputs may move from base's: limits, or the word `forbid`."""

    model_config = ConfigDict(
        json_schema_extra={"type": ["object", "string"], "pattern": "^forbid$"}
    )

    forbid: bool = False
    """Any change beyond rounding fails. `drift: forbid` is short for this."""
    min_cosine: Annotated[float, Field(ge=-1, le=1)] | None = None
    """The lowest cosine similarity that a float output may have with base's."""
    min_agreement: Annotated[float, Field(ge=0, le=1)] | None = None
    """The lowest share of predictions whose top class must be base's."""

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, data: Any) -> Any:
        if isinstance(data, str) and data.strip().lower() == "forbid":
            return {"forbid": True}
        if data is None or isinstance(data, dict | Drift):
            return data
        raise ValueError("give `forbid`, or limits such as {min_cosine: 0.99, min_agreement: 0.95}")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.forbid and self.limits:
            raise ValueError("forbid allows no change, so give either it or limits")
        return self

    @property
    def limits(self) -> dict[str, float]:
        return self.model_dump(exclude={"forbid"}, exclude_none=True)

    @property
    def is_set(self) -> bool:
        return self.forbid or bool(self.limits)


@dataclass(frozen=True)
class Limit:
    """One entry of a budget. As text, it is what the config says."""

    text: str
    amount: float
    """A multiple of base's figure if ``relative``; else a count, bytes or milliseconds."""
    relative: bool

    def __str__(self) -> str:
        return self.text

    def allows(self, figure: float, on_base: float = 0) -> bool:
        most = self.amount * on_base if self.relative else self.amount
        return figure <= most or math.isclose(figure, most, rel_tol=1e-12)


def _limit(units: Mapping[str, float], example: str, value: object) -> Limit:
    text = str(value).strip()
    plain = text.lower().replace("_", "")
    if growth := re.fullmatch(rf"\+ *{_NUMBER} *%", plain):
        limit = Limit(text, 1 + float(growth[1]) / 100, relative=True)
    elif (ceiling := re.fullmatch(rf"{_NUMBER} *(\D*)", plain)) and ceiling[2] in units:
        limit = Limit(text, float(ceiling[1]) * units[ceiling[2]], relative=False)
    else:
        limit = Limit(text, math.nan, relative=False)
    if not math.isfinite(limit.amount):
        raise ValueError(
            f"{text[:60]!r} is neither growth against base, such as +10%, nor a ceiling, such as "
            f"{example}"
        )
    return limit


def _reading(units: Mapping[str, float], example: str) -> PlainValidator:
    return PlainValidator(partial(_limit, units, example), json_schema_input_type=str | float)


_AS_WRITTEN = PlainSerializer(str, return_type=str)
_Count = Annotated[Limit, _reading(_SCALES | {"b": 1e9}, "25 M"), _AS_WRITTEN]
_Flops = Annotated[Limit, _reading(_FLOPS, "8 GFLOPs"), _AS_WRITTEN]
_Bytes = Annotated[Limit, _reading(_BYTES | {"": 1.0}, "500 MB"), _AS_WRITTEN]
_Time = Annotated[Limit, _reading(_MILLISECONDS, "5 ms"), _AS_WRITTEN]


class Budget(Section):
    """How much a model may cost. `+N%` is against base, and any other figure is a ceiling."""

    parameters: _Count | None = None
    flops: _Flops | None = None
    """Of convolutions and matrix products, at the opt shape."""
    file_size: _Bytes | None = None
    """With external data."""
    plan_size: _Bytes | None = None
    """At each of the model's precisions."""
    engine_memory: _Bytes | None = None
    """Weights and activations, at each of the model's precisions."""
    latency: _Time | None = None
    """Without it, a model may become 10% slower."""

    @property
    def limits(self) -> dict[str, Limit]:
        return {key: limit for key, limit in self if limit}


DEFAULT_SLOWDOWN = Limit("+10%", 1.10, relative=True)


def allowed_slowdown(budget: Budget | None) -> Limit:
    """Returns the limit against base. A ceiling on latency leaves the default in force."""
    given = budget.latency if budget else None
    return given if given and given.relative else DEFAULT_SLOWDOWN
