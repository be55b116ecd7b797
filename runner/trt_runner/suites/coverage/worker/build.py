"""Parses and builds a model, and lists all that stands in the way."""

from collections.abc import Iterator

from trt_ci.results import Result
from trt_runner.backends.worker.backend import Build
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError, activity
from trt_runner.models.facts import DATA_DEPENDENT
from trt_runner.suites.coverage import messages
from trt_runner.suites.coverage.worker.deployed import DeployedVerdict
from trt_runner.suites.step import Step


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    task, build = session.task, _build_at_any_shape(session)
    if build.rejections:
        from trt_runner.suites.coverage.worker.unsupported import unsupported

        yield from unsupported(session, step, build.rejections)
    else:
        by_release = list(DeployedVerdict(session).results(step))
        if not any(result.status == "failed" for result in by_release):
            precision = session.builder.shared.precision
            yield (
                messages.builds(step, task, build.metrics)
                if precision == task.facts.precision
                else messages.builds_converted(step, task, precision)
            )
        yield from by_release
    if task.kind.on_gpu and task.facts.operators.keys() & DATA_DEPENDENT:
        origins = session.graph.origins.values()
        yield messages.data_dependent(
            step, [o for o in origins if o.node.operator in DATA_DEPENDENT]
        )


def check_fallback(session: ModelSession, step: Step) -> Iterator[Result]:
    """Checks how much of the model ONNX Runtime leaves to TensorRT."""
    if (placement := session.builder.shared.build.placement) is None:
        raise NotRunError("the model does not build")
    yield messages.fallback(step, placement, allowed=session.task.target.allow_fallback)


def _build_at_any_shape(session: ModelSession) -> Build:
    """Returns a build, at one shape if need be. A rejected profile is for the shapes suite."""
    profile, shared = session.profiles[0], session.builder.shared
    build = shared.build
    if not (profile.dims and any(rejection.stage == "profile" for rejection in build.rejections)):
        return build
    errors = set()
    for sizes in (profile.corner("min"), profile.corner("max"), dict.fromkeys(profile.dims, 1)):
        with activity("building the model at one shape"):
            build = session.builder.backend.build(shared.file, [profile.for_builder(sizes)])
        if not build.rejections:
            return build
        errors.add(build.rejections[0])
    # Only an error that is the same at every shape is about the node itself.
    if len(errors) > 1 or build.rejections[0].stage == "profile":
        raise NotRunError("the model parses, but builds at none of the shapes tried; see `shapes`")
    return build
