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
_STEP = Step(suite="coverage")


@dataclass(frozen=True)
class Obstacle:
    kind: str
    """One of the above, or the id of a version rule."""
    nodes: Sequence[Node] = ()
    message: str = ""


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
        # The builder fails on some pairs of branches with an error that names no node.
        ifs = [o.node for o in session.graph.origins.values() if o.node.operator == "If"]
        failed = [
            Obstacle(REJECTED, result.nodes or ifs, _worded(result, session.task))
            for result in results
            if result.status == "failed"
        ]
        reason = " ".join(result.message for result in results if result.status != "passed")
        reason = reason or session.cause(build.rejections[0].text)
        return found + (failed or [Obstacle(REJECTED, (), f"It does not build. {reason}")])
    if build.rejections or build.inconsistencies:
        messages = [result.message for result in _results(profile.check(session, _STEP))]
        errors = [*(rejection.text for rejection in build.rejections), *build.inconsistencies]
        found.append(Obstacle(PROFILE, (), " ".join(messages) or session.cause(errors[0])))
    return found


def _worded(result: Result, task: Task) -> str:
    if not (result.rtx_only and task.target.tensorrt):
        return result.message
    nodes = listing([f"{node.name} ({node.operator})" for node in result.nodes], 3)
    return (
        f"{task.kind.title} rejects {nodes}. Standard TensorRT may take that, but nothing here "
        "could prove that the rewritten model builds."
    )


def _results(results: Iterable[Result]) -> list[Result]:
    try:
        return list(results)
    except NotRunError:
        return []


def _by_version(session: ModelSession) -> Iterator[Obstacle]:
    for result in DeployedVerdict(session).results(_STEP):
        if result.status == "failed" and result.failure:
            yield Obstacle(result.failure.kind, result.nodes, result.message)
