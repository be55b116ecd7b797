"""The results about the release of standard TensorRT that a target deploys to."""

from collections.abc import Sequence

from trt_ci.report import Environment
from trt_ci.results import Failure, Result
from trt_ci.wording import count
from trt_runner.backends.kinds import KINDS
from trt_runner.backends.releases import Release
from trt_runner.backends.task import Task
from trt_runner.models.graph import Origin
from trt_runner.suites.coverage.messages import place_of, which_nodes
from trt_runner.suites.coverage.versions.rule import Rule, Verdict
from trt_runner.suites.step import Step

_CITED = "According to NVIDIA's documentation and source"


def finding(
    step: Step,
    task: Task,
    release: Release,
    rule: Rule,
    verdict: Verdict | None,
    origins: Sequence[Origin],
) -> Result:
    """Words what a version rule says of some nodes, or with none, of a listed precision."""
    library = f"{'TensorRT' if task.target.tensorrt else task.kind.title} {release}"
    users = which_nodes(task, origins) if origins else "the model's `precisions`"
    subject, place = f"{rule.title}, used by {users}", place_of(origins) if origins else ""
    first = rule.first_without(release) if rule.rtx != "same" else None
    match verdict:
        case "rejected":
            summary = f"{library} lacks {rule.title}{place}"
            message = f"{_CITED}, {library} does not support {subject}. {_history(rule, first)}"
        case "wrong":
            summary = f"{library} silently miscomputes {rule.title}{place}"
            message = (
                f"{_CITED}, {library} gives no error but a wrong result for {subject}: it "
                f"{rule.does}.{f' TensorRT {first} is right.' if first else ''}"
            )
        case "warning":
            summary = f"{library} has a limit on {rule.title}{place}"
            message = f"{_CITED}, {library} has a limit on {subject}: it {rule.does}."
        case "unsure":
            summary = f"{rule.title} is not confirmed for {library}"
            message = (
                f"NVIDIA's documentation and source, as far as trtbot knows them, do not settle "
                f"whether {library} supports {subject}. {_last_known(rule, release)}To be sure, "
                f"add a GPU target that has {library}."
            )
        case None:
            return _documented(step, task, release, rule, origins)
    return step.result(
        "failed" if verdict in ("rejected", "wrong") else "warned",
        "static",
        f"{message} {rule.instead} Source: {rule.source}.",
        rule.id,
        summary=summary,
        failure=Failure(kind=rule.id),
        nodes=[origin.node for origin in origins],
    )


def _history(rule: Rule, first: Release | None) -> str:
    if first:
        return f"The first version that supports it is {first}."
    return f"TensorRT {rule.removed} removed it." if rule.removed else "No version is known to."


def _last_known(rule: Rule, release: Release) -> str:
    last = max((known for known in rule.releases if known <= release), default=None)
    return f"TensorRT {last} {rule.does or 'does not'}. " if last else ""


def _documented(
    step: Step, task: Task, release: Release, rule: Rule, origins: Sequence[Origin]
) -> Result:
    message = (
        f"{_CITED}, TensorRT {release} supports {rule.title}, used by "
        f"{which_nodes(task, origins)}. {task.kind.title} {task.environment.version} cannot build "
        "it here, so it was checked only against that version's known limits."
    )
    if rule.deprecated and rule.deprecated <= release:
        message += f" It is deprecated from {rule.deprecated}."
    return step.passed(
        "static",
        message,
        rule.id,
        summary=f"{rule.title} is documented for TensorRT {release}",
        nodes=[origin.node for origin in origins],
    )


def rest_builds(step: Step, task: Task, built: int, left_out: int) -> Result:
    total = built + left_out
    return step.passed(
        task.kind.built,
        f"{task.kind.title} builds {built}/{total} nodes at one shape, with placeholder tensors "
        f"for the {count(left_out, 'node')} that it cannot build here.",
        summary=f"{built}/{total} nodes built",
    )


def rest_unchecked(step: Step, task: Task) -> Result:
    return step.warned(
        "static",
        f"{task.kind.title} could not build the rest of the model with placeholder tensors for "
        "the nodes that it lacks, so unsupported nodes may remain. Declare the shapes of those "
        "nodes' outputs in the model's value_info, or add a GPU target.",
        "rest",
        summary="the rest was not built",
        failure=Failure(kind="rest-not-built"),
    )


def not_weakly_typed(environment: Environment) -> Result:
    step = Step(suite="coverage", name="weakly-typed")
    if not environment.gpu:
        return step.needs_gpu("the weakly typed build")
    return step.warned(
        "static",
        f"The target has `weakly_typed`, but {KINDS[environment.backend].title} "
        f"{environment.version} ran, and trtbot sets precision flags only on the backend tensorrt "
        "at 10.x. It checked its own conversion of each model, whose accuracy and latency may "
        "differ from those of `trtexec --fp16`. Use `runs_on` to choose a runner with TensorRT 10.",
        summary="not built with the precision flags",
        failure=Failure(kind="not-weakly-typed"),
    )


def another_version(environment: Environment, release: Release) -> Result:
    title = KINDS[environment.backend].title
    library = title if environment.backend.startswith("tensorrt") else "TensorRT"
    return Step(suite="coverage", name="version").result(
        "warned",
        "static",
        f"The target deploys to TensorRT {release}, but this runner's {environment.gpu} ran "
        f"{library} {environment.library_version}. Its engines, accuracy and latency may differ "
        f"from those of {release}. Use `runs_on` to choose a runner that has {release}.",
        summary=f"ran on {library} {environment.library_version}, not {release}",
        failure=Failure(kind="another-version"),
    )
