"""Plans the coverage suite, and compares head's fallback with base's."""

from collections.abc import Iterator

from trt_ci.config.schema import Target
from trt_ci.report import Environment
from trt_ci.results import Result
from trt_runner.backends.error_texts import is_out_of_memory
from trt_runner.backends.releases import Release
from trt_runner.backends.task import Task
from trt_runner.suites.context import CheckContext
from trt_runner.suites.coverage import messages, release_messages, volume_messages
from trt_runner.suites.step import WORKER_DIED, Step
from trt_runner.suites.suite import Checked, Suite
from trt_runner.workspace.side import Side

_WORKER = f"{__package__}.worker"


class Coverage(Suite):
    def model_steps(self, task: Task) -> Iterator[Step]:
        step = Step(
            model=task.name,
            suite="coverage",
            precision=task.facts.precision,
            own_precision=True,
            group="engine",
        )
        if task.is_program:
            yield step.but(function=f"{_WORKER}.program:check", first=True)
            yield step.but(name="fallback", function=f"{_WORKER}.program:check_fallback")
            return
        yield step.but(function=f"{_WORKER}.build:check", first=True)
        yield step.but(name="volume", function=f"{_WORKER}.volume:check", group="reference")
        if task.environment.backend == "ort-tensorrt":
            yield step.but(name="fallback", function=f"{_WORKER}.build:check_fallback")

    def repository_results(self, context: CheckContext) -> tuple[list[Result], list[Result]]:
        def of(side: Side | None) -> list[Result]:
            found = list(other_version(side.target, context.environment)) if side else []
            if side and side.target.weakly_typed and not context.environment.has_precision_flags:
                found.append(release_messages.not_weakly_typed(context.environment))
            return found

        return of(context.head), of(context.base)

    def merge(self, results: list[Result]) -> list[Result]:
        """One tensor that does not fit stops every step, and only one result knows which."""
        cause = next((r for r in results if r.failure == volume_messages.BEYOND_MEMORY), None)
        stopped = [r for r in results if r.status == "error" and _lacked_memory(r)]
        if not (cause and stopped):
            return results
        return [
            volume_messages.stopped_the_check(result)
            if result is cause
            else volume_messages.did_not_fit(result, cause)
            if result in stopped
            else result
            for result in results
        ]

    def compare_models(self, head: Checked, base: Checked) -> list[Result]:
        before = next((result for result in base.results if "partitions" in result.metrics), None)
        return [_against(result, before) for result in head.results] if before else head.results


def other_version(target: Target, environment: Environment) -> Iterator[Result]:
    """With no GPU, each result says for itself that it comes from RTX or from documentation."""
    if target.tensorrt and environment.gpu and (running := environment.library_version):
        deployed = Release.of(target.tensorrt)
        if Release.of(running) != deployed:
            yield release_messages.another_version(environment, deployed)


def _lacked_memory(result: Result) -> bool:
    """The kernel kills a worker whose allocation it cannot deny."""
    return is_out_of_memory(result.message) or result.failure == WORKER_DIED


def _against(result: Result, before: Result) -> Result:
    """More nodes outside TensorRT, or more crossings between the two, is a regression."""
    if result.status != "passed" or "partitions" not in result.metrics:
        return result
    now, had = result.metrics, before.metrics
    # A first engine, where all fell back, is no further crossing.
    partitions = max(1, had["partitions"])
    if now["nodes_outside"] <= had["nodes_outside"] and now["partitions"] <= partitions:
        return result
    return messages.more_fallback(result, before)
