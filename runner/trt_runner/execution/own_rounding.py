"""How far a file's outputs may move by the rounding of its own float types."""

from trt_ci.vocabulary import Precision
from trt_runner.execution.comparison.rounding import Rounding, coarsest_float
from trt_runner.execution.session import ModelSession


def rounding_of(*sides: ModelSession) -> Rounding:
    """For each of the first side's outputs, that of the coarsest type on any side's way to it."""

    def coarsest(output: str | None) -> Precision:
        return coarsest_float(precision for side in sides for precision in _held(side, output))

    producers = sides[0].producers
    return Rounding(
        coarsest(None), producers=producers, by_output={n: coarsest(n) for n in producers}
    )


def _held(side: ModelSession, output: str | None) -> set[Precision]:
    facts, mixed = side.task.facts, set(side.task.facts.mixed)
    if mixed and output and output in side.producers:
        flow = side.graph.flow
        mixed = mixed.intersection(map(flow.kind, flow.upstream([output])))
    return {facts.precision, *mixed}
