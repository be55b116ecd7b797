"""The values that an input may take, as far as a model's graph tells."""

import re
from dataclasses import dataclass

from trt_runner.models.facts import TensorSpec
from trt_runner.models.formulas import evaluate
from trt_runner.models.profiles import Sizes

_MASK = re.compile("[a-z]*masks?")
_LENGTH = re.compile("[a-z]*lengths?|(seq)?lens?")


@dataclass(frozen=True)
class EmbeddingTable:
    """Something that ``scale * value + offset`` indexes."""

    size: int | str
    scale: int = 1
    offset: int = 0


@dataclass(frozen=True)
class Domain:
    tables: tuple[EmbeddingTable, ...] = ()
    is_mask: bool = False
    is_length: bool = False
    evidence: str = ""
    """What makes it a mask or a length, such as its ``type`` or its ``name and use``."""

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


def unindexed_domain(spec: TensorSpec, *, switches: bool, gates: bool) -> Domain:
    """``switches``: it is cast to a boolean or taken from 1. ``gates``: compared or multiplied."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", spec.name).lower())
    if evidence := _mask_evidence(spec, words, switches=switches, gates=gates):
        return Domain(is_mask=True, evidence=evidence)
    if "int" in spec.dtype and any(map(_LENGTH.fullmatch, words)):
        return Domain(is_length=True, evidence="name and type")
    return Domain()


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
