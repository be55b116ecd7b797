"""Judges nodes by the documentation of the TensorRT that the target deploys to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from trt_ci.results import Result
from trt_runner.backends.error_texts import Cause
from trt_runner.backends.releases import Feature, Mismatch
from trt_runner.execution.session import ModelSession
from trt_runner.suites.coverage import release_messages
from trt_runner.suites.coverage.worker.features import features_of
from trt_runner.suites.step import Step


class DeployedVerdict:
    def __init__(
        self, session: ModelSession, mismatch: Mismatch, rejected: Mapping[str, Cause]
    ) -> None:
        """``rejected`` has the nodes that the running library rejects, by tag."""
        self._session, self._mismatch = session, mismatch
        self._nodes: dict[Feature, list[str]] = defaultdict(list)
        self.overruled: set[str] = set()
        """The rejected nodes for which the documentation speaks instead."""
        working = session.onnx.working
        for tag, node in working.nodes.items():
            for feature in features_of(node, working):
                self._judge(tag, feature, rejected.get(tag))

    def results(self, step: Step) -> Iterator[Result]:
        task, origins = self._session.task, self._session.graph.origins
        release = self._mismatch.deployed
        for feature, tags in self._nodes.items():
            word = {
                "supported": release_messages.documented,
                "missing": release_messages.missing,
                "unknown": release_messages.undocumented,
            }[feature.support(release)]
            yield word(step, task, release, feature, [origins[tag] for tag in tags])

    def _judge(self, tag: str, feature: Feature, cause: Cause | None) -> None:
        support = feature.support(self._mismatch.deployed)
        if cause is None:
            own_plugin = feature.plugin and self._session.task.target.plugins
            if support != "supported" and not own_plugin:
                self._nodes[feature].append(tag)
        elif self._mismatch.lacks_here(feature) or support == "missing":
            self.overruled.add(tag)
            self._nodes[feature].append(tag)
