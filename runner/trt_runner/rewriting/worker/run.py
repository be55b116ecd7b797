"""Rewrites a model one round at a time, until nothing stands in the way or no rule applies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from onnx.external_data_helper import uses_external_data

from trt_ci.wording import listing
from trt_runner.backends.task import Task
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import activity
from trt_runner.models.onnx import walk
from trt_runner.models.onnx.weights import place_of, read_model
from trt_runner.models.profiles import extent_of
from trt_runner.rewriting.records import DataMove, RewriteCall, Rewritten
from trt_runner.rewriting.worker import obstacles
from trt_runner.rewriting.worker.obstacles import Obstacle
from trt_runner.rewriting.worker.probes import ProbeSweep

if TYPE_CHECKING:
    from trt_runner.rewriting.worker.draft import Draft

MAX_ROUNDS = 50


def rewrite(call: RewriteCall) -> Iterator[Rewritten]:
    """Applies the rewrites that ``call.task.file`` needs, and yields one ``Rewritten``.

    A rule is applied only where the task's backend rejects a node, where a version rule for
    ``task.target.tensorrt`` fails, or where the batch is fixed at 1. The result has a ``file``
    only if that answers as the model does and, unless ``call.partial``, nothing is ``left``. It
    lies in ``call.folder``, or is the model's own file if ``applied`` is empty. The model is never
    changed. Raises ``TrtbotError`` if the backend cannot start.
    """
    # The file as it is has to build, whatever precisions it is converted to later.
    task = call.task.but(model=call.task.model.model_copy(update={"precisions": []}))
    with closing(_Rounds(task, call.folder)) as rounds:
        yield rounds.outcome(call.partial)


class _Rounds:
    def __init__(self, task: Task, folder: Path) -> None:
        self._task, self._file = task, folder / task.file.name
        self._original = self._session = ModelSession(task)
        self._sweep = ProbeSweep(self._session)
        self._draft: Draft | None = None

    def close(self) -> None:
        for session in {self._original, self._session}:
            session.close()

    def outcome(self, partial: bool) -> Rewritten:
        left = self._rewrite_all()
        draft, messages = self._draft, [obstacle.message for obstacle in left]
        unfit = any(obstacle.kind == obstacles.PROFILE for obstacle in left)
        applied = draft.applied() if draft else []
        messages += draft.refusals if draft and left else []
        refused = Rewritten(applied=applied, left=messages, wrong_sizes=unfit)
        if left and not (partial and applied):
            return refused
        basis = [] if left else list(self._built())
        if draft and applied:
            from trt_runner.rewriting.worker.equivalence import compare

            freed = self._sweep.batch_name if draft.frees_batch else None
            verdict = compare(self._original, self._session, freed)
            if verdict.problem:
                return refused.but(
                    left=[verdict.problem, *messages], wrong_sizes=verdict.model_fails
                )
            basis.append(verdict.describe())
        file = self._session.task.file
        return refused.but(file=file, basis=basis, data_files=_data_files(file))

    def _rewrite_all(self) -> list[Obstacle]:
        """Returns what is left. Each later source of obstacles costs more than the one before."""
        for _round in range(MAX_ROUNDS):
            session = self._session
            if self._draft and self._draft.declare_batch(self._sweep):
                self._save(self._draft)
            elif not (
                self._removes(obstacles.foreseen(session, self._sweep))
                or self._removes(obstacles.named_by_builder(session))
                or self._removes(left := obstacles.remaining(session))
            ):
                return left
        return obstacles.remaining(self._session)

    def _removes(self, found: list[Obstacle]) -> bool:
        if not found:
            return False
        if self._draft is None:
            from trt_runner.rewriting.worker.draft import Draft

            self._draft = Draft(self._task.file)
            # TensorRT's parser reads external data through a link, so no weight is copied.
            for name in _data_files(self._task.file):
                link = self._file.parent / name
                link.parent.mkdir(parents=True, exist_ok=True)
                if not link.is_symlink():
                    link.symlink_to(self._task.file.parent.absolute() / name)
        with activity("rewriting the model"):
            if changed := self._draft.remove(found, self._sweep):
                self._save(self._draft)
        return changed

    def _save(self, draft: Draft) -> None:
        draft.save(self._file)
        if self._session is not self._original:
            self._session.close()
        session = self._session = ModelSession(self._task.but(file=self._file))
        operators = Counter(node.op_type for node in session.onnx.working.nodes.values())
        session.task = session.task.but(facts=self._task.facts.but(operators=dict(operators)))
        self._sweep = ProbeSweep(session)

    def _built(self) -> Iterator[str]:
        task, profiles = self._task, self._session.profiles
        guessed = ", which trtbot guessed" if any(each.guessed for each in profiles) else ""
        extents = listing([extent_of(profile) for profile in profiles])
        yield (
            f"{task.kind.title} {task.environment.version} builds it for {extents}{guessed}. "
            "No engine was executed."
        )
        if task.target.tensorrt:
            yield (
                f"It passes the rules for TensorRT {task.target.tensorrt}, which rest on NVIDIA's "
                "documentation and source."
            )


def _data_files(file: Path) -> list[str]:
    tensors = walk.stored_tensors(read_model(file))
    return sorted({place_of(tensor)[0] for tensor in tensors if uses_external_data(tensor)})


def move_data(call: DataMove) -> Iterator[DataMove]:
    """Writes a model again, with the new name of each external data file."""
    model = read_model(call.source)
    for tensor in walk.stored_tensors(model):
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = call.locations.get(entry.value, entry.value)
    call.file.write_bytes(model.SerializeToString())
    yield call
