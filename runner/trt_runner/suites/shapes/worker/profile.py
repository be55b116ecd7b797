"""Does the builder accept the model's profiles, and bind each output in the model's shape?"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from trt_ci.results import Result
from trt_runner.backends.worker.backend import OutOfMemoryError
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.facts import TensorSpec
from trt_runner.models.graph import Shape
from trt_runner.models.profiles import label
from trt_runner.suites.shapes import messages
from trt_runner.suites.step import Step

_CPU_RUNS = 2


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    build, task = session.builder.shared.build, session.task
    if not any(profile.dims for profile in session.profiles):
        return
    if any(rejection.stage != "profile" for rejection in build.rejections):
        raise NotRunError("the model does not build")
    errors = [*(rejection.text for rejection in build.rejections), *build.inconsistencies]
    if not errors:
        yield messages.profile_builds(step, task.kind, session.profiles)
        return
    named = dict.fromkeys(re.findall(r"\bk(MIN|OPT|MAX)\b", " ".join(errors)))
    origin = session.graph.origin(session.graph.blamed(errors[0]))
    corners = [corner.lower() for corner in named]
    error = session.graph.untagged(errors[0])
    yield messages.profile_fails(
        step, task, corners, origin, error, rejected=bool(build.rejections)
    )


def check_bound(session: ModelSession, step: Step) -> Iterator[Result]:
    """Checks the outputs' bound shapes. Where the model declares another, the CPU decides."""
    task, bindings = session.task, session.builder.shared.build.bindings
    bound = bindings.outputs if bindings else {}
    doubtful = [
        spec
        for spec in task.facts.outputs
        if spec.name in bound and not _admits(bound[spec.name], spec.true_dims)
    ]
    runs = _cpu_shapes(session) if doubtful else []
    for spec in doubtful:
        shape = bound[spec.name]
        for sizes, shapes in runs:
            if not _admits(shape, shapes[spec.name]):
                loop = session.graph.origin(session.onnx.stacking_loop(spec.name))
                yield messages.shape_differs_from_cpu(
                    step, task.kind, spec.name, shape, shapes[spec.name], sizes, loop
                )
                break
        if not runs and _contradicts(shape, spec):
            yield messages.shape_differs_from_declared(step, task.kind, spec, shape)


def _admits(bound: Shape, dims: Sequence[int | str | None]) -> bool:
    return len(bound) == len(dims) and all(b in (-1, d) for b, d in zip(bound, dims, strict=True))


def _contradicts(bound: Shape, spec: TensorSpec) -> bool:
    if spec.dims is None:
        return False
    fixed = [d if isinstance(d, int) else b for b, d in zip(bound, spec.dims, strict=False)]
    return len(bound) != len(spec.dims) or not _admits(bound, fixed)


def _cpu_shapes(session: ModelSession) -> list[tuple[str, dict[str, Shape]]]:
    """Returns the inputs' sizes and the outputs' shapes in a few runs, if the CPU can run it."""
    try:
        return [
            (label(batch.sizes) if batch.sizes else "", {n: v.shape for n, v in outputs.items()})
            for batch, outputs in islice(session.inputs.trials(), _CPU_RUNS)
        ]
    except (NotRunError, OutOfMemoryError):
        return []
