"""Turns the suites' steps into work, scope by scope, and has the scheduler do what must run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from trt_ci.report import Environment
from trt_ci.results import Result
from trt_ci.rules import skips_all
from trt_ci.vocabulary import SUITES
from trt_runner.backends.task import Task
from trt_runner.check.code_reads import CodeReads
from trt_runner.check.kept_outputs import keep_outputs, kept_outputs
from trt_runner.check.loader import Loaded
from trt_runner.check.request import CheckRequest
from trt_runner.check.scheduler import Scheduler
from trt_runner.isolation.limits import DEFAULT_TIME_LIMIT, time_limit
from trt_runner.suites.context import CheckContext
from trt_runner.suites.registry import suite_named
from trt_runner.suites.step import Call, ModelCall, PairCall, Plan, Step, Work
from trt_runner.suites.suite import Checked, Suite
from trt_runner.workspace.cache import content_digest, key_of
from trt_runner.workspace.side import Side

_WORKER = "trt_runner.suites.worker"


@dataclass(frozen=True)
class Planner:
    context: CheckContext
    scheduler: Scheduler
    request: CheckRequest

    @property
    def suites(self) -> list[Suite]:
        return [suite_named(name) for name in self.context.suites]

    def check_models(
        self, head: dict[str, Loaded], base: dict[str, Loaded]
    ) -> tuple[dict[str, Checked], dict[str, Checked]]:
        """Runs the steps of each model on each side, and returns head's models and base's."""
        context = self.context
        unchanged = {one.key for one in head.values()} & {one.key for one in base.values()}
        ours = self._unchecked(context.head, head)
        theirs = self._unchecked(context.base, base) if context.base else {}
        # Base comes first: what both sides share is then done in its workers, and may be cached.
        sides = ((context.base, theirs), (context.head, ours))
        models = [(side, own, model) for side, own in sides if side for model in own.values()]
        plans = [
            [
                *self._for_model(side, model, self._steps(model), model.key in unchanged),
                *self._for_siblings(side, model, own),
            ]
            for side, own, model in models
        ]
        # A pair's work on the CPU uses head's session, and need not wait for the builds.
        early = [
            replace(item, after=(model.key, item.step.group), weight=model.task.facts.size)
            for name, model in ours.items()
            if context.base and model.task
            for item in self._for_pair(model, theirs.get(name))
            if isinstance(item, Work) and item.step.group == "reference"
        ]
        *found, _ = self.scheduler.complete([*plans, early], context.environment)
        for (*_, model), results in zip(models, found, strict=True):
            model.results += results
            for suite in self.suites:
                model.results = suite.merge(model.results)
        return ours, theirs

    def check_repositories(self) -> tuple[list[Result], list[Result]]:
        """Returns head's and base's results from the suites that check a side as a whole."""
        both = [suite.repository_results(self.context) for suite in self.suites]
        return [r for head, _ in both for r in head], [r for _, base in both for r in base]

    def check_pairs(
        self, head: dict[str, Checked], base: dict[str, Checked], *, timed: bool
    ) -> list[Result]:
        """Runs the steps that take both sides, and returns all the results of head's models."""
        plans = [self._for_pair(model, base.get(name)) for name, model in head.items()]
        if not timed:
            plans = [list(map(_untimed, plan)) for plan in plans]
        found, results = self.scheduler.complete(plans, self.context.environment), []
        for (name, model), more in zip(head.items(), found, strict=True):
            model = replace(model, results=model.results + more)
            if name in base:
                compared = self._compared(model, base[name])
                explained = self._explained(model, compared)
                model = self._compared(explained, base[name]) if explained else compared
            results += sorted(model.results, key=lambda result: SUITES.index(result.suite))
        return results

    def _compared(self, head: Checked, base: Checked) -> Checked:
        for suite in self.suites:
            head = replace(head, results=suite.compare_models(head, base))
        return head

    def _explained(self, model: Checked, compared: Checked) -> Checked | None:
        """Returns the model with the node found for each guarantee that it has lost, if any."""
        quiet = {r.id for r in model.results if r.status == "skipped" and r.failure}
        lost = [r for r in compared.results if r.id in quiet and r.status != "skipped"]
        if not lost:
            return None
        steps = [
            step.but(to_explain=ids)
            for step in self._steps(model)
            if isinstance(step, Step) and step.name
            if (ids := [result.id for result in lost if step.owns(result)])
        ]
        plan = self._for_model(self.context.head, model, steps)
        [found] = self.scheduler.complete([plan], self.context.environment)
        # The loss stands, whether or not it can be explained.
        again = {r.id: r for r in found if r.id in quiet and r.failure}
        return replace(model, results=[again.get(r.id, r) for r in model.results])

    def _unchecked(self, side: Side, models: dict[str, Loaded]) -> dict[str, Checked]:
        def one(name: str, loaded: Loaded) -> Checked:
            if not (loaded.facts and loaded.file):
                return Checked(loaded.key, results=[loaded.failure] if loaded.failure else [])
            environment, watch = loaded.environment or self.context.environment, loaded.watch
            task = loaded.task(name, side, environment).but(
                python=side.python,
                tracer_warnings=list(side.exports[name].warnings) if name in side.exports else [],
                hide_timings=self.request.hide_rtx_timings and environment.is_rtx,
            )
            return Checked(
                loaded.key,
                task,
                intact=lambda: not (watch and watch.changed()),
                exported_key=loaded.exported_key,
            )

        return {name: one(name, loaded) for name, loaded in models.items()}

    def _steps(self, model: Checked) -> list[Step | Result]:
        return [one for suite in self.suites if model.task for one in suite.model_steps(model.task)]

    def _for_model(
        self, side: Side, model: Checked, steps: Sequence[Step | Result], unchanged: bool = False
    ) -> Plan:
        """Returns the work for these steps of one model."""
        if (task := model.task) is None:
            return []
        context = self.context

        def call(step: Step) -> Call:
            env = side.worker_env(context.pool.isolation, step.group)
            argument = ModelCall(step=step, task=task)
            return Call(f"{_WORKER}:perform_on_model", argument, env, _time_limit(step, task))

        def planned(step: Step) -> Work | Result:
            work = self._work(side, step, call, model)
            spares_gpu = unchanged and context.environment.gpu and step.group == "engine"
            spares_gpu = spares_gpu and not step.runs_python
            if spares_gpu and not (self.request.selection.fresh or self.scheduler.knows(work)):
                return _same_as_on_base(step)
            if side.trusted:
                work = replace(work, finish=partial(keep_outputs, model, task, context.cache))
            return replace(work, together=(model.key, step.group), weight=task.facts.size)

        plan = [planned(item) if isinstance(item, Step) else item for item in steps]
        return _less_skipped(plan, side, task.environment)

    def _for_siblings(self, side: Side, model: Checked, siblings: dict[str, Checked]) -> Plan:
        """Returns the work that takes a model together with another of its side."""
        if (task := model.task) is None:
            return []

        def call(other: Task, step: Step) -> Call:
            env = side.worker_env(self.context.pool.isolation, step.group)
            argument = PairCall(step=step, head=task, base=other)
            return Call(f"{_WORKER}:perform_on_pair", argument, env, time_limit())

        plan = [
            replace(work, after=(model.key, step.group), weight=task.facts.size)
            for other in siblings.values()
            if other.task and other is not model
            for suite in self.suites
            for step in suite.sibling_steps(task, other.task)
            for work in [self._work(side, step, partial(call, other.task), model, other)]
        ]
        return _less_skipped(plan, side, task.environment)

    def _for_pair(self, head: Checked, base: Checked | None) -> Plan:
        """Returns the work that takes head's model together with base's."""
        if (task := head.task) is None:
            return []
        context, side, before = self.context, self.context.head, base.task if base else None

        def call(step: Step) -> Call:
            roots = (*(each.root for each in (before, task) if each), *side.python_folders)
            if before and before.is_program and context.base:
                roots += context.base.python_folders
            own = side.worker_env(context.pool.isolation, step.group)
            apart = replace(own, readable=roots, role=f"{step.group} of a pair")
            # A worker that sees both sides anyway still has head's session.
            env = apart if own.readable or own.gpu else own
            on_cpu = step.group == "reference"
            kept = kept_outputs(base, context.cache) if base and on_cpu else None
            argument = PairCall(step=step, head=task, base=before, base_outputs=kept)
            return Call(f"{_WORKER}:perform_on_pair", argument, env, time_limit())

        def planned(step: Step) -> Work | Result:
            if base and base.key == head.key and not self.request.selection.fresh:
                return _same_as_on_base(step).but(change="unchanged")
            return self._work(side, step, call, head, *filter(None, [base]))

        steps = [item for suite in self.suites for item in suite.pair_steps(task, before, context)]
        if base:
            steps += [item for suite in self.suites for item in suite.follow_up_steps(head, base)]
        plan = [planned(item) if isinstance(item, Step) else item for item in steps]
        return _less_skipped(plan, side, task.environment)

    def _work(self, side: Side, step: Step, call: Callable[[Step], Call], *models: Checked) -> Work:
        """Returns a step as work, keyed on its models and on all else that it reads."""
        keys = [
            model.key if _converts(step, model.task) else model.exported_key for model in models
        ]
        parts = [*keys, self.context.environment, step]
        side.tree.contents.need(*step.reads)
        parts += [content_digest(side.root, name) for name in step.reads]
        code = [data.hex() for name, data in side.tree.patch.items() if name.endswith(".py")]
        work = Work(
            step,
            key_of(*parts, side.name, code) if step.runs_python else key_of(*parts),
            call,
            f"{side.name}: {step.id}",
            trusted=side.trusted and not step.runs_python,
            intact=lambda: all(model.intact() for model in models),
        )
        # The code may also read what lies outside the tree. ``depends_on`` says that it does not.
        export = side.exports.get(step.model)
        if not (step.runs_python and export and export.declared) or side.copied:
            return work
        reads = CodeReads(key_of(*parts, export.key, side.setting), side.tree, self.context.cache)
        if (key := reads.likely_key()) and self.scheduler.knows(known := replace(work, key=key)):
            return known
        return replace(work, trusted=side.trusted, cache_key=reads.observed_key)


