"""Anything that maps inputs to outputs: a reference, an estimate or an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from trt_runner.backends.error_texts import is_out_of_memory
from trt_runner.backends.worker.backend import Engine, OutOfMemoryError, RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.isolation.workers.channel import NotRunError, activity
from trt_runner.models.graph import Choice


class Runnable(ABC):
    title: str

    @abstractmethod
    def run(self, batch: Batch, shown: Sequence[str] = ()) -> Tensors:
        """Returns the outputs, and shown tensors under ``shown_as``. Raises ``RunError``."""

    def following(self, choices: Sequence[Choice]) -> "Runnable":
        """Returns it with these choices made by its caller. Raises ``NotRunError``."""
        raise NotRunError(f"{self.title} makes its own choices")

    def tensor_sizes(self, batch: Batch, names: Sequence[str]) -> dict[str, int]:
        """Counts each inner tensor's values, as far as it can tell. Raises ``RunError``."""
        return {}

    def release(self) -> None:  # noqa: B027 - most have none
        """Frees the engines that are cheap to open again, or that showed inner tensors."""


class OnEngines(Runnable):
    """Opens an engine for each set of inner tensors that it is to show."""

    def __init__(self) -> None:
        self._engines: dict[tuple[str, ...], Engine] = {}

    @abstractmethod
    def _open(self, shown: Sequence[str]) -> Engine:
        """Opens an engine that shows these tensors. Raises ``NotRunError`` if it cannot."""

    def release(self) -> None:
        self._engines = {key: engine for key, engine in self._engines.items() if not key}

    def engine(self, shown: Sequence[str] = ()) -> Engine:
        key = tuple(shown)
        if key not in self._engines:
            # Engines are large: beside the plain one, only the latest is kept.
            self._engines = {k: engine for k, engine in self._engines.items() if not k}
            self._engines[key] = self._open(shown)
        return self._engines[key]

    def run(self, batch: Batch, shown: Sequence[str] = ()) -> Tensors:
        engine = self.engine(shown)
        with activity(f"running {self.title}"):
            try:
                return engine.run(batch.feed, batch.profile_index)
            except RunError as error:
                if is_out_of_memory(str(error)):
                    sizes = ", ".join(f"{name}={size}" for name, size in batch.sizes.items())
                    advice = f" at {sizes}. Lower the largest sizes in `dims`" if sizes else ""
                    raise OutOfMemoryError(f"Ran out of memory{advice}.") from error
                raise
