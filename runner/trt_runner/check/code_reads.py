"""Caches the results of a step that runs the repository's code by what that code read."""

from dataclasses import dataclass

from trt_ci.results import Record
from trt_runner.isolation.workers.process import Worker, WorkerError
from trt_runner.suites.step import CodeUses, SideFolder
from trt_runner.workspace import inputs
from trt_runner.workspace.cache import Cache, key_of
from trt_runner.workspace.tree import Tree

_FUNCTION = "trt_runner.suites.worker:code_uses"


class _LastRead(Record):
    ids: list[str] | None
    """None where the code could not be observed."""


@dataclass(frozen=True)
class CodeReads:
    step_key: str
    """A digest of all else that decides the step's results."""
    tree: Tree
    cache: Cache

    def likely_key(self) -> str | None:
        """Returns the key of the results, if the code would read what it read last time."""
        last = self.cache.get(key_of("reads", self.step_key), _LastRead)
        return self._key(last) if last else None

    def observed_key(self, worker: Worker) -> str | None:
        """Returns the key for the results that this worker has just given."""
        try:
            folder = SideFolder(path=self.tree.top)
            [seen] = worker.call(_FUNCTION, folder, CodeUses)
        except WorkerError:
            return None
        read = _LastRead(
            ids=sorted(set(map(inputs.input_id, seen.uses))) if seen.complete else None
        )
        self.cache.put(key_of("reads", self.step_key), read)
        return self._key(read)

    def _key(self, read: _LastRead) -> str:
        ids = inputs.whole_tree(self.tree) if read.ids is None else read.ids
        return key_of(self.step_key, inputs.states(self.tree, ids))
