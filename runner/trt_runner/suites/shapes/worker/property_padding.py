"""Does padding change a sample's answer? Only the outputs at its real places count."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from trt_ci.results import Result
from trt_ci.vocabulary import QUANTIZED
from trt_runner.backends.worker.backend import RunError
from trt_runner.execution.batch import has_nan
from trt_runner.execution.comparison.search import Arrays, start_of_bad_chain
from trt_runner.execution.inputs.padding import Padded, Padding, real_parts
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.graph import Origin
from trt_runner.suites.shapes import properties
from trt_runner.suites.shapes.properties import Variation
from trt_runner.suites.shapes.worker.property_runs import differ, misses_of, quantizes_dynamically
from trt_runner.suites.step import Step


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    # Other checks report a model that does not run.
    with suppress(NotRunError):
        if not (session.parts or quantizes_dynamically(session)):
            for padding in session.inputs.paddings:
                yield from _check(session, step, padding)


def _check(session: ModelSession, step: Step, padding: Padding) -> Iterator[Result]:
    marker, graph = padding.marker.name, session.graph
    for variation, pair in _variations(session, padding):
        try:
            runs = [session.reference.run(one.batch) for one in pair]
        except RunError:
            continue
        answers = {
            spec.name: real_parts([run[spec.name] for run in runs], pair, spec.true_dims)
            for spec in session.task.facts.outputs
            if isinstance(runs[0][spec.name], np.ndarray)
        }
        if any(has_nan({name: parts[side] for name, parts in answers.items()}) for side in (0, 1)):
            continue  # The accuracy suite reports that, as a hard input.
        misses, error = misses_of(session, answers)
        if misses:
            explains = step.explains(marker, variation)
            origin = _source(session, pair, next(iter(misses))) if explains else None
            blocks = variation in ("values", "amount") or padding.is_causal
            if padding.is_guess:
                # An output that happens not to leak is no promise either.
                misses = dict.fromkeys(answers, 0.0) | misses
            result = properties.padding_leaks(
                step, marker, variation, misses, error, origin, blocks=blocks
            )
        elif padding.is_guess:
            continue  # A model that has no notion of padding promises nothing.
        else:
            result = properties.padding_is_ignored(step, marker, variation)
        if variation == "values" and padding.reads_mask:
            readers = (graph.flow.nodes[tag] for tag in graph.flow.consumers(marker))
            reader = next((graph.origins[n.tag] for n in readers if not n.reads_only_shape), None)
            result = properties.with_hiding_value(result, int(padding.one_hides), reader)
        yield result


def _variations(session: ModelSession, padding: Padding) -> list[tuple[Variation, list[Padded]]]:
    """Returns each way to pad the sample otherwise, with the two batches to compare."""
    facts, side = session.task.facts, padding.usual_side
    usual = padding.padded(side)
    # Sums in another order round otherwise, and quantization makes whole steps of that.
    exact = not {facts.precision, *facts.mixed}.intersection(QUANTIZED)
    found: list[tuple[Variation, list[Padded]]] = []
    if padding.token is None:
        found.append(("values", [usual, padding.padded(side, noise=True)]))
    if exact and padding.room:
        found.append(("amount", [usual, padding.padded(side, more=padding.room)]))
    if padding.is_mask:
        found.append(("left", [padding.prompt(), padding.prompt(noise=True)]))
    if exact and side == "right" and not padding.is_length:
        found.append(("side", [usual, padding.padded("left")]))
    return found


def _source(session: ModelSession, pair: list[Padded], output: str) -> Origin | None:
    operators = " ".join(session.task.facts.operators).lower()
    # Behind a strided layer, any axis may be the padded one at another scale.
    dim = None if "conv" in operators or "pool" in operators else 0

    def leaks(values: Arrays) -> bool:
        plain, other = real_parts(values, pair, [dim] * values[0].ndim)
        return plain.shape == other.shape and differ(plain, other)

    runs = [(session.reference, one.batch) for one in pair]
    return start_of_bad_chain(runs, session.graph, output, leaks)
