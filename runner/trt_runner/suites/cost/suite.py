"""Plans the cost suite, and compares head's figures with base's."""

from collections.abc import Iterator, Sequence

from trt_ci.results import EngineLayer, Result
from trt_ci.vocabulary import Precision
from trt_runner.backends.task import Task
from trt_runner.models.profiles import shape_profiles
from trt_runner.suites.context import CheckContext
from trt_runner.suites.cost import messages
from trt_runner.suites.cost.figures import FLOPS, OF_ENGINE, OF_MODEL, UNCOUNTED, Figure
from trt_runner.suites.step import Step
from trt_runner.suites.suite import Checked, Suite

_ONE_SHAPE = "same-shape"


class Cost(Suite):
    needs_base = ("cost",)

    def model_steps(self, task: Task) -> Iterator[Step | Result]:
        for step, figures in _measurements(task):
            limits = {figure: limit for figure in figures if (limit := figure.limit(task))}
            if step.precision and not _has_plans(task):
                yield from (messages.no_plan(step, figure, task.kind) for figure in limits)
                continue
            # The accuracy suite builds the other precisions, and only a budget is worth a rebuild.
            if limits or step.precision in (None, task.facts.precision):
                yield step
            # With a base, ``compare_models`` puts a verdict in the place of each of these.
            yield from (messages.no_base(step, f, lim) for f, lim in limits.items() if lim.relative)

    def pair_steps(self, head: Task, base: Task | None, context: CheckContext) -> Iterator[Step]:
        if base and _opt_shapes(head) != _opt_shapes(base):
            function = "worker.measuring:count_at_one_shape"
            yield Step(model=head.name, suite="cost", name=_ONE_SHAPE, function=function)

    def follow_up_steps(self, head: Checked, base: Checked) -> Iterator[Step | Result]:
        """Compares the layers of engines that differ in them, and so costs retraining nothing."""
        if not (head.task and base.task) or head.task.is_program or head.key == base.key:
            return
        for precision in head.task.precisions:
            step = Step(model=head.task.name, suite="cost", precision=precision, name="layers")
            ours = _layers(head, precision)
            theirs = _layers(base, _deployed_on_base(precision, head.task, base.task))
            if ours is None or theirs is None:
                continue
            if not (ours and theirs):
                yield messages.layers_unknown(step, "base" if ours else "head")
            elif _kinds(ours) != _kinds(theirs):
                function = "worker.layers:compare"
                yield step.but(function=function, base_layers=theirs, head_layers=ours)

    def compare_models(self, head: Checked, base: Checked) -> list[Result]:
        if (task := head.task) is None:
            return head.results
        verdicts, moves = {}, []
        for step, figures in _measurements(task):
            for figure in figures if _has_plans(task) or not step.precision else ():
                move = _move(figure, step, head, base)
                if move and figure.moved(move.before, move.after):
                    moves.append(move)
                if verdict := _verdict(figure, step, head, base, move):
                    verdicts[verdict.id] = verdict
        results = [verdicts.get(result.id, result) for result in head.results]
        step = Step(model=task.name, suite="cost")
        return [*results, messages.changed(step, moves)] if moves else results


def _measurements(task: Task) -> Iterator[tuple[Step, Sequence[Figure]]]:
    step = Step(model=task.name, suite="cost")
    yield step.but(name="model", function="worker.measuring:measure_model"), OF_MODEL
    for precision in task.precisions:
        own = precision == task.facts.precision
        on_engine = step.but(name="engine", precision=precision, own_precision=own, group="engine")
        yield on_engine.but(function="worker.measuring:measure_engine"), OF_ENGINE


def _layers(model: Checked, precision: Precision) -> list[EngineLayer] | None:
    """Returns the layers of a model's engine: none if they are unknown, and None if it has none."""
    builds = (r for r in model.results if r.precision == precision and "plan_bytes" in r.metrics)
    return max((result.layers for result in builds), key=len, default=None)


def _deployed_on_base(precision: Precision, head: Task, base: Task) -> Precision:
    """Returns base's precision to compare with. A file's own changes as it loses Q/DQ or FP16."""
    own = base.facts.precision
    has_moved = own in base.precisions and own not in head.precisions
    is_new = precision == head.facts.precision and precision not in base.precisions
    return own if has_moved and is_new else precision


def _kinds(layers: Sequence[EngineLayer]) -> list[tuple[str, Precision | None]]:
    return [(layer.kind, layer.precision) for layer in layers]


def _has_plans(task: Task) -> bool:
    return task.environment.backend in ("tensorrt", "tensorrt-rtx", "torch-tensorrt")


def _opt_shapes(task: Task) -> list[tuple[int, ...]]:
    profile = shape_profiles(task.facts, task.model)[0]
    return sorted(profile.shapes(profile.corner("opt")).values())


def _move(figure: Figure, step: Step, head: Checked, base: Checked) -> messages.Move | None:
    """Returns a figure on both sides, from any result that has it, such as another's build."""
    ours = [r for r in head.results if r.precision == step.precision and figure.metric in r.metrics]
    theirs = {r.precision: r.metrics for r in base.results if figure.metric in r.metrics}
    if not (ours and base.task):
        return None
    before = theirs.get(step.precision)
    if step.precision and step.precision not in base.task.precisions:
        # A new precision is compared with the one that base deploys.
        before = theirs.get(base.task.precisions[0])
    measured = next((result for result in ours if result.detail == [_ONE_SHAPE]), ours[0])
    if measured.detail == [_ONE_SHAPE] and measured.base:
        before = measured.base.metrics
    if before is None:
        return None
    partial = figure is FLOPS and UNCOUNTED in (before | measured.metrics)
    return messages.Move(figure, before[figure.metric], measured, partial)


def _verdict(
    figure: Figure, step: Step, head: Checked, base: Checked, move: messages.Move | None
) -> Result | None:
    if not (head.task and (limit := figure.limit(head.task)) and limit.relative):
        return None
    if head.key == base.key:
        return messages.same_model(step, figure)
    if move:
        return messages.against_base(step, limit, move)
    measured = next((result for result in head.results if result.id == step.id), None)
    if measured and figure.metric in measured.metrics:
        return messages.not_measured_on_base(step, figure, limit)
    return messages.not_measured(step, figure, limit, measured)
