"""Finds the tensors that are too large at a profile's max, before anything allocates them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trt_ci.results import Result
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import activity
from trt_runner.models.onnx.sweep.propagation import at_one_shape
from trt_runner.models.profiles import ShapeProfile
from trt_runner.suites.coverage import volume_messages
from trt_runner.suites.coverage.volume_messages import MAX_CONV_ELEMENTS, LargeTensor
from trt_runner.suites.step import Step

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    with activity("inferring shapes"):
        tensors = [tensor for profile in session.profiles for tensor in _at_max(session, profile)]
    task, memory = session.task, _machine_memory()
    convolved = [
        tensor
        for tensor in tensors
        if tensor.origin.node.operator == "Conv" and tensor.elements > MAX_CONV_ELEMENTS
    ]
    if convolved and "tensorrt" in task.environment.backend:
        yield volume_messages.conv_too_large(step, task, convolved)
    largest = max(tensors, key=lambda tensor: (tensor.bytes, tensor.made), default=None)
    if largest and largest.bytes > memory:
        yield volume_messages.beyond_memory(step, largest, memory)


def _at_max(session: ModelSession, profile: ShapeProfile) -> Iterator[LargeTensor]:
    """Yields each tensor, once for each node that reads or makes it."""
    working, sizes = session.onnx.working, profile.corner("max")
    known = at_one_shape(working, profile.shapes(sizes), profile.values(sizes)).static_shapes
    for tag, node in working.nodes.items():
        for name in (*node.input, *node.output):
            if (shape := known.get(name)) is not None:
                origin, made = working.origins[tag], name in node.output
                yield LargeTensor(origin, made, shape, working.bytes_of(name, shape), profile)


def _machine_memory() -> int:
    """Returns the memory in bytes. A container may have less than its host."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)
