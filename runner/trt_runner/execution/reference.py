"""A model on the CPU: the reference for its engines, or the estimate of a lower precision."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from trt_runner.backends.native_text import plain
from trt_runner.backends.worker.backend import Engine, RunError, Tensors
from trt_runner.backends.worker.ort import cpu_session
from trt_runner.backends.worker.torch_tensorrt import OnPyTorch
from trt_runner.execution.batch import Batch
from trt_runner.execution.recent_outputs import RecentOutputs
from trt_runner.execution.runnable import OnEngines, Runnable
from trt_runner.execution.splitting import Split, Splitter
from trt_runner.isolation.workers.channel import NotRunError, activity
from trt_runner.models.facts import ModelFacts
from trt_runner.models.graph import Choice, Graph, Network, peak_of, size_of
from trt_runner.models.pt2.recipe import SUFFIX as RECIPE


class OnCpu(OnEngines):
    def __init__(
        self, title: str, network: Network, graph: Graph, splitter: Splitter | None = None
    ) -> None:
        super().__init__()
        self.splitter = splitter
        self.title, self.network, self._graph = title, network, graph
        self.recent = RecentOutputs()
        self._last_measured: list[tuple[Batch, Tensors]] = []

    def run(self, batch: Batch, shown: Sequence[str] = (), *, again: bool = False) -> Tensors:
        """Runs a batch, or recalls its outputs: several steps start from the same inputs.

        ``again`` runs the batch anew, and whole.
        """
        if shown or again:
            return super().run(batch, shown)
        return self.recent.of(batch.feed, lambda: self._run_new(batch))

    def split_of(self, batch: Batch) -> Split | None:
        """Returns how a batch is run one sample at a time, if it is."""
        return self.splitter.split_of(batch.feed) if self.splitter else None

    def _run_new(self, batch: Batch) -> Tensors:
        if not (split := self.split_of(batch)):
            return super().run(batch)
        feeds = (split.sample(batch.feed, index) for index in range(split.samples))
        with suppress(RunError):
            return split.joined([self.run(replace(batch, feed=feed)) for feed in feeds])
        # An error is to name the shapes of the whole batch. If there is none, the proof was wrong.
        outputs, self.splitter = super().run(batch), None
        return outputs

    def release(self) -> None:
        self._engines.clear()

    def following(self, choices: Sequence[Choice]) -> Runnable:
        return OnCpu(self.title, self.network.following(choices), self._graph)

    def peaks(self, batches: Iterable[Batch], names: Sequence[str]) -> dict[str, float]:
        """Returns each tensor's largest magnitude over the batches, or NaN if it held one."""
        peaks = dict.fromkeys(names, 0.0)
        for of_batch in self.peaks_by_batch(batches, names):
            for name, seen in of_batch.items():
                peaks[name] = seen if seen != seen or seen > peaks[name] else peaks[name]
        return peaks

    def peaks_by_batch(
        self, batches: Iterable[Batch], names: Sequence[str]
    ) -> Iterator[dict[str, float]]:
        for outputs in self._measured(batches, names):
            yield {name: float(outputs[peak_of(name)]) for name in names}

    def tensor_sizes(self, batch: Batch, names: Sequence[str]) -> dict[str, int]:
        outputs = next((found for seen, found in self._last_measured if seen is batch), {})
        if not all(size_of(name) in outputs for name in names):
            [outputs] = self._measured([batch], names)
        return {name: int(outputs[size_of(name)]) for name in names}

    def _measured(self, batches: Iterable[Batch], names: Sequence[str]) -> Iterator[Tensors]:
        session, self._last_measured = self._open((), names), []
        for batch in batches:
            with activity(f"measuring {self.title}"):
                outputs = session.run(batch.feed)
            # Only the figures are kept: the model's own outputs may be large.
            figures = {key: outputs[key].copy() for n in names for key in (peak_of(n), size_of(n))}
            self._last_measured = self._last_measured or [(batch, figures)]
            yield figures

    def _open(self, shown: Sequence[str], peaks: Sequence[str] = ()) -> Engine:
        # A wrong declaration is for the probes to find, not for the session to reject.
        path = self.network.save(shown, peaks, for_cpu=True)
        try:
            with activity(f"loading {self.title}"):
                return OnPyTorch(path) if path.suffix == RECIPE else cpu_session(path)
        except RunError as error:
            reason = plain(self._graph.untagged(str(error)))
            raise NotRunError(
                f"ONNX Runtime cannot run this model on the CPU ({reason})"
            ) from error


def unrounded(network: Network, facts: ModelFacts) -> Network:
    """Returns a form of a model with the file's FP16 and BF16 nodes computed in FP32."""
    for half in facts.halves(facts.precision):
        network = network.in_fp32(half, rounding=False)
    return network
