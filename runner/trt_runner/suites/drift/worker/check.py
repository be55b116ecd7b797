"""The drift suite's one step."""

import filecmp
from collections.abc import Iterator
from contextlib import suppress

from trt_ci.results import Result
from trt_ci.vocabulary import QUANTIZED
from trt_ci.wording import listing
from trt_runner.backends.worker.backend import RunError
from trt_runner.execution.comparison.agreement import GROSS_COSINE
from trt_runner.execution.comparison.tolerance import Rounding, rounding_of
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError, activity
from trt_runner.suites import unknown_nodes
from trt_runner.suites.drift import messages
from trt_runner.suites.drift.findings import Divergence, Findings, LoneCache, Tally, WeightChanges
from trt_runner.suites.drift.verdict import verdict
from trt_runner.suites.drift.worker.divergence import Trace, divergence
from trt_runner.suites.drift.worker.pair import BaseNotRunError, Pair
from trt_runner.suites.drift.worker.weights import weight_changes
from trt_runner.suites.step import Step
from trt_runner.workspace.cache import file_digest

_ENOUGH_PREDICTIONS = 100
_MOST_BATCHES = 100
_BYTES_FOR_A_LIMIT, _BYTES_FOR_A_WARNING = 600_000_000, 60_000_000
"""Further batches, times the model's size, stay below this."""
_SAME_TENSOR = {"fp32": 2e-5, "fp16": 4e-3, "bf16": 3e-2, "int8": 0.2}


def check(head: ModelSession, base: ModelSession, step: Step) -> Iterator[Result]:
    rounding = rounding_of(head, base)
    with activity("comparing the weights"):
        weights = weight_changes(head.graph, base.graph, rounding)
    yield from _graph_changes(head, base, step, weights)
    if weights.same_graph and weights.exact and _plugins(head) == _plugins(base):
        same_file = filecmp.cmp(head.task.file, base.task.file, shallow=False)
        yield messages.same_file(step) if same_file else messages.same_computation(step)
        return
    gate = head.task.model.drift
    is_gated = gate and gate.is_set
    # A gate is on the model's outputs, so what comes before an unknown node cannot pass it.
    if not is_gated and (result := _before_unknown(head, base, step, weights, rounding)):
        yield result
        return
    try:
        yield verdict(step, gate, _findings(Pair(head, base, rounding), weights, rounding))
    except BaseNotRunError as reason:
        if not is_gated:
            raise NotRunError(str(reason)) from reason
        yield messages.base_not_run(step, str(reason))


def _graph_changes(
    head: ModelSession, base: ModelSession, step: Step, weights: WeightChanges
) -> Iterator[Result]:
    ours, theirs = head.task.facts, base.task.facts
    only_weights = weights.same_graph and ours.topology and ours.topology == theirs.topology
    if only_weights or (weights.same_graph and weights.exact):
        return
    # Imported here, so that retraining does not pay for the table of versions.
    from trt_runner.models.graph_diff import GraphDiff
    from trt_runner.suites.drift.graph.changes import graph_result

    with activity("comparing the graphs"):
        diff = GraphDiff(base.graph.outline(), head.graph.outline())
        other_exporter = (ours.ir_version, ours.opsets) != (theirs.ir_version, theirs.opsets)
        yield from graph_result(step, diff, other_exporter=other_exporter)


def _before_unknown(
    head: ModelSession, base: ModelSession, step: Step, weights: WeightChanges, rounding: Rounding
) -> Result | None:
    """Compares what the unknown nodes read, if both sides are cut at the same operators."""
    if not ((ours := head.parts) and ours.before and (theirs := base.parts) and theirs.before):
        return None
    if [o.node.operator for o in ours.unknown] != [o.node.operator for o in theirs.unknown]:
        return None
    found = _findings(Pair(ours.before, theirs.before, rounding), weights, rounding)
    if not found.first_changed_tally.moved:
        return unknown_nodes.same_before(step, ours)
    return unknown_nodes.before(verdict(step, None, found), ours)


def _plugins(session: ModelSession) -> list[str]:
    return [file_digest(session.task.root / plugin) for plugin in session.task.target.plugins]


