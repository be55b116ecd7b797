"""Does the model work at every size that its profiles allow?"""

from collections.abc import Iterator

from trt_ci.results import ConfigChange, Result
from trt_ci.wording import listing
from trt_runner.space import as_config, spaces, unused_keys
from trt_runner.suites.base import Step, Suite, Task


class Shapes(Suite):
    def steps(self, task: Task) -> Iterator[Step | Result]:
        step = Step(model=task.name, suite="shapes", precision=task.facts.precision)
        yield from _config_gaps(task, step)
        if task.kind.on_gpu:
            yield step.but(name="profile", function="trt_runner.steps.profile:check", lane="engine")
        lane = "engine" if task.executes else "reference"
        yield step.but(function="trt_runner.steps.probes:check", lane=lane)
        if not task.executes:
            yield step.wants_gpu("engine shapes", "engine")

    def tidy(self, results: list[Result]) -> list[Result]:
        """The builder and a probe often see one fault, and the probe knows more about it."""
        faults = [result for result in results if result.suite == "shapes" and result.fault]
        builder = next((fault for fault in faults if fault.id.endswith("/profile")), None)
        if builder is None:
            return results
        named = {node.name for node in builder.nodes}
        for probe in faults:
            same_node = not named or named & {node.name for node in probe.nodes}
            as_grave = probe.status == "failed" or builder.status == "warned"
            if probe.shape and same_node and as_grave:
                return [result for result in results if result is not builder]
        return results


def _config_gaps(task: Task, step: Step) -> Iterator[Result]:
    if unused := unused_keys(task.facts, task.model):
        has = "; ".join(f"{spec.name} {spec.describe()}" for spec in task.facts.inputs)
        yield step.result(
            "warned",
            "static",
            f"The config sets {listing(unused)}, which {task.model.path} does not have. Its inputs "
            f"are: {has}. Correct or remove the entry.",
            "unused-config",
            summary=f"nothing matches {listing(unused, 2)}",
            fault="unused-config",
            extent=len(unused),
        )
    space = next((space for space in spaces(task.facts, task.model) if space.guessed), None)
    if space and task.configured:
        guesses = [
            f"{name} ({space.dims[name].min}–{space.dims[name].max})" for name in space.guessed
        ]
        change = ConfigChange(
            title=f"Add sizes for {listing(space.guessed)}",
            cost="These are trtbot's guesses. Put in the sizes that you deploy with.",
            values=as_config(task.name, space, {name: space.dims[name] for name in space.guessed}),
        )
        yield step.result(
            "warned",
            "static",
            f"The config gives no sizes for {listing(guesses)}, so trtbot guessed those ranges. "
            "TensorRT needs them for its profile: add them under `dims`, or for a shape input "
            "under `inputs`.",
            "guessed",
            summary=f"guessed {listing(space.guessed, 3)}",
            fault="guessed",
            extent=len(guesses),
            remedies=[change],
        )
