"""The results about tensors that are too large at a profile's max."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from trt_ci.results import Failure, Result
from trt_ci.wording import file_size, listing
from trt_runner.backends.error_texts import is_out_of_memory
from trt_runner.backends.task import Task
from trt_runner.models.graph import Origin
from trt_runner.models.profiles import ShapeProfile, give_real_sizes, label
from trt_runner.suites.step import WORKER_DIED, Step

MAX_CONV_ELEMENTS = 2**31 - 1
"""From "Volume Limits" on the Convolution page of TensorRT's operator reference."""
_BEYOND_MEMORY = Failure(kind="tensor-memory")


@dataclass(frozen=True)
class LargeTensor:
    origin: Origin
    made: bool
    """Whether the node makes it, and does not read it."""
    shape: tuple[int, ...]
    bytes: int
    profile: ShapeProfile

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


def conv_too_large(step: Step, task: Task, tensors: Sequence[LargeTensor]) -> Result:
    """Reports a limit of standard TensorRT, which fails only for a target that names one."""
    first = next((tensor for tensor in tensors if not tensor.profile.guessed), tensors[0])
    origins = list({id(tensor.origin): tensor.origin for tensor in (first, *tensors)}.values())
    others = f" The same holds for {listing(origins[1:], 3)}." if origins[1:] else ""
    return step.result(
        "failed" if task.target.tensorrt and not first.profile.guessed else "warned",
        "static",
        f"{_subject(first)} of {first.elements:,} elements, which is more than the 2^31 that "
        f"NVIDIA documents for a convolution.{others} {_advice(first)}",
        "convolution",
        summary=f"more than 2^31 elements at {first.origin.node.name}",
        failure=Failure(kind="convolution-volume"),
        nodes=[origin.node for origin in origins],
    )


def beyond_memory(step: Step, tensor: LargeTensor, memory: int) -> Result:
    return step.warned(
        "static",
        f"{_subject(tensor)} of {file_size(tensor.bytes)}, and this machine has "
        f"{file_size(memory)} of memory. The checks that run the model cannot hold it, and a GPU "
        f"needs as much unless the tensor is fused away. {_advice(tensor)}",
        "memory",
        summary=f"{file_size(tensor.bytes)} in one tensor at {tensor.origin.node.name}",
        failure=_BEYOND_MEMORY,
        nodes=[tensor.origin.node],
        metrics={"largest_tensor_bytes": tensor.bytes},
    )


def blaming_the_tensor(results: list[Result]) -> list[Result]:
    """Returns one error for a tensor that does not fit, in place of one in each step it stopped."""
    cause = next((r for r in results if r.failure == _BEYOND_MEMORY), None)
    # The kernel kills a worker whose allocation it cannot deny.
    errors = (result for result in results if result.status == "error")
    stopped = [r for r in errors if is_out_of_memory(r.message) or r.failure == WORKER_DIED]
    if not (cause and stopped):
        return results
    message = f"Not run: a tensor of node {cause.nodes[0].name} does not fit in memory."

    def told(result: Result) -> Result:
        if result in stopped:
            return result.but(status="not_run", message=message, summary="not run", failure=None)
        return result.but(status="error") if result is cause else result

    return list(map(told, results))


def _subject(tensor: LargeTensor) -> str:
    profile = tensor.profile
    start = f"At {label(profile.corner('max'))}, node" if profile.dims else "Node"
    verb = "makes" if tensor.made else "reads"
    return f"{start} {tensor.origin} {verb} a {list(tensor.shape)} tensor"


def _advice(tensor: LargeTensor) -> str:
    if guessed := tensor.profile.guessed:
        return give_real_sizes(guessed)
    if tensor.profile.dims:
        return "Work on tiles or chunks of the input, unless `dims` has sizes that you never send."
    return "Work on tiles or chunks of the input, or use fewer channels at this size."