def perform(
    scheduler: Scheduler, environment: Environment, plans: Sequence[tuple[Side, Plan]]
) -> list[list[Result]]:
    """Returns the results of each side's plan, less the work that the side's rules skip."""
    ruled = [_less_skipped(plan, side, environment) for side, plan in plans]
    return scheduler.complete(ruled, environment)


def _less_skipped(plan: Plan, side: Side, environment: Environment) -> Plan:
    def is_skipped(step: Step) -> bool:
        return skips_all(side.config.rules, step.id, step.precision, environment)

    return [
        item.step.result("skipped", None, "Not run.")
        if isinstance(item, Work) and is_skipped(item.step)
        else item
        for item in plan
    ]


def _untimed(item: Work | Result) -> Work | Result:
    if isinstance(item, Work) and item.step.measured:
        return item.step.result("skipped", None, "Not measured again to verify a fix.")
    return item


def _converts(step: Step, task: Task | None) -> bool:
    """Whether it may meet the model at another precision than the file's."""
    if step.precision and not step.own_precision:
        return True
    return step.group == "engine" and bool(task and task.only_converted)


def _same_as_on_base(step: Step) -> Result:
    message = "The model is the same as on base, so no time was spent on this check."
    return step.result("skipped", None, message, summary="model unchanged")


def _time_limit(step: Step, task: Task) -> float:
    """Returns the seconds that a step may take.

    With no GPU a build takes seconds, yet on some broken models it spins and eats memory.
    """
    if step.group != "engine" or task.executes or task.is_program:
        return time_limit()
    allowed = 120 + task.facts.size // 500_000 + task.facts.node_count // 5
    return time_limit(min(allowed, DEFAULT_TIME_LIMIT))
