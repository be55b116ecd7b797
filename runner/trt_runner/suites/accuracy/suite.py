"""Plans the accuracy suite, and compares head's scores with base's."""

from collections.abc import Iterator
from dataclasses import replace

from trt_ci.results import Result
from trt_ci.vocabulary import family
from trt_ci.wording import listing
from trt_runner.backends.task import Task
from trt_runner.suites.accuracy import datasets, hard_inputs, quantized_files
from trt_runner.suites.accuracy.float_layers import with_float_layers
from trt_runner.suites.context import CheckContext
from trt_runner.suites.step import Step
from trt_runner.suites.suite import Checked, Suite


class Accuracy(Suite):
    needs_base = ("dataset",)

    def model_steps(self, task: Task) -> Iterator[Step | Result]:
        own = task.facts.precision
        exported = Step(model=task.name, suite="accuracy", precision=own)
        yield exported.but(name="outputs", function="worker.outputs:check", own_precision=True)
        yield hard_inputs.step_on("reference", exported)
        yield from _unconverted(task, exported)
        for precision in task.precisions:
            step = exported.but(precision=precision)
            on_engine = step.but(group="engine")
            if not task.builds_as_exported(precision):
                yield on_engine.but(name="build", function="worker.precisions:build")
            # On a CPU, ONNX Runtime computes FP16 in FP32 and so hides what it would lose.
            rounds = task.facts.halves(precision) or (precision != own and not task.executes)
            if rounds and not task.environment.gpu:
                yield step.but(name="estimate", function="worker.precisions:estimate")
                # INT8 saturates, and makes no NaN.
                if precision != "int8":
                    yield hard_inputs.step_on("estimate", step)
            if task.executes:
                yield on_engine.but(name="engine", function="worker.precisions:execute")
                yield hard_inputs.step_on("engine", on_engine)
            else:
                yield step.needs_gpu("engine accuracy", "engine")
        yield from quantized_files.model_steps(task)
        yield from datasets.model_steps(task)

    def sibling_steps(self, task: Task, sibling: Task) -> Iterator[Step]:
        return quantized_files.steps_beside(task, sibling)

    def merge(self, results: list[Result]) -> list[Result]:
        return quantized_files.merged(results)

    def pair_steps(
        self, head: Task, base: Task | None, context: CheckContext
    ) -> Iterator[Step | Result]:
        yield from quantized_files.steps_beside(head, base)
        yield from datasets.pair_steps(head, base)

    def search_fixes(
        self,
        results: list[Result],
        head: dict[str, Checked],
        base: dict[str, Checked],
        context: CheckContext,
    ) -> list[Result]:
        return with_float_layers(results, head, base, context)

    def compare_models(self, head: Checked, base: Checked) -> list[Result]:
        results = datasets.compare(replace(head, results=hard_inputs.compare(head, base)), base)
        return quantized_files.judged_by_score(quantized_files.merged(results))


def _unconverted(task: Task, step: Step) -> Iterator[Result]:
    """Yields a result for the precisions that the config asks of a file that cannot have them."""
    own, asked = task.facts.precision, task.model.precisions
    left = [precision.upper() for precision in asked if precision != family(own)]
    if own != "fp32" and left and asked != ["fp32"]:
        reason = f"{listing(left)} of `precisions`, since the file is {own.upper()} already"
        yield step.not_run(reason, "precisions")
