"""A check of the files on this machine, as the command line asks for it."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from trt_ci.acceptance import accept_all
from trt_ci.config.file import CONFIG_PATHS
from trt_ci.diffs import apply_suggestions
from trt_ci.errors import TrtbotError, UsageError
from trt_ci.protocol.messages import Selection
from trt_ci.report import Note, Report, Rewrite
from trt_ci.results import Suggestion
from trt_ci.vocabulary import BackendName, SuiteName
from trt_runner.check.projects import former_project, has_config, require_all_checked
from trt_runner.check.request import CheckRequest
from trt_runner.check.run import run_check
from trt_runner.isolation.paths import locate
from trt_runner.isolation.sandbox import Isolation
from trt_runner.workspace.cache import default_cache_dir, prune_large_entries
from trt_runner.workspace.git.history import config_at
from trt_runner.workspace.git.local import (
    checkout_base,
    checkout_commit,
    merge_working_tree,
    root_of,
    tip_and_merge_base,
    working_tree,
)
from trt_runner.workspace.git.merging import with_conflict
from trt_runner.workspace.git.program import Git
from trt_runner.workspace.tree import Tree
from trt_runner.workspace.watch import stamp

MAX_FIX_ROUNDS = 4
_REWRITES = "rewrites"

Change = Callable[[bytes], bytes]
"""Returns a file's new content, given its present one."""


@dataclass
class LocalCheck:
    path: Path
    base: str | None
    scratch: Path
    progress: Callable[[str], None]
    merge: bool = False
    backend: BackendName | None = None
    target: str | None = None
    suites: Sequence[SuiteName] = ()
    models: Sequence[str] = ()
    no_cache: bool = False
    accept: bool = False
    save: Path | None = None
    judged: Callable[[Report], None] = lambda report: None
    """Gets the verdict before fixes are searched for."""
    waits: bool = False
    log: list[str] = field(default_factory=list)

    def run(self) -> Report:
        """Returns the report of one check, and prunes the cache."""
        try:
            return self._finished(self._check())
        finally:
            prune_large_entries(default_cache_dir())

    def _finished(self, report: Report) -> Report:
        """Applies ``--accept``, and names no commit for a head that has uncommitted changes."""
        if report.head and (report.head == report.base or self._has_uncommitted_changes()):
            report = report.but(head=None)
        return accept_all(report, "--accept") if self.accept else report

    def _has_uncommitted_changes(self) -> bool:
        # Git LFS would store each changed file that git reads.
        git = Git(root_of(self.path), {"lfs.storage": str(self.scratch / "lfs")})
        return bool(git.ask("status", "--porcelain", "--untracked-files=no"))

    def run_and_fix(self) -> Report:
        """Applies verified fixes until none is left, and returns a last report that notes them."""
        repository = working_tree(self.path)
        project = repository.part(self._folder(repository.root))
        applied: list[Note] = []
        for _round in range(MAX_FIX_ROUNDS):
            stamps = {name: stamp(project.root / name) for name in (*project.files, *CONFIG_PATHS)}
            report = self.run()
            fixes = [each for each in report.suggestions if each.verified]
            if not (fixes or report.rewrites):
                break
            changes: dict[str, Change] = {
                path: partial(edited, path, [fix for fix in fixes if fix.path == path])
                for path in sorted({fix.path for fix in fixes})
            }
            for each in report.rewrites:
                changes[each.path] = partial(_replaced, self.scratch / _REWRITES / each.path)
            # If a file was edited meanwhile, the fixes come from the next round.
            if change_files(project.root, changes, stamps):
                applied += [_note(f"{fix.path}:{fix.start_line}", fix) for fix in fixes]
                applied += [_note(each.path, each) for each in report.rewrites]
        else:
            report = self.run()
        return report.but(notes=applied + report.notes)

    def _folder(self, root: Path) -> str:
        """Returns the project's folder: the given one if it has a config, here or on base."""
        path = self.path.resolve()
        if path == root or not path.is_dir():
            return ""
        folder = path.relative_to(root).as_posix()
        if any((path / name).is_file() for name in CONFIG_PATHS):
            return folder
        commits = tip_and_merge_base(git := Git(root), self.base) if self.base else ()
        return folder if any(config_at(git, commit, folder) for commit in commits) else ""

    def _check(self) -> Report:
        working = working_tree(self.path)
        folder = self._folder(working.root)
        if not self.base:
            return self._check_trees(working.part(folder), None)
        scratch, git = Path(tempfile.mkdtemp(prefix="run-", dir=self.scratch)), Git(working.root)
        tip, merge_base = tip_and_merge_base(git, self.base)
        to_merge = self.merge and tip != merge_base
        if to_merge and (merged := merge_working_tree(working, tip, scratch)):
            lost = has_config(working, folder) and not has_config(merged.tree, folder)
            if folder and (lost or not (merged.tree.root / folder).is_dir()):
                raise UsageError(f"{self.base} has moved or removed {folder}. Merge it first.")
            base = checkout_commit(git, tip, scratch / "base")
            head = merged.tree.part(folder).but(made_from=working.part(folder))
            report = self._check_trees(head, self._former(base, merged.tree, folder))
            return merged.for_working_tree(report, folder)
        base = checkout_base(working.root, tip, scratch / "base", folder)
        report = self._check_trees(working.part(folder), self._former(base, working, folder))
        return with_conflict(report, tip) if to_merge else report

    def _former(self, base: Tree, head: Tree, folder: str) -> Tree:
        in_no_project = self.path.is_file() and not has_config(head)
        return base if in_no_project else former_project(base, head, folder)

    def _check_trees(self, head: Tree, base: Tree | None) -> Report:
        only_file = None
        if self.path.is_file():
            if self.path.suffix.lower() in (".yml", ".yaml"):
                raise UsageError(
                    f"{self.path} is a config. Give its repository, or a model's file."
                )
            file = self.path.parent.resolve() / self.path.name
            only_file = file.relative_to(root_of(self.path)).as_posix()
        elif not self.models:
            require_all_checked(head)
        request = CheckRequest(
            head=head,
            base=base,
            only_file=only_file,
            target_name=self.target,
            backend=self.backend,
            selection=Selection(suites=list(self.suites), models=list(self.models)),
            # Without a cache, one that ends with the command still spares --fix a second build.
            cache_dir=self.scratch / "cache" if self.no_cache else default_cache_dir(),
            reuse_exports=not self.no_cache,
            isolation=Isolation.local(),
            save=self.save,
            waits=self.waits,
            rewrites=self.scratch / _REWRITES,
        )
        return run_check(
            request,
            self.progress,
            self.log.append,
            lambda early: self.judged(self._finished(early)),
        )


