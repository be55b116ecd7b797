"""Plans the latency suite: did the model get slower?"""

from collections.abc import Iterator

from trt_ci.config.gates import Limit
from trt_ci.results import Result
from trt_runner.backends.task import Task
from trt_runner.suites.context import CheckContext
from trt_runner.suites.latency import messages
from trt_runner.suites.step import Step
from trt_runner.suites.suite import Checked, Suite


class Latency(Suite):
    needs_base = ("latency",)

    def model_steps(self, task: Task) -> Iterator[Result]:
        if not task.executes:
            yield Step(model=task.name, suite="latency").needs_gpu("latency")

    def pair_steps(
        self, head: Task, base: Task | None, context: CheckContext
    ) -> Iterator[Step | Result]:
        step, limit = Step(model=head.name, suite="latency"), _budget(head)
        if not head.executes:
            return
        if not (head.kind.on_gpu or "latency" in context.asked_for):
            yield from [messages.not_timed_on_cpu(step, limit)] if limit else []
            return
        for precision in head.precisions:
            yield step.but(
                precision=precision, function="worker:check", group="engine", measured=True
            )
        if limit and limit.relative and not base:
            yield messages.no_base(step, limit)

    def compare_models(self, head: Checked, base: Checked) -> list[Result]:
        limit = _budget(head.task) if head.task else None

        return [
            messages.without_base(r, limit)
            if r.suite == "latency" and r.precision and not r.base
            else r
            for r in head.results
        ]


def _budget(task: Task) -> Limit | None:
    return task.model.budget.latency if task.model.budget else None
