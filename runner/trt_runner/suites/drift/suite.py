"""Plans the drift suite, and lets no gate pass on outputs that were not compared."""

import filecmp
from collections.abc import Iterator

from trt_ci.results import Result
from trt_runner.backends.task import Task
from trt_runner.suites.context import CheckContext
from trt_runner.suites.drift import messages
from trt_runner.suites.step import Step
from trt_runner.suites.suite import Checked, Suite


class Drift(Suite):
    needs_base = ("drift",)

    def pair_steps(
        self, head: Task, base: Task | None, context: CheckContext
    ) -> Iterator[Step | Result]:
        step = Step(model=head.name, suite="drift", function="worker.check:check")
        if base is None:
            yield from [messages.no_base(step)] if _is_gated(head) else []
        elif _is_one_file(head, base):
            yield messages.same_file(step).but(change="unchanged")
        else:
            yield step

    def compare_models(self, head: Checked, base: Checked) -> list[Result]:
        if not (head.task and _is_gated(head.task)):
            return head.results
        step = Step(model=head.task.name, suite="drift")

        def judged(result: Result) -> Result:
            if result.suite != "drift" or result.status != "not_run":
                return result
            if base.task is None:
                return messages.base_not_run(step, "base's model does not load")
            return messages.gate_not_checked(result)

        return [judged(result) for result in head.results]


def _is_gated(task: Task) -> bool:
    return bool(task.model.drift and task.model.drift.is_set)


def _is_one_file(head: Task, base: Task) -> bool:
    """Spares a worker where only the config changed. External data and plugins need one."""
    if head.facts != base.facts or head.target.plugins or base.target.plugins:
        return False
    whole = head.file.stat().st_size == head.facts.size
    return whole and filecmp.cmp(head.file, base.file, shallow=False)