def _note(place: str, fix: Suggestion | Rewrite) -> Note:
    sentences = (f"Fixed {place}: {fix.title}.", fix.cost, fix.basis)
    return Note(message=" ".join(filter(None, sentences)))


def change_files(root: Path, changes: Mapping[str, Change], checked: Mapping[str, object]) -> bool:
    """Changes all of the files or none. False if one has lost its stamp in ``checked``."""
    paths = {name: locate(root, name).resolve() for name in changes}

    def untouched() -> bool:
        return all(stamp(path) == checked.get(name) for name, path in paths.items())

    drafts: dict[str, Path] = {}
    try:
        for name, path in paths.items():
            content = path.read_bytes() if untouched() else None
            if content is None or not untouched():
                return False
            handle, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
            drafts[name] = Path(draft)
            with os.fdopen(handle, "wb") as file:
                file.write(changes[name](content))
                file.flush()
                os.fsync(file.fileno())
            shutil.copymode(path, draft)
        if ready := untouched():
            for name, path in paths.items():
                drafts[name].replace(path)
    except OSError as error:
        raise TrtbotError(f"Cannot write {name}: {error.strerror}. It is as it was.") from None
    finally:
        for left in drafts.values():
            left.unlink(missing_ok=True)
    return ready


def edited(relative: str, fixes: list[Suggestion], content: bytes) -> bytes:
    """Returns a file's content with its suggestions applied."""
    # A formatter's suggestions count a byte order mark as part of the first line.
    encoding = json.detect_encoding(content) if relative in CONFIG_PATHS else "utf-8"
    return apply_suggestions(content.decode(encoding), fixes).encode(encoding)


def _replaced(new: Path, _content: bytes) -> bytes:
    return new.read_bytes()
