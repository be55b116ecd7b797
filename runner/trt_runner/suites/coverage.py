"""Does the backend accept every node?"""

from collections.abc import Iterator

from trt_runner.suites.base import Step, Suite, Task


class Coverage(Suite):
    def steps(self, task: Task) -> Iterator[Step]:
        yield Step(
            model=task.name,
            suite="coverage",
            precision=task.facts.precision,
            function="trt_runner.steps.coverage:check",
            lane="engine",
        )
