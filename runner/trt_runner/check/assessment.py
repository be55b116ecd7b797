"""What a check found for one tree."""

from collections import Counter
from dataclasses import dataclass, field

from trt_ci.errors import ConfigError
from trt_ci.results import CONFIG_RESULT_ID, Location, ModelSummary, OperatorCount, Result
from trt_runner.backends.trtexec import trtexec_lines
from trt_runner.check.production import Production
from trt_runner.check.sides import Sides
from trt_runner.suites.context import CheckContext
from trt_runner.suites.suite import Checked


@dataclass(frozen=True)
class Assessment:
    """The judged results, with what they came from as far as the check got."""

    results: list[Result]
    sides: Sides | None = None
    context: CheckContext | None = None
    head: dict[str, Checked] = field(default_factory=dict)
    base: dict[str, Checked] = field(default_factory=dict)
    production: Production | None = None
    error: ConfigError | None = None
    """What is wrong with the config, if that ended the check."""

    @property
    def has_new_model(self) -> bool:
        """Whether head has a model that base does not have, byte for byte."""
        return bool({one.key for one in self.head.values()} - {b.key for b in self.base.values()})


def config_error(error: ConfigError) -> Result:
    """Returns the one result of a tree whose config is invalid."""
    return Result(
        id=CONFIG_RESULT_ID,
        model="",
        suite="load",
        status="error",
        evidence="static",
        message=str(error),
        summary="invalid config",
        location=Location(path=error.path, line=error.line),
    )


def model_summaries(found: Assessment) -> list[ModelSummary]:
    """Returns the report's entry for each of head's models."""
    context, production = found.context, found.production
    assert context and production
    summaries = []
    for name, model in found.head.items():
        task = model.task
        failures = (r for r in model.results if r.suite == "coverage" and r.status == "failed")
        rejected = Counter(node.operator for result in failures for node in result.nodes)
        counts = task.facts.operators.items() if task else ()
        own = task.environment if task and task.environment != context.environment else None
        summaries.append(
            ModelSummary(
                name=name,
                path=context.head.models[name].path,
                changed=name not in found.base or found.base[name].key != model.key,
                content=production.change_of(name),
                operators={
                    op: OperatorCount(nodes=n, unsupported=rejected[op]) for op, n in counts
                },
                environment=own,
                trtexec=trtexec_lines(task) if task else {},
            )
        )
    return summaries
