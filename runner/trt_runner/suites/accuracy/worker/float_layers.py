"""Searches for a small set of layers to leave in float, with which a model meets its limits."""

import math
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from trt_ci.wording import cosine
from trt_runner.backends.worker.backend import RunError
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.error_size import by_output, lowest_cosine
from trt_runner.execution.comparison.tolerance import FEW_VALUES
from trt_runner.execution.float_form import FloatForm, Ranking, in_int8
from trt_runner.execution.runnable import Runnable
from trt_runner.execution.scoring.evaluation import Evaluation
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.suites.accuracy.float_layers import MOST_TRIALS, FileRequest, Question, Trial
from trt_runner.suites.accuracy.worker import quantization
from trt_runner.suites.accuracy.worker.evidence import gather
from trt_runner.suites.accuracy.worker.globs import short_globs
from trt_runner.suites.coverage.onnx_runtime import is_from_quantizer
from trt_runner.suites.scores import distance_from_expected, score, worsening

_RANKED_ON = 4
"""So many samples rank the layers, if their outputs have enough values."""


class _Verdict(NamedTuple):
    meets: bool
    figure: str
    barely: bool = False


def search(asked: Question) -> Iterator[Trial]:
    """Yields each trial as it ends: with no layer in float, with all, and then with the worst."""
    with ExitStack() as stack:
        session = stack.enter_context(closing(ModelSession(asked.task)))
        if session.parts:
            raise NotRunError("ONNX Runtime cannot run all of the model")
        model = _Model(asked, session.repeatable, stack)
        yield from islice(_trials(model), MOST_TRIALS)


def write(request: FileRequest) -> Iterable[Trial]:
    with ExitStack() as stack:
        session = stack.enter_context(closing(ModelSession(request.asked.task)))
        _Model(request.asked, session, stack).write(request.layers, request.file)
    return ()


def _trials(model: "_Model") -> Iterator[Trial]:
    before = model.trial([])
    yield before
    if before.meets:
        return
    all_in_float = model.trial(model.layers)
    yield all_in_float
    if not all_in_float.meets:
        return

    def meets(layers: Sequence[str]) -> Generator[Trial, None, bool]:
        trial = model.trial(layers)
        # With none of the work quantized, it is another model and no fix.
        yield trial.but(meets=trial.meets and trial.share != 0)
        return trial.ample if all_in_float.ample else trial.meets

    ranked, most = model.worst_first(), min(math.ceil(len(model.layers) / 2), len(model.layers) - 1)
    worst: list[str] = []
    while True:
        too_few = len(worst)
        worst += islice(ranked, min(max(1, too_few), most - too_few))
        if len(worst) == too_few:
            return
        if (yield from meets(worst)):
            break
    while len(worst) - too_few > 1:
        middle = (too_few + len(worst)) // 2
        if (yield from meets(worst[:middle])):
            worst = worst[:middle]
        else:
            too_few = middle
    # Without the last it fails. Any other may be spared, and the costliest gains the most.
    for layer in sorted(worst[:-1], key=lambda tag: -model.work.get(tag, 0)):
        rest = [tag for tag in worst if tag != layer]
        if (yield from meets(rest)):
            worst = rest


