"""Compiles a program: which nodes convert, which fall back, and does each engine build?"""

from collections.abc import Iterator

from trt_ci.results import Result
from trt_ci.summary.selection import grouped
from trt_runner.backends.native_text import plain
from trt_runner.backends.worker.torch_tensorrt import NO_ENGINE, qualified
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.suites.coverage import program_messages as messages
from trt_runner.suites.step import Step


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    shared = session.builder.shared
    by_operator = grouped(shared.build.rejections, lambda r: r.origin.operator if r.origin else "")
    for operator, rejections in by_operator.items():
        reason, nodes = plain(rejections[0].text), [r.origin for r in rejections if r.origin]
        if operator:
            yield messages.converter_fails(step, session.task, nodes, reason)
        else:
            yield messages.does_not_compile(
                step, reason, len(rejections), all_fall_back=reason == NO_ENGINE
            )
    if not by_operator:
        yield messages.builds(step, session.task, shared.build, shared.precision)


def check_fallback(session: ModelSession, step: Step) -> Iterator[Result]:
    if (placement := session.builder.shared.build.placement) is None:
        raise NotRunError("the program does not compile")
    target = session.task.target
    excluded = tuple(f"{qualified(operator)}." for operator in target.exclude_ops)
    built = not session.builder.shared.build.rejections
    yield messages.fallback(step, placement, allowed=target.allow_fallback, built=built)
    for operator, nodes in grouped(placement.outside, lambda node: node.operator).items():
        if not f"{operator}.".startswith(excluded):
            yield messages.falls_back(step, nodes, elsewhere=operator in placement.converted)
