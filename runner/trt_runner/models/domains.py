"""The values that an input may take, as far as a model's graph tells."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from trt_runner.models.facts import TensorSpec
from trt_runner.models.formulas import evaluate
from trt_runner.models.profiles import ShapeProfile, Sizes

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from trt_runner.models.usage import Usage

HIDING_SCORE = -10_000
"""What an additive mask holds at a hidden place. FP16 can add a score to it."""


@dataclass(frozen=True)
class EmbeddingTable:
    """Something that ``scale * value + offset`` indexes."""

    size: int | str
    scale: int = 1
    offset: int = 0


@dataclass(frozen=True)
class Domain:
    usage: "Usage" = field(compare=False)
    tables: tuple[EmbeddingTable, ...] = ()
    is_mask: bool = False
    is_length: bool = False
    evidence: str = ""
    """What makes it a mask or a length, such as its ``type`` or its ``name and use``."""
    is_added: bool = False
    """It is an additive mask: zero where it shows a place, and far below where it hides one."""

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
        """Returns the widest range that stays inside every table."""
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