class _Model:
    """A quantized model, of which any layers can be left in float."""

    def __init__(self, asked: Question, session: ModelSession, stack: ExitStack) -> None:
        self._asked, self._session = asked, session
        self._form = self._float_form(stack)
        self._quantizers = self._form.quantizers
        profile = session.profiles[0]
        self.work = self._form.session.graph.flops(profile.shapes(profile.corner("opt"))).by_node
        self.layers = list(dict.fromkeys(each.layer for each in self._quantizers.all))
        dataset = asked.task.model.dataset if asked.scores is not None else None
        self._evaluation = dataset and stack.enter_context(closing(Evaluation(session, dataset)))
        outputs_too = is_from_quantizer(asked.task.facts) and not asked.converts
        self._asking = {q: self._quantizers.asked_by(q, outputs_too) for q in self._quantizers.all}

    def _float_form(self, stack: ExitStack) -> FloatForm:
        session = self._session
        if self._asked.converts:
            session = in_int8(session)
        for task in self._asked.originals:
            original = stack.enter_context(closing(ModelSession(task)))
            if form := quantization.form_with_original(session, original):
                return form
        return FloatForm(session, session.onnx.quantizers())

    def worst_first(self) -> Iterator[str]:
        """Yields the layers by the harm that each does alone to the outputs that are judged."""
        session, asked = self._session, self._asked
        names = [spec.name for spec in session.task.facts.outputs]
        dataset, evaluation = asked.task.model.dataset, self._evaluation
        if (
            evaluation
            and dataset
            and not (dataset.own_metric or asked.tolerance or asked.float_form)
        ):
            names = [evaluation.scored_output.name]
        ranking = Ranking(self._form, list(self._samples(names)), names)
        return (layer.tag for layer in ranking.worst_first())

    def _samples(self, names: Sequence[str]) -> Iterator[Batch]:
        """Yields the fewest inputs that rank the layers, since each is run for every layer."""
        samples = values = 0
        for batch in quantization.batches(self._session):
            singles = self._session.inputs.single_samples(batch)
            for sample in list(islice(singles, _RANKED_ON)) or [batch]:
                with suppress(RunError):
                    outputs = self._form.model.run(sample)
                    values += min(getattr(outputs[name], "size", 0) for name in names)
                    samples += 1
                    yield sample
                if samples >= _RANKED_ON and values >= FEW_VALUES:
                    return

    def _left_out(self, layers: Collection[str]) -> set[str]:
        """Returns the nodes that the quantizer must skip for these layers to be in float."""
        return {tag for each, tags in self._asking.items() if each.layer in layers for tag in tags}

    def write(self, layers: Collection[str], file: Path) -> None:
        left_out = self._left_out(layers)
        gone = [each for each, tags in self._asking.items() if tags <= left_out]
        self._quantizers.write_without(gone, file)

    def trial(self, layers: Collection[str]) -> Trial:
        """Judges the model as its quantizer would make it, if told to leave these layers out."""
        session, asking = self._session, self._asking
        left_out = self._left_out(layers)
        nodes = {tag: origin.node for tag, origin in session.graph.origins.items()}
        if self._asked.converts:
            names = short_globs(left_out, nodes)
            network = session.variants.keeping("int8", left_out := session.variants.matching(names))
            candidate: Runnable = session.variants.estimate("int8", network)
        else:
            names = [node.name for tag, node in nodes.items() if tag in left_out]
            candidate = self._form.with_only([q for q in asking if not asking[q] <= left_out])
        verdicts = list(self._verdicts(candidate))
        quantized = self._quantizers.weighted_layers - left_out
        total, working = sum(self.work.values()), session.onnx.working
        return Trial(
            nodes=names,
            layers=list(layers),
            meets=all(verdict.meets for verdict in verdicts),
            ample=all(verdict.meets and not verdict.barely for verdict in verdicts),
            figures=" and ".join(verdict.figure for verdict in verdicts),
            share=sum(self.work.get(tag, 0) for tag in quantized) / total if total else None,
            unnamed=any(nodes[tag].name in working.nodes[tag].output for tag in left_out),
            rounded=bool(self._quantizers.stored),
        )

    def _verdicts(self, candidate: Runnable) -> Iterator[_Verdict]:
        """Yields whether each limit is met, with the figure that it is judged by."""
        asked, session, dataset = self._asked, self._session, self._asked.task.model.dataset
        if self._evaluation and dataset:
            value = self._evaluation.score(candidate).value
            drop = max((worsening(dataset, each, value) for each in asked.scores or []), default=0)
            off = distance_from_expected(dataset, value)
            meets = math.isfinite(value) and drop <= dataset.max_drop and off <= dataset.tolerance
            # The author's quantizer rounds a little otherwise than this trial, unlike trtbot's.
            barely = not asked.converts and drop > dataset.max_drop / 2
            yield _Verdict(meets, score(dataset, value), barely)
        if asked.tolerance:
            evidence = gather(session, session.comparison(candidate, asked.precision))
            lowest = min(map(lowest_cosine, by_output(evidence.differences).values()), default=0)
            matches = evidence.verdict != "wrong" and not evidence.crashes
            yield _Verdict(matches, f"cosine {cosine(lowest)}")
        if asked.float_form:
            error, is_close = quantization.distance(self._form, candidate)
            yield _Verdict(is_close, f"{error:.0%} from float")
