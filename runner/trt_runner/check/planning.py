"""Turns the suites' steps into work for the scheduler, by scope, less what need not run."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from trt_ci.results import Result
from trt_ci.rules import skips_all
from trt_runner.backends.task import Task
from trt_runner.check.code_reads import CodeReads
from trt_runner.check.kept_outputs import keep_outputs, kept_outputs
from trt_runner.check.scheduler import Plan, Scheduler
from trt_runner.isolation.limits import DEFAULT_TIME_LIMIT, time_limit
from trt_runner.suites.context import CheckContext
from trt_runner.suites.registry import suite_named
from trt_runner.suites.step import Call, ModelCall, PairCall, Step, Work
from trt_runner.suites.suite import Checked, Suite
from trt_runner.workspace.cache import content_digest, key_of
from trt_runner.workspace.side import Side

_WORKER = "trt_runner.suites.worker"


@dataclass(frozen=True)
class Planner:
    context: CheckContext
    scheduler: Scheduler
    fresh: bool
    """Even a model that is the same as on base is checked in full."""

    @property
    def suites(self) -> list[Suite]:
        return [suite_named(name) for name in self.context.suites]

    def for_model(self, side: Side, model: Checked, *, unchanged: bool) -> Plan:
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
            if spares_gpu and not (self.fresh or self.scheduler.knows(work)):
                return _same_as_on_base(step)
            if side.trusted:
                work = replace(work, finish=partial(keep_outputs, model, task, context.cache))
            return replace(work, together=(model.key, step.group), weight=task.facts.size)

        steps = (item for suite in self.suites for item in suite.model_steps(task))
        return list(
            self._ruled(side, (planned(s) if isinstance(s, Step) else s for s in steps), task)
        )

    def for_pair(self, side: Side, head: Checked, base: Checked | None) -> Plan:
        if (task := head.task) is None:
            return []
        context, before = self.context, base.task if base else None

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
            if base and base.key == head.key and not self.fresh:
                return _same_as_on_base(step).but(change="unchanged")
            return self._work(side, step, call, head, *filter(None, [base]))

        steps = (item for suite in self.suites for item in suite.pair_steps(task, before, context))
        return list(
            self._ruled(side, (planned(s) if isinstance(s, Step) else s for s in steps), task)
        )

    def following_model(self, side: Side, head: Checked, base: Checked | None) -> Plan:
        """A pair's work on the CPU, placed after head's own, whose session and outputs it uses."""
        return [
            replace(item, after=(head.key, item.step.group), weight=head.task.facts.size)
            for item in self.for_pair(side, head, base)
            if head.task and isinstance(item, Work) and item.step.group == "reference"
        ]

    def for_repository(self, side: Side, suite: Suite) -> Plan:
        return list(self._ruled(side, suite.repository_steps(side, self.context)))

    def _work(self, side: Side, step: Step, call: Callable[[Step], Call], *models: Checked) -> Work:
        keys = [
            model.key if _converts(step, model.task) else model.exported_key for model in models
        ]
        parts = [*keys, self.context.environment, step]
        side.tree.contents.need(*step.reads)
        parts += [content_digest(side.root, name) for name in step.reads]
        work = Work(
            step,
            key_of(*parts, side.name) if step.runs_python else key_of(*parts),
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

    def _ruled(
        self, side: Side, plan: Iterable[Work | Result], task: Task | None = None
    ) -> Iterator[Work | Result]:
        rules, environment = side.config.rules, (task or self.context).environment
        for item in plan:
            step = item.step if isinstance(item, Work) else None
            if step and skips_all(rules, step.id, step.precision, environment):
                yield step.result("skipped", None, "Not run.")
            else:
                yield item


def _converts(step: Step, task: Task | None) -> bool:
    """Whether it may meet the model at another precision than the file's."""
    if step.precision and not step.own_precision:
        return True
    return step.group == "engine" and bool(task and task.only_converted)


def _same_as_on_base(step: Step) -> Result:
    message = "The model is the same as on base, so no time was spent on this check."
    return step.result("skipped", None, message, summary="model unchanged")


def _time_limit(step: Step, task: Task) -> float:
    """With no GPU a build takes seconds, yet on some broken models it spins and eats memory."""
    if step.group != "engine" or task.executes or task.is_program:
        return time_limit()
    allowed = 120 + task.facts.size // 500_000 + task.facts.node_count // 5
    return time_limit(min(allowed, DEFAULT_TIME_LIMIT))