def _findings(pair: Pair, weights: WeightChanges, rounding: Rounding) -> Findings:
    head, base = pair.head.task.facts, pair.base.task.facts
    tallies = _tallies(pair, weights)
    inputs, outputs = pair.reference.inputs, pair.reference.outputs
    first_nodes, cache = _divergence(pair, tallies[-1], weights, rounding), None
    unshared = [spec.name for spec in head.inputs if spec.name not in inputs]
    unshared += [spec.name for spec in base.inputs if spec.name not in inputs.values()]
    if decoder := pair.inputs.decoder:
        unshared = [name for name in unshared if name not in decoder.driven]
        cache = LoneCache("head" if decoder.session is pair.head else "base")
        try:
            tallies.append(pair.compare_in_steps(decoder))
        except NotRunError as reason:
            cache = LoneCache(cache.side, str(reason))
    return Findings(
        tallies,
        weights,
        (base.precision, head.precision),
        rounding.precision,
        first_nodes,
        _not_compared(pair, tallies),
        {new: old for new, old in (inputs | outputs).items() if new != old},
        unshared,
        pair.seeded,
        cache,
        pair.inputs.written,
    )


def _tallies(pair: Pair, weights: WeightChanges) -> list[Tally]:
    tallies = []
    if real := pair.head.inputs.real:
        tallies.append(pair.compare(pair.inputs.real(real), Tally(real)))
    # Real inputs seldom reach the ends of the profile, or every row of a table.
    if not (tallies and tallies[0].moved):
        tallies.append(pair.compare(pair.inputs.generated(weights.rows), Tally(None), nested=True))
        _add_predictions(pair, tallies[-1])
    if compared := [tally for tally in tallies if tally.batches]:
        return compared
    raise pair.failure or NotRunError("there are no inputs to run the model on")


def _add_predictions(pair: Pair, tally: Tally) -> None:
    """Compares more batches while the predictions are few, and more of them under a limit."""

    def too_few() -> bool:
        return any(0 < output.predictions < _ENOUGH_PREDICTIONS for output in tally.moved)

    gate = pair.head.task.model.drift
    limited = bool(gate and gate.limits)
    batches = (_BYTES_FOR_A_LIMIT if limited else _BYTES_FOR_A_WARNING) // pair.head.task.facts.size
    if too_few() and (limited or batches):
        pair.compare(pair.inputs.wider(), tally, nested=True)
    for seed in range(2, min(_MOST_BATCHES, batches) + 2):
        if too_few():
            pair.compare([pair.inputs.another(seed)], tally)


def _not_compared(pair: Pair, tallies: list[Tally]) -> dict[str, str]:
    ours = {old: new for new, old in pair.reference.outputs.items()}
    reasons = {}
    for spec in pair.base.task.facts.outputs:
        name = ours.get(spec.name)
        seen = [tally.outputs[name] for tally in tallies if name in tally.outputs]
        if name is None and spec.cache and pair.inputs.decoder:
            continue
        if name is None:
            reasons[spec.name] = "head lacks it"
        elif name in pair.random:
            reasons[name] = "it is random, and base and head do not draw in the same way"
        elif not seen:
            reasons[name] = "it is no tensor"
        elif not any(output.values or output.moved for output in seen):
            reasons[name] = "it is empty or NaN on these inputs"
    if (written := pair.inputs.written) and all(tally.last_call == 1 for tally in tallies):
        reasons[f"what is written to {listing(written, 3)}"] = "a second call fails"
    return reasons


def _divergence(pair: Pair, tally: Tally, weights: WeightChanges, rounding: Rounding) -> Divergence:
    if not (batch := pair.witness):
        return Divergence()
    share = _SAME_TENSOR[rounding.precision]
    if sum(side.task.facts.precision in QUANTIZED for side in (pair.head, pair.base)) == 1:
        # Quantization moves every tensor a little. Only a gross change has one place.
        if not tally.moved[0].mismatch and tally.moved[0].cosine > GROSS_COSINE:
            return Divergence()
        share = _SAME_TENSOR["int8"]
    names, reference = [output.name for output in tally.moved], pair.reference
    on_base = [reference.outputs[name] for name in names]
    with suppress(RunError, NotRunError):
        ours = Trace(pair.head, batch, names)
        theirs = Trace(pair.base, reference.own_batch(batch), on_base)
        return divergence(ours, theirs, weights, share)
    return Divergence()
