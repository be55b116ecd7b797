"""Plans the parity suite."""

from collections.abc import Iterator

from trt_ci.results import Result
from trt_runner.backends.task import Task
from trt_runner.suites.parity import messages
from trt_runner.suites.step import Step
from trt_runner.suites.suite import Checked, Suite


class Parity(Suite):
    needs_base = ("tracer",)

    def model_steps(self, task: Task) -> Iterator[Step | Result]:
        step = Step(model=task.name, suite="parity", runs_python=True)
        if task.model.reference:
            yield step.but(function="worker.outputs:check")
            if task.model.dataset:
                yield step.but(name="dataset", function="worker.dataset:check")
        elif own := [warning for warning in task.tracer_warnings if warning.is_own]:
            yield messages.tracing_unchecked(step, own)

    def compare_models(self, head: Checked, base: Checked) -> list[Result]:
        """Adds the tracer warnings that base lacks, if no reference can show their harm."""
        if not (head.task and base.task) or head.task.model.reference:
            return head.results
        if not base.task.model.export:
            return head.results
        known = {warning.identity for warning in base.task.tracer_warnings}
        step = Step(model=head.task.name, suite="parity")
        return head.results + [
            messages.newly_traced(step, warning)
            for warning in head.task.tracer_warnings
            if warning.is_own and warning.identity not in known
        ]
