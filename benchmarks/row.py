"""One line of the benchmark table: a ratio measured in one run, and its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    reference: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    difference: bool = False
    """Judge ``ours - reference`` in place of their ratio."""
    remark: str = ""

    @property
    def figure(self) -> float:
        return self.ours - self.reference if self.difference else self.ours / self.reference

    @property
    def met(self) -> bool:
        too_high = self.at_most is not None and self.figure > self.at_most
        too_low = self.at_least is not None and self.figure < self.at_least
        return not (too_high or too_low)
