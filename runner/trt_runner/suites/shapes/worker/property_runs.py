"""Compares runs that should give one answer, and finds the node from which they do not."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from trt_runner.backends.worker.backend import RunError
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.agreement import measure
from trt_runner.execution.comparison.search import inner_tensors
from trt_runner.execution.comparison.tolerance import Rounding, rounding_of
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.graph import Origin

Arrays = Sequence[NDArray[Any]]


def misses_of(session: ModelSession, pairs: Mapping[str, Arrays]) -> tuple[dict[str, float], float]:
    """Returns how many times its rounding each differing output is off, and the largest error."""
    rounding = rounding_of(session)
    found = [measure(name, other, plain, rounding) for name, (plain, other) in pairs.items()]
    wrong = [each for each in found if each.problem and each.name not in session.random_nodes]
    misses = {each.name: each.tolerance_ratio or float("inf") for each in wrong}
    return misses, max((each.max_abs_error for each in wrong), default=0)


def differ(plain: NDArray[Any], other: NDArray[Any]) -> bool:
    """Returns whether an inner tensor differs by more than rounding."""
    return bool(measure("", other, plain, Rounding("fp32")).problem)


def quantizes_dynamically(session: ModelSession) -> bool:
    """Returns whether it takes scales from whole tensors, which mixes all their values a little."""
    return any(operator.startswith("DynamicQuantize") for operator in session.task.facts.operators)


def source_of(
    session: ModelSession,
    batches: Sequence[Batch],
    output: str,
    is_bad: Callable[[Arrays], bool],
) -> Origin | None:
    """Returns the node that starts the unbroken chain of bad tensors which ends in ``output``.

    A tensor that is bad and then masked does no harm, so the search runs backwards.
    """
    flow, reference = session.graph.flow, session.reference
    names = [name for name in flow.numbers_before([output]) if name in flow.data]
    with suppress(RunError, NotRunError):
        runs, sizes = (
            [(reference, one) for one in batches],
            reference.tensor_sizes(batches[0], names),
        )
        bad = {name: is_bad(values) for name, values in inner_tensors(runs, names, sizes)}
        # The largest tensors are passed over, and the chain goes on through them.
        chain, first = {flow.resolved(output)}, output
        for name in reversed(names):
            if name in chain and bad.get(name, True):
                chain.update(flow.operands(name))
                first = name if name in bad else first
        return session.graph.origins.get(flow.producer(first) or "")
    return None
