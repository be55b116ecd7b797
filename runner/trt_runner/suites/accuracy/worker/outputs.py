"""Are the reference's own outputs fit to compare: numbers, repeatable, and not constant?"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from trt_ci.results import Result
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch, has_nan
from trt_runner.execution.comparison.error_size import share
from trt_runner.execution.comparison.search import NonFinite, non_finite
from trt_runner.execution.session import ModelSession
from trt_runner.suites import unknown_nodes
from trt_runner.suites.accuracy import messages
from trt_runner.suites.accuracy.worker import number_types
from trt_runner.suites.step import Step

_RERUNS = 4
_DISCRETE, _DISCRETE_RERUNS = ("Bernoulli", "Multinomial"), 24
"""One such draw often repeats by chance."""


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    if parts := session.parts:
        results = check(parts.require_before(), step)
        yield from (unknown_nodes.before(result, parts) for result in results)
        yield unknown_nodes.left_out(step, parts)
        return
    batch, outputs = _typical_run(session)
    found = []
    if bad := non_finite(session.reference, session.graph, batch, outputs):
        origin, shares = session.graph.origin(bad.tag), _shares(session, outputs, bad)
        found.append(messages.not_finite(step, bad, batch.sizes, origin, shares))
    found += _random(session, step, batch)
    if not has_nan(outputs):
        found += [*_narrowed(session, step, batch), *_constant(session, step, batch, outputs)]
    if not any(result.status == "failed" for result in found):
        found.insert(0, messages.outputs_are_sound(step))
    guesses = session.inputs.generator.guesses(session.profiles[batch.profile_index], batch.sizes)
    yield messages.with_guesses(found[0], guesses)
    yield from found[1:]
    yield from number_types.check(session.repeatable, step)


def _shares(session: ModelSession, typical: Tensors, bad: NonFinite) -> dict[str, float]:
    """Returns how much of each output is NaN or infinite, over all trial inputs."""
    lost, size = Counter[str](), Counter[str]()
    for outputs in chain([typical], (outputs for _, outputs in session.inputs.trials())):
        for name in {*bad.outputs, *has_nan(outputs)}:
            lost[name] += int(np.count_nonzero(~np.isfinite(outputs[name])))
        size.update({name: np.size(v) for name, v in outputs.items() if isinstance(v, np.ndarray)})
    return {name: share(lost[name], size[name]) for name in sorted(lost)}


def _typical_run(session: ModelSession) -> tuple[Batch, Tensors]:
    if not session.inputs.real:
        batch = session.inputs.generated(session.profiles[0].corner("opt"))
        with suppress(RunError):
            return batch, session.reference.run(batch)
    return next(session.inputs.trials())


def _narrowed(session: ModelSession, step: Step, batch: Batch) -> Iterator[Result]:
    """Says so where only narrower inputs than the usual ones avoided a NaN."""
    inputs, reference, graph = session.inputs, session.reference, session.graph
    usual = inputs.plain_generator
    if inputs.real or inputs.generator.style.floats == usual.style.floats:
        return
    wide = Batch(usual.feed(session.profiles[batch.profile_index], batch.sizes), batch.sizes)
    try:
        found = non_finite(reference, graph, wide, reference.run(wide))
    except RunError:
        return
    if found and (origin := graph.origin(found.tag)):
        yield messages.inputs_narrowed(step, origin, *inputs.generator.style.floats)


def _random(session: ModelSession, step: Step, batch: Batch) -> Iterator[Result]:
    if not (suspects := session.random_nodes):
        return
    varying: set[str] = set()
    drawing = (session.graph.origins[tag].node for own in suspects.values() for tag in own)
    reruns = _DISCRETE_RERUNS if any(node.operator in _DISCRETE for node in drawing) else _RERUNS
    for way in session.inputs.both_ways(batch):
        with suppress(RunError):
            first = session.reference.run(way)
            for _ in range(reruns):
                if varying != suspects.keys():
                    again = session.reference.run(way, again=True)
                    varying |= {name for name in suspects if not _same(again[name], first[name])}
    names = [name for name in suspects if name in varying or not varying]
    tags = dict.fromkeys(tag for name in names for tag in suspects[name])
    origins = [session.graph.origins[tag] for tag in tags]
    yield messages.random(step, names, origins, seen=bool(varying))


def _constant(
    session: ModelSession, step: Step, batch: Batch, outputs: Tensors
) -> Iterator[Result]:
    constant = [name for name in outputs if name not in session.random_nodes]
    if split := session.reference.split_of(batch):
        # Each sample ran alone, so two that differ already show that an output varies.
        first, second = (split.sample(outputs, index) for index in (0, 1))
        constant = [name for name in constant if _same(first[name], second[name])]
    if not constant:
        return
    # Most outputs show at the cheapest shape that they vary.
    with suppress(RunError):
        smallest = session.inputs.generated(session.profiles[0].corner("min"))
        constant = _unvarying(session, smallest, session.reference.run(smallest), constant)
    try:
        constant = _unvarying(session, batch, outputs, constant)
    except RunError:
        return
    if constant:
        yield messages.constant(step, constant, _RERUNS + 1)


def _unvarying(
    session: ModelSession, batch: Batch, outputs: Tensors, names: list[str]
) -> list[str]:
    for seed in range(1, _RERUNS + 1):
        if names:
            another = session.inputs.generated(batch.sizes, batch.profile_index, seed)
            other = session.reference.run(another)
            names = [name for name in names if _same(other[name], outputs[name])]
    return names


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.array_equal(first, second, equal_nan=np.asarray(first).dtype.kind == "f"))
