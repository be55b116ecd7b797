"""Rewrites a model one round at a time, until nothing stands in the way or no rule applies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from trt_ci.wording import listing
from trt_runner.backends.task import Task
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import activity
from trt_runner.models.profiles import extent_of
from trt_runner.rewriting.records import RewriteCall, Rewritten
from trt_runner.rewriting.worker import obstacles
from trt_runner.rewriting.worker.files import DraftFiles
from trt_runner.rewriting.worker.obstacles import Obstacle
from trt_runner.rewriting.worker.probes import ProbeSweep

if TYPE_CHECKING:
    from trt_runner.rewriting.worker.draft import Draft

MAX_ROUNDS = 50


def rewrite(call: RewriteCall) -> Iterator[Rewritten]:
    """Applies the rewrites that ``call.task.file`` needs, and yields one ``Rewritten``.

    A rule is applied only where the task's backend rejects a node, where a version rule for
    ``task.target.tensorrt`` fails, or where the batch is fixed at 1. The result has a ``file``
    only if that answers as the model does, and nothing is ``left``. It lies in ``call.folder``,
    or is the model's own file if ``applied`` is empty. The model is never changed.
    Raises ``TrtbotError`` if the backend cannot start.
    """
    # The file as it is has to build, whatever precisions it is converted to later.
    task = call.task.but(model=call.task.model.model_copy(update={"precisions": []}))
    with closing(_Rounds(task, call.folder)) as rounds:
        yield rounds.outcome()


class _Rounds:
    def __init__(self, task: Task, folder: Path) -> None:
        self._task, self._files = task, DraftFiles(task.file, folder)
        self._original = self._session = ModelSession(task)
        self._first_sweep = self._sweep = ProbeSweep(self._session)
        self._draft: Draft | None = None

    def close(self) -> None:
        for session in {self._original, self._session}:
            session.close()

    def outcome(self) -> Rewritten:
        if unbindable := obstacles.of_interface(self._task):
            return Rewritten(left=unbindable)
        left = self._rewrite_all()
        draft, messages = self._draft, [obstacle.message for obstacle in left]
        unfit = any(obstacle.kind == obstacles.PROFILE for obstacle in left)
        unfit |= bool(left) and self._sweep.misfits_inside()
        applied = draft.applied() if draft else []
        messages += draft.refusals if draft and left else []
        refused = Rewritten(applied=applied, left=messages, wrong_sizes=unfit)
        if not (basis := list(self._built(left))):
            return refused
        if draft and applied:
            from trt_runner.rewriting.worker.equivalence import compare

            freed = self._sweep.batch_name if draft.frees_batch else None
            verdict = compare(self._first_sweep, self._sweep, self._files.data_folder, freed)
            refused = refused.but(wrong_sizes=verdict.model_fails)
            if verdict.problem:
                return refused.but(left=[verdict.problem, *messages])
            basis.append(verdict.describe())
        file = self._files.finish() if applied else self._task.file
        return refused.but(left=[], file=file, basis=basis, data_files=self._files.data_files)

    def _rewrite_all(self) -> list[Obstacle]:
        """Returns what is left. Each later source of obstacles costs more than the one before."""
        for _round in range(MAX_ROUNDS):
            session = self._session
            if self._draft and self._draft.declare_batch(self._sweep):
                self._save(self._draft)
            elif not (
                self._removes(obstacles.foreseen(session, self._sweep))
                or self._removes(obstacles.named_by_builder(session, self._files))
                or self._removes(left := obstacles.remaining(session))
            ):
                return left
        return obstacles.remaining(self._session)

    def _removes(self, found: list[Obstacle]) -> bool:
        if not found:
            return False
        if self._draft is None:
            from trt_runner.rewriting.worker.draft import Draft

            self._draft = Draft(self._files.open(), self._files.folder)
        with activity("rewriting the model"):
            if changed := self._draft.remove(found, self._sweep):
                self._save(self._draft)
        return changed

    def _save(self, draft: Draft) -> None:
        draft.save(self._files.draft)
        if self._session is not self._original:
            self._session.close()
        session = self._session = ModelSession(self._task.but(file=self._files.draft))
        operators = Counter(node.op_type for node in session.onnx.working.nodes.values())
        session.task = session.task.but(facts=self._task.facts.but(operators=dict(operators)))
        self._sweep = ProbeSweep(session)

    def _built(self, left: list[Obstacle]) -> Iterator[str]:
        """Yields what shows that the model builds, and nothing if it does not."""
        task, profiles = self._task, self._session.profiles
        if left:
            if task.target.tensorrt and all(obstacle.rtx_only for obstacle in left):
                yield from obstacles.built_without(self._session)
            return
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
