"""The values that an input may take, as far as a model's graph tells."""

import math
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from trt_runner.models.facts import TensorSpec
from trt_runner.models.formulas import evaluate
from trt_runner.models.profiles import ShapeProfile, Sizes

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MASK = re.compile("[a-z]*masks?")
_LENGTH = re.compile("[a-z]*lengths?|(seq)?lens?")
_PIXEL_SCALES = (255, 127.5)
HIDING_SCORE = -10_000
"""What an additive mask holds at a hidden place. FP16 can add a score to it."""


@dataclass(frozen=True)
class EmbeddingTable:
    """Something that ``scale * value + offset`` indexes."""

    size: int | str
    scale: int = 1
    offset: int = 0


class Usage:
    """What a longer walk through the graph tells of an input. Each format answers what it can."""

    def positions(self) -> int | str | None:
        """Returns the size or the dimension whose positions a length is compared with."""
        return None

    def padding_token(self) -> int | None:
        """Returns the index that the graph looks for in it, as models do to find their padding."""
        return None

    def is_added_to_scores(self) -> bool:
        """Returns whether it is added, as it is, to what a Softmax reads."""
        return False

    def hiding_value(self) -> int | None:
        """Returns the value, 0 or 1, that the graph makes a large negative number of."""
        return None

    def scales_pixels(self) -> bool:
        """Returns whether the graph scales it as if it held values from 0 to 255."""
        return False

    def stays_finite(self) -> bool:
        """Returns whether it reaches no node that can make a NaN or an infinity of small values."""
        return False


@dataclass(frozen=True)
class Domain:
    tables: tuple[EmbeddingTable, ...] = ()
    is_mask: bool = False
    is_length: bool = False
    evidence: str = ""
    """What makes it a mask or a length, such as its ``type`` or its ``name and use``."""
    is_added: bool = False
    """It is an additive mask: zero where it shows a place, and far below where it hides one."""
    usage: Usage = field(default_factory=Usage, compare=False)

    @property
    def one_hides(self) -> bool:
        """Whether the graph shows that the mask is 1 at the padded places."""
        return self.is_mask and not self.is_added and self.usage.hiding_value() == 1

    def marks(self, shown: Any) -> Any:
        """Returns a mask's value for a boolean, or its values for an array of them."""
        return (1 - shown) * HIDING_SCORE if self.is_added else shown

    def unpadded(self, values: "NDArray[Any]") -> "NDArray[Any]":
        """Returns a mask that hides nothing, tokens with no padding token, or the same values."""
        values = values.copy()
        if self.is_mask:
            values.fill(self.marks(not self.one_hides))
        elif self.tables and (token := self.usage.padding_token()) is not None:
            values[values == token] = abs(token - 1)
        return values

    @property
    def smallest_table(self) -> int | None:
        """The size of the smallest table whose size is fixed."""
        return min((each.size for each in self.tables if isinstance(each.size, int)), default=None)

    def index_range(self, sizes: Sizes) -> tuple[int, int]:
        """The widest range that stays inside every table."""
        lows, highs = [0], []
        for table in self.tables:
            size = table.size if isinstance(table.size, int) else evaluate(table.size, sizes) or 1
            lows.append(-(table.offset // table.scale))
            highs.append((size - 1 - table.offset) // table.scale)
        return max(lows), max(*lows, min(highs))


def counted_axis(spec: TensorSpec, domain: Domain, profile: ShapeProfile) -> tuple[str, int] | None:
    """Returns the input and the axis whose real places ``spec`` counts, if it is a length."""
    # A recurrent layer's lengths, and a lookup of the last token, index their axis from 1.
    from_one = [t.size for t in domain.tables if (t.scale, t.offset) == (1, -1)]
    if not (domain.is_length or from_one):
        return None
    # Exporters list a length after its data.
    names = list(profile.axes)
    place = names.index(spec.name)
    axes = {
        (name, index): axis
        for name in (*names[:place][::-1], *names[place + 1 :])
        for index, axis in enumerate(profile.axes[name])
        if len(profile.axes[name]) > 1
    }
    wanted = from_one[0] if from_one else domain.usage.positions()
    exact = [at for at, axis in axes.items() if wanted in (axis, f"{at[0]}:{at[1]}")]
    if exact or from_one:
        return max(exact, key=lambda at: at[1] > 0, default=None)
    later = {at: axis for at, axis in axes.items() if at[1] and axis not in profile.axes[spec.name]}
    if isinstance(wanted, int):
        # A strided layer has shortened a static axis.
        static = {at: axis for at, axis in later.items() if isinstance(axis, int)}
        return max(static, key=static.__getitem__, default=None)
    return max(later, key=lambda at: isinstance(later[at], str), default=None)


def is_pixel_scale(divisor: float) -> bool:
    """Returns whether dividing by this brings values up to 255 into the range of 1 or 2."""
    return any(math.isclose(divisor, scale, rel_tol=1e-3) for scale in _PIXEL_SCALES)


def unindexed_domain(
    spec: TensorSpec, usage: Usage, *, switches: bool, gates: bool, counts: bool
) -> Domain:
    """Returns the domain of an input that indexes no table, from what the graph does with it.

    ``switches``: it is cast to a boolean or taken from 1. ``gates``: compared or multiplied.
    ``counts``: compared with the positions along an axis.
    """
    if counts:
        return Domain(is_length=True, evidence="type and use", usage=usage)
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", spec.name).lower())
    if evidence := _mask_evidence(spec, words, switches=switches, gates=gates):
        return Domain(is_mask=True, evidence=evidence, usage=usage)
    if usage.hiding_value() is not None:
        return Domain(is_mask=True, evidence="use", usage=usage)
    if "float" in spec.dtype and any(map(_MASK.fullmatch, words)) and usage.is_added_to_scores():
        return Domain(is_mask=True, is_added=True, evidence="name and use", usage=usage)
    if "int" in spec.dtype and any(map(_LENGTH.fullmatch, words)):
        return Domain(is_length=True, evidence="name and type", usage=usage)
    return Domain(usage=usage)


def may_count(spec: TensorSpec) -> bool:
    """Returns whether it has the form of a length: at most one integer for each sample."""
    return "int" in spec.dtype and all(dim == 1 for dim in (spec.dims or [])[1:])


def _mask_evidence(spec: TensorSpec, words: list[str], *, switches: bool, gates: bool) -> str:
    """A name counts only beside a type or a use: ``masked_image`` and ``mask_logits`` are data."""
    if spec.dtype == "bool":
        return "type"
    is_integer = "int" in spec.dtype and spec.dtype != "uint8"
    if switches and is_integer:
        return "type and use"
    named = [bool(_MASK.fullmatch(word)) for word in words]
    if switches and any(named):
        return "name and use"
    if not any(named[-1:]):
        return ""
    return "name and use" if gates else "name and type" if is_integer else ""
