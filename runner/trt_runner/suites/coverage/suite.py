"""Plans the coverage suite, and compares head's fallback with base's."""

from collections.abc import Iterator

from trt_ci.config.schema import Target
from trt_ci.report import Environment
from trt_ci.results import Result
from trt_runner.backends.releases import Release
from trt_runner.backends.task import Task
from trt_runner.suites.context import CheckContext
from trt_runner.suites.coverage import messages, release_messages, volume_messages
from trt_runner.suites.step import Step
from trt_runner.suites.suite import Checked, Suite
from trt_runner.workspace.side import Side


class Coverage(Suite):
    def model_steps(self, task: Task) -> Iterator[Step]:
        step = Step.as_exported(task, "coverage").but(group="engine")
        if task.is_program:
            yield step.but(function="worker.program:check", first=True)
            yield step.but(name="fallback", function="worker.program:check_fallback")
            return
        yield step.but(function="worker.build:check", first=True)
        yield step.but(name="volume", function="worker.volume:check", group="reference")
        if task.environment.backend == "ort-tensorrt":
            yield step.but(name="fallback", function="worker.build:check_fallback")

    def repository_results(self, context: CheckContext) -> tuple[list[Result], list[Result]]:
        def of(side: Side | None) -> list[Result]:
            found = list(other_version(side.target, context.environment)) if side else []
            if side and side.target.weakly_typed and not context.environment.has_precision_flags:
                found.append(release_messages.not_weakly_typed(context.environment))
            return found

        return of(context.head), of(context.base)

    def merge(self, results: list[Result]) -> list[Result]:
        return volume_messages.blaming_the_tensor(results)

    def compare_models(self, head: Checked, base: Checked) -> list[Result]:
        before = next((result for result in base.results if "partitions" in result.metrics), None)
        return [_against(result, before) for result in head.results] if before else head.results


def other_version(target: Target, environment: Environment) -> Iterator[Result]:
    """Warns if the GPU ran another release than the target's. With none, each result says so."""
    if target.tensorrt and environment.gpu and (running := environment.library_version):
        deployed = Release.of(target.tensorrt)
        if Release.of(running) != deployed:
            yield release_messages.another_version(environment, deployed)


def _against(result: Result, before: Result) -> Result:
    """Fails a result with more nodes outside TensorRT than base's, or more crossings."""
    if result.status != "passed" or "partitions" not in result.metrics:
        return result
    now, had = result.metrics, before.metrics
    # A first engine, where all fell back, is no further crossing.
    partitions = max(1, had["partitions"])
    if now["nodes_outside"] <= had["nodes_outside"] and now["partitions"] <= partitions:
        return result
    return messages.more_fallback(result, before)
