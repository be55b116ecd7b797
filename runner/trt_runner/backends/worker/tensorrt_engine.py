"""Runs a plan that this process built. A plan from anywhere else can hold host code."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from trt_runner.backends.worker import cuda, device
from trt_runner.backends.worker.backend import Engine, RunError, Tensors, raise_if_out_of_memory
from trt_runner.backends.worker.raw_tensors import from_bytes, to_bytes

if TYPE_CHECKING:
    from trt_runner.backends.worker.tensorrt import TensorRT


class TensorRTEngine(Engine):
    def __init__(self, backend: TensorRT, plan: Any) -> None:
        from polygraphy.backend.trt import TrtRunner

        cuda.runtime()
        self._backend, self._profile = backend, 0
        self._bound: dict[str, Any] = {}
        with self._explained("loading the engine"):
            self._runtime = backend.trt.Runtime(backend.logger)
            self._engine = self._runtime.deserialize_cuda_engine(plan)
            if self._engine is None:
                raise RunError("The engine does not load.")
            self._runner = TrtRunner(self._context())
            self._runner.activate()
        weakref.finalize(self, _release, self._runner)

    def run(self, feed: Tensors, profile: int = 0) -> Tensors:
        from polygraphy.common import FormattedArray

        with self._explained(device.running(feed)):
            if profile != self._profile:
                self._runner.set_profile(profile)
                self._profile = profile
            # Polygraphy rebinds a shape input only if its address changes, so the last feed lives
            # until this one is made. An engine may also have dropped an input that nothing reads.
            # The parser puts __ before an input that is also an output.
            given = {
                name: feed[name if name in feed else name.removeprefix("__")]
                for name in self._names(self._backend.trt.TensorIOMode.INPUT)
            }
            self._bound = {
                name: FormattedArray(to_bytes(array, self._type(name)), array.shape)
                for name, array in given.items()
            }
            outputs = self._runner.infer(self._bound, check_inputs=False, return_raw_buffers=True)
        return {
            name: from_bytes(output.array, tuple(output.shape), self._type(name))
            for name, output in outputs.items()
        }

    def timer(self, feed: Tensors, profile: int = 0) -> Callable[[], float]:
        """The first run leaves the inputs on the device, so no copy is timed."""
        self.run(feed, profile)
        self._pin_outputs()
        stream, doing = self._runner.stream.ptr, device.running(feed)
        stopwatch = cuda.Stopwatch(stream)

        def enqueue() -> None:
            if not self._runner.context.execute_async_v3(stream):
                raise RunError("The engine does not run.")

        def once() -> float:
            with self._explained(doing):
                return stopwatch.milliseconds(enqueue)

        return once

    def _pin_outputs(self) -> None:
        """Keeps calls of the Python allocator out of a timing, where the shape needs none."""
        context = self._runner.context
        for name, buffer in self._runner.output_allocator.buffers.items():
            known = -1 not in tuple(context.get_tensor_shape(name))
            if known and buffer.ptr and context.set_tensor_address(name, buffer.ptr):
                context.set_output_allocator(name, None)

    def _names(self, mode: Any) -> list[str]:
        engine = self._engine
        names = map(engine.get_tensor_name, range(engine.num_io_tensors))
        return [name for name in names if engine.get_tensor_mode(name) == mode]

    def _type(self, name: str) -> str:
        return str(self._engine.get_tensor_dtype(name).name)

    def _context(self) -> Any:
        if self._backend.is_rtx:
            # Otherwise it runs general kernels while it compiles the real ones in the background.
            self._config = self._engine.create_runtime_config()
            eager = self._backend.trt.DynamicShapesKernelSpecializationStrategy.EAGER
            self._config.dynamic_shapes_kernel_specialization_strategy = eager
            context = self._engine.create_execution_context(self._config)
        else:
            context = self._engine.create_execution_context()
        if context is None:
            raise RunError("The engine gives no execution context.")
        # It would have the build's verbosity, whose detail slows each enqueue.
        context.nvtx_verbosity = self._backend.trt.ProfilingVerbosity.LAYER_NAMES_ONLY
        return context

    @contextmanager
    def _explained(self, doing: str) -> Iterator[None]:
        """TensorRT's calls only say that they failed. The reason is in its log."""
        from polygraphy.exception import PolygraphyException

        device.require_usable()
        self._backend.logger.messages.clear()
        try:
            yield
        except (PolygraphyException, RunError) as error:
            logged = " ".join(self._backend.errors())
            device.examine(logged or str(error), doing)
            raise_if_out_of_memory(str(error), doing)
            raise RunError(logged or str(error)) from error


def _release(runner: Any) -> None:
    from polygraphy.exception import PolygraphyException

    # After a sticky error even freeing fails, and the process is about to end.
    with suppress(PolygraphyException):
        # Deactivating frees the inputs' memory, but not the outputs'.
        for buffer in runner.output_allocator.buffers.values():
            buffer.free()
        runner.deactivate()
