"""Finds what keeps a model from building, by the cheapest means first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from trt_ci.results import Node, Result
from trt_ci.wording import listing
from trt_runner.backends.task import Task
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError, activity
from trt_runner.rewriting.worker.files import DraftFiles
from trt_runner.rewriting.worker.probes import ProbeSweep
from trt_runner.suites.coverage.worker import build as coverage
from trt_runner.suites.coverage.worker.deployed import DeployedVerdict
from trt_runner.suites.shapes.worker import profile
from trt_runner.suites.step import Step

REJECTED = "rejected"
"""The library on this machine rejects a node."""
FIXED_BATCH = "fixed-batch"
"""The model works only at batch 1."""
PROFILE = "profile"
"""The model builds at only some sizes of the profile, or at none."""
_STEP = Step(suite="coverage")


@dataclass(frozen=True)
class Obstacle:
    kind: str
    """One of the above, or the id of a version rule."""
    nodes: Sequence[Node] = ()
    message: str = ""
    rtx_only: bool = False
    """Standard TensorRT takes these nodes."""


def of_interface(task: Task) -> list[str]:
    """Returns a message for each input or output of a type that TensorRT cannot bind."""
    advice = ' Convert the model again with `options={"zipmap": False}`.'
    return [
        f"{spec.name} is a {spec.dtype}, which TensorRT cannot take or return, and a rewrite keeps "
        f"the interface.{advice * (spec.dtype == 'sequence' and 'ZipMap' in task.facts.operators)}"
        for spec in (*task.facts.inputs, *task.facts.outputs)
        if spec.dtype in ("string", "sequence", "map", "optional")
    ]


def foreseen(session: ModelSession, sweep: ProbeSweep) -> list[Obstacle]:
    """Returns what the version rules and the shapes show, with no build."""
    fixed = [Obstacle(FIXED_BATCH)] if sweep.needs_batch_of_one() else []
    return [*_by_version(session), *fixed]


def named_by_builder(session: ModelSession, files: DraftFiles) -> list[Obstacle]:
    """Builds the model, and returns the nodes that the errors name."""
    rejections, graph = session.builder.original.rejections, session.graph
    if any(each.stage == "parse" and not each.node for each in rejections):
        with activity("parsing the model"):
            rejections = session.builder.backend.parse(named := files.with_names(session.task.file))
        named.unlink()
    names = {rejection.node.removeprefix("node_of_") for rejection in rejections}
    names |= {rejection.node for rejection in rejections}
    nodes = [origin.node for origin in graph.origins.values() if origin.node.name in names]
    tags = (graph.blamed(each.text) for each in rejections if each.stage == "build")
    nodes += [graph.origins[tag].node for tag in tags if tag]
    if not nodes and any(each.stage == "build" for each in rejections):
        nodes = _ifs(session)
    return [Obstacle(REJECTED, nodes)] if nodes else []


def remaining(session: ModelSession) -> list[Obstacle]:
    """Returns all that a check would report, which takes a search if the model does not build."""
    build, found = session.builder.original, list(_by_version(session))
    if any(rejection.stage != "profile" for rejection in build.rejections):
        target = session.task.target.model_copy(update={"tensorrt": None})
        here = ModelSession(session.task.but(target=target))
        here.close()
        here.graph, here.builder = session.graph, session.builder
        results = [r for r in _results(coverage.check(here, _STEP)) if r.evidence != "static"]
        failed = [
            Obstacle(
                REJECTED,
                result.nodes or _ifs(session),
                _worded(result, session.task),
                result.rtx_only,
            )
            for result in results
            if result.status == "failed"
        ]
        reason = " ".join(result.message for result in results if result.status != "passed")
        reason = reason or session.cause(build.rejections[0].text)
        return found + (failed or [Obstacle(REJECTED, (), f"It does not build. {reason}")])
    if build.rejections or build.inconsistencies:
        messages = [result.message for result in _results(profile.check(session, _STEP))]
        errors = [*(rejection.text for rejection in build.rejections), *build.inconsistencies]
        nodes = [
            session.graph.origins[tag].node for tag in map(session.graph.blamed, errors) if tag
        ]
        found.append(Obstacle(PROFILE, nodes, " ".join(messages) or session.cause(errors[0])))
    return found


def built_without(session: ModelSession) -> list[str]:
    """Returns a check's evidence for a standard TensorRT that takes the nodes which RTX lacks.

    That is nothing, unless its rules allow those nodes and RTX builds all the others.
    """
    results = _results(coverage.check(session, _STEP))
    statuses = {result.status for result in results}
    if "failed" in statuses or not any(
        r.status == "passed" and r.evidence != "static" for r in results
    ):
        return []
    return [*(result.message for result in results), "No engine was executed."]


def _ifs(session: ModelSession) -> list[Node]:
    """The builder fails on some pairs of branches with an error that names no node."""
    return [each.node for each in session.graph.origins.values() if each.node.operator == "If"]


def _worded(result: Result, task: Task) -> str:
    if not result.rtx_only:
        return result.message
    nodes = listing([f"{node.name} ({node.operator})" for node in result.nodes], 3)
    advice = (
        "It must build all other nodes, as evidence for the standard TensorRT that may take those."
        if task.target.tensorrt
        else "Standard TensorRT takes that. If you deploy to it, pass `--tensorrt VERSION`."
    )
    return f"{task.kind.title} rejects {nodes}. {advice}"


def _results(results: Iterable[Result]) -> list[Result]:
    try:
        return list(results)
    except NotRunError:
        return []


def _by_version(session: ModelSession) -> Iterator[Obstacle]:
    for result in DeployedVerdict(session).results(_STEP):
        if result.status == "failed" and result.failure:
            yield Obstacle(result.failure.kind, result.nodes, result.message)
