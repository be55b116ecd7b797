"""Reports where a model is not what its commit really produces, or base's could not be had."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from trt_ci.config.schema import Model
from trt_ci.report import Note
from trt_ci.results import Result
from trt_ci.vocabulary import SuiteName
from trt_runner.check.loader import Loaded
from trt_runner.suites.context import CheckContext
from trt_runner.suites.load import messages
from trt_runner.suites.load.tracked import Mismatch, TwoFiles
from trt_runner.workspace import inputs
from trt_runner.workspace.cache import content_digest, digest_of, file_digest, key_of
from trt_runner.workspace.git.program import Git, is_repository
from trt_runner.workspace.side import Side
from trt_runner.workspace.tree import Tree

_PINS = (
    "requirements*.txt",
    "requirements/*.txt",
    "constraints*.txt",
    "*.lock",
    "environment*.y*ml",
)
_WORKFLOWS = ".github/workflows/*"
_SETUP_FILES = (*_PINS, "pyproject.toml", "setup.py", "setup.cfg", _WORKFLOWS)


@dataclass(frozen=True)
class Production:
    context: CheckContext
    head: dict[str, Loaded]
    base: dict[str, Loaded]
    own: Tree | None
    """The user's working tree, if head is one. The packages at hand were then set up for head."""

    def of_base(self) -> list[Result]:
        """Returns the results about base's exports."""
        side = self.context.base
        return list(self._of_exports(side, self.base, None)) if side else []

    def of_head(self) -> list[Result]:
        """Returns the results about head's exports, and an error for each model that base lost."""
        found = list(self._of_exports(self.context.head, self.head, self.context.base))
        return found + [messages.no_base(n, c) for n, c in self._lost() if not self._is_repair(n)]

    def unsound_comparisons(self, judged: list[Result]) -> list[Result]:
        """Returns an error for each model whose verdict may rest on the other side's files."""
        head, base = self.context.head, self.context.base
        if base is None:
            return []
        excused = {r.model for r in judged if r.status == "failed" and r.change == "unchanged"}
        left_by_base = sorted(base.written.intersection(head.copied).difference(base.copied))
        errors = []
        for name in (name for name, one in self.base.items() if one.content and name in self.head):
            same = self.base[name].content == self.head[name].content
            gates = _gates_against_base(head.models[name], self.context.suites)
            unproven = base.copied_unproven and self._code_differs(name)
            if left_by_base and name in head.exports:
                errors.append(messages.head_may_be_base(name, left_by_base))
            elif base.copied and same and (name in excused or unproven):
                errors.append(messages.base_may_be_head(name, base.copied))
            elif base.copied and gates:
                errors.append(messages.gate_without_base(name, gates, base.copied))
            elif (name in excused and (changed := self._changed_setup(name, _SETUP_FILES))) or (
                gates and (changed := self._changed_setup(name, _PINS))
            ):
                errors.append(messages.base_has_heads_packages(name, changed))
        return errors

    def _changed_setup(self, name: str, patterns: Sequence[str]) -> list[str]:
        """Returns the changed files among these, if base was exported in head's environment."""
        head, base = self.context.head, self.context.base
        if not (base and name in base.exports and self.own):
            return []
        if base.config.python or base.config.prepare:
            patterns = [pattern for pattern in patterns if pattern == _WORKFLOWS]
        files = sorted({*base.tree.files, *head.tree.files})
        chosen = (f for f in files if any(PurePosixPath(f).match(each) for each in patterns))
        return [f for f in chosen if content_digest(base.root, f) != content_digest(head.root, f)]

    def _code_differs(self, name: str) -> bool:
        head, base = self.context.head, self.context.base
        assert base
        old, new = base.exports.get(name), head.exports.get(name)
        if old and new and (old.key != new.key or inputs.differ(old.inputs, new.inputs)):
            return True
        return base.code_digest() != head.code_digest()

    def change_of(self, name: str) -> str:
        """Returns a digest of all that decides how a model differs from base's, if it loaded."""
        portable_key, base = self.head[name].portable_key, self.base.get(name)
        return portable_key and digest_of(portable_key, base.content if base else "")

    def notes(self) -> list[Note]:
        """Returns notes on the models that were not compared, and on ignored files."""
        head, base = self.context.head, self.context.base
        notes = [messages.repaired(n, cause) for n, cause in self._lost() if self._is_repair(n)]
        on_base = [*base.copied, *base.copied_data] if base else []
        if on_base:
            notes.append(messages.copied("base", on_base))
        if on_head := [name for name in head.copied if name not in on_base]:
            notes.append(messages.copied("head", on_head))
        return notes

    def _lost(self) -> Iterator[tuple[str, Result]]:
        """Yields the models that head has and base should have, with base's failure."""
        for name, loaded in self.base.items():
            if loaded.failure and name in self.head and self.head[name].facts:
                yield name, loaded.failure

    def _is_repair(self, name: str) -> bool:
        """Whether base's failure is its commit's own, and not this run's bad luck."""
        head, base, cause = self.context.head, self.context.base, self.base[name].failure
        assert base and cause
        if base.missing_parts or cause.status == "error":
            return False
        if (problem := base.problems.get(name)) is None:
            return not (cause.failure and cause.failure.kind == "LFS-pointer")
        if problem.finished.cut_short:
            return False
        if problem.stage == "prepare":
            # A store that does not answer looks just like a wrong name of a checkpoint.
            return problem.command != head.config.prepare
        if problem.stage == "python":
            return problem.key != head.python_key
        # An untracked file, such as downloaded weights, may be no part of the change.
        if self.own and is_repository(self.own.top):
            listed = Git(self.own.top).entries("ls-files", "--others", "--exclude-standard")
            untracked = tuple(f"{name.rstrip('/')}/" for name in listed)
            if any(f"{name}/".startswith(untracked) for name in inputs.missing(problem.inputs)):
                return False
        alike = (export for export in head.exports.values() if export.key == problem.key)
        return all(inputs.differ(problem.inputs, export.inputs) for export in alike)

    def _of_exports(
        self, side: Side, loaded: dict[str, Loaded], base: Side | None
    ) -> Iterator[Result]:
        for name, export in side.exports.items():
            model, before = side.models[name], base.exports.get(name) if base else None
            if not loaded[name].facts:
                continue
            if model.depends_on and not export.declared:
                yield messages.nothing_to_depend_on(name, model)
            if not export.written:
                yield messages.not_written(name, model, as_before=not (before and before.written))
            elif what := self._mismatch(side, name, loaded[name]):
                old = before.tracked if before else None
                edited = old and export.tracked and file_digest(old) != file_digest(export.tracked)
                # An export that never matched, as an unseeded one, proves nothing by this.
                matched = base and old and not self._mismatch(base, name, self.base[name])
                yield messages.tracked_differs(name, model, what, edited=bool(edited and matched))

    def _mismatch(self, side: Side, name: str, loaded: Loaded) -> str:
        """Returns how the committed model differs from the exported one, or "" if it does not."""
        if not ((committed := side.exports[name].tracked) and loaded.file):
            return ""
        pool, cache = self.context.pool, self.context.cache
        key = key_of("tracked", loaded.content, content_digest(committed.parent, "."))
        if (found := cache.get(key, Mismatch)) is None:
            own = side.worker_env(pool.isolation, "reference")
            env = replace(own, readable=(side.root, committed.parent))
            files = TwoFiles(committed=committed, exported=loaded.file)
            found = pool.ask(env, "trt_runner.suites.load.worker:compare", files, Mismatch)
            if side.trusted:
                cache.put(key, found)
        return found.what


def _gates_against_base(model: Model, suites: Sequence[SuiteName]) -> list[str]:
    """Returns the keys of the config with which these suites compare a model with base's."""
    limits = model.budget.limits.values() if model.budget else ()
    gates = {
        "drift": "drift" in suites and model.drift and model.drift.is_set,
        "budget": "cost" in suites and any(limit.relative for limit in limits),
        "dataset.max_drop": "accuracy" in suites and model.dataset,
    }
    return [key for key, holds in gates.items() if holds]
