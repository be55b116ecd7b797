"""Makes the trial merge of head into base's tip, and moves its report onto head's lines."""

import os
import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from trt_ci.diffs import kept_lines
from trt_ci.report import Note, Report
from trt_ci.results import Location, Result, Suggestion
from trt_ci.wording import count, listing
from trt_runner.workspace.git.program import Git, GitError

# They outrank the commits' own attributes, which could choose a merge driver or a filter.
_ATTRIBUTES = "* merge -filter -text -ident -working-tree-encoding\n"
_MERGE_SETTINGS = {
    "merge.renames": "true",
    "merge.directoryRenames": "false",
    "merge.renormalize": "false",
    "merge.verifySignatures": "false",
    "rerere.enabled": "false",
    "core.sparseCheckout": "true",
    "core.sparseCheckoutCone": "false",
}
_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in {"NAME": "trtbot", "EMAIL": "trtbot@example.invalid"}.items()
}
_CONFLICT, _BAD_USAGE = 1, 129


def commit_tree(git: Git, tree: str, *parents: str) -> str:
    """Returns a new commit, whose name depends only on its tree and parents."""
    date = "@" + max(
        git.run("rev-list", "--no-walk", "--timestamp", *parents).split()[::2], key=int
    )
    dates = {"GIT_AUTHOR_DATE": f"{date} +0000", "GIT_COMMITTER_DATE": f"{date} +0000"}
    options = ["--no-gpg-sign", "-m", "Trial merge", *(w for p in parents for w in ("-p", p))]
    return replace(git, env={**git.env, **_IDENTITY, **dates}).run("commit-tree", *options, tree)


def merge(git: Git, tip: str, head: str) -> str | None:
    """Returns the commit that merges ``head`` into ``tip``, or None if they conflict.

    It adds objects to ``git``'s repository and changes nothing else there. A partial clone fetches
    only the files that both sides changed, and those that one of them may have been renamed to.
    """
    with _repository_without_files(git, tip) as scratch:
        try:
            return commit_tree(scratch, _merged_tree(scratch, tip, head), tip, head)
        except GitError as error:
            # Git also exits with 1 for a commit that it cannot read, and then says so.
            if error.status != _CONFLICT or "CONFLICT" not in error.output:
                raise
            return None


@contextmanager
def _repository_without_files(git: Git, commit: str) -> Iterator[Git]:
    """Yields a repository with ``git``'s objects and remotes, but none of its other state."""
    remotes = git.config("--local", "--get-regexp", r"^(remote|http|url|credential)\.")
    with tempfile.TemporaryDirectory(prefix="trtbot-merge-") as name:
        folder = Path(name, ".git")
        Git(Path(name)).init_for(commit)
        (folder / "info").mkdir()
        (folder / "info/attributes").write_text(_ATTRIBUTES)
        (folder / "info/sparse-checkout").write_text("!*\n")
        if (shallow := git.path("shallow")).is_file():
            (folder / "shallow").write_bytes(shallow.read_bytes())
        env = {"GIT_DIR": str(folder), "GIT_OBJECT_DIRECTORY": str(git.path("objects"))}
        # No ref here keeps the shared objects alive, so a collection would remove them.
        settings = _MERGE_SETTINGS | {"gc.auto": "0", "maintenance.auto": "false"}
        yield Git(Path(name), {**remotes, **git.settings, **settings}, {**git.env, **env})


def _merged_tree(scratch: Git, tip: str, head: str) -> str:
    try:
        return scratch.run("merge-tree", "--write-tree", tip, head).split()[0]
    except GitError as error:
        if error.status != _BAD_USAGE and "unknown rev --write-tree" not in error.reason:
            raise
    # Before 2.38, git merges only in a working tree. This one is sparse, and stays empty.
    scratch = replace(scratch, env={**scratch.env, **_IDENTITY})
    scratch.run("update-ref", "--no-deref", "HEAD", tip)
    scratch.run("read-tree", "-mu", tip)
    scratch.run("merge", "--no-commit", "--no-ff", "--no-stat", head)
    return scratch.run("write-tree")


def with_conflict(report: Report, tip: str) -> Report:
    """Returns the report of a head that was checked alone, since it conflicts with ``tip``."""
    message = (
        f"This branch conflicts with its base at {tip[:7]}, so it was checked without base's "
        "newer commits, against the merge base. Resolve the conflict to have the merge checked."
    )
    return report.but(base_tip=tip, notes=[Note(kind="info", message=message), *report.notes])


def onto_head(report: Report, git: Git, merged: str, head: str, folder: str = "") -> Report:
    """Returns a report that was made on the commit ``merged``, with the lines of ``head``.

    ``folder`` is the project's, where the report's paths start. ``git`` needs both commits and
    none of their history. A suggestion that would collide with base's changes is left out.
    """
    if merged == head:
        return report.but(head=head)
    lines = _HeadLines(git, merged, head, folder)
    moved = [(each, lines.suggestion(each)) for each in report.suggestions]
    # The parts of one edit share a title, and half of an edit was never tried.
    lost = {(old.path, old.title) for old, new in moved if new is None}
    # A repair may have parts in several files.
    titles = {title for _, title in lost}
    lost |= {(old.path, old.title) for old, _ in moved if old.basis and old.title in titles}
    kept = [new for old, new in moved if new and (old.path, old.title) not in lost]
    notes = [note.but(message=lines.text(note.message)) for note in report.notes]
    # A rewrite of base's newer model must not replace head's older one.
    rewrites = [each for each in report.rewrites if not lines.differs(each.path)]
    lost |= {(each.path, each.title) for each in report.rewrites if each not in rewrites}
    if lost:
        message = (
            f"Left out {count(len(lost), 'suggested change')} to "
            f"{listing(sorted({path for path, _ in lost}))}, where the base branch has changed "
            "the lines. Merge or rebase onto it, and check again."
        )
        notes.append(Note(kind="info", message=message))
    results = [lines.result(result) for result in report.results]
    return report.but(head=head, results=results, suggestions=kept, rewrites=rewrites, notes=notes)


class _HeadLines:
    """Finds the merge's lines in head. It reads only the files that it is asked about."""

    def __init__(self, git: Git, merged: str, head: str, folder: str) -> None:
        self._git, self._commits, self._prefix = git, (merged, head), folder and f"{folder}/"
        self._changes = self._diff("--no-renames")
        self._renames = cache(lambda: self._diff("--find-renames"))
        self._file = cache(self._read)

    def differs(self, path: str) -> bool:
        return posixpath.normpath(self._prefix + path) in self._changes

    def result(self, result: Result) -> Result:
        nodes = [node.but(source=node.source and self._exact(node.source)) for node in result.nodes]
        places = [result.location, *(node.source for node in result.nodes)]
        paths = [place.path for place in places if place]
        return result.but(
            nodes=nodes,
            location=result.location and self._nearest(result.location),
            message=self.text(result.message, *paths),
            summary=self.text(result.summary, *paths),
        )

    def text(self, text: str, *paths: str) -> str:
        """Rewrites each ``path:line``. Only ``paths`` may hold spaces and the like."""

        def moved(match: re.Match[str]) -> str:
            place = self._exact(Location(path=match[1], line=int(match[2])))
            return f"{place.path}:{place.line}" if place else f"{match[1]} on the base branch"

        names = "|".join([*map(re.escape, paths), r"[\w./-]+"])
        return re.sub(rf"(?<![\w./-])({names}):([1-9]\d{{0,8}})\b", moved, text)

    def suggestion(self, suggestion: Suggestion) -> Suggestion | None:
        # Git also takes a change of the line before or after for a conflict.
        around = range(suggestion.start_line - 1, suggestion.end_line + 2)
        if (file := self._file(suggestion.path)) is None:
            return suggestion
        path, kept = file
        first = kept.get(around[0], -1)
        if first < 0 or [kept.get(n) for n in around] != [*range(first, first + len(around))]:
            return None
        return suggestion.but(path=path, start_line=first + 1, end_line=first + len(around) - 2)

    def _exact(self, place: Location) -> Location | None:
        if (file := self._file(place.path)) is None:
            return place
        path, kept = file
        return Location(path=path, line=kept[place.line]) if place.line in kept else None

    def _nearest(self, place: Location) -> Location | None:
        """Returns head's line or, if only base has it, the last one above that head has too."""
        if (file := self._file(place.path)) is None:
            return place
        path, kept = file
        above = [line for merged, line in kept.items() if merged <= place.line]
        return Location(path=path, line=max(1, *above)) if above else None

    def _read(self, path: str) -> tuple[str, dict[int, int]] | None:
        """Returns a file's path in head and its ``kept_lines``, or None if it is unchanged."""
        name = posixpath.normpath(self._prefix + path)
        if name not in self._changes:
            return None
        in_head = self._changes[name] or self._renames().get(name)
        if not (in_head and in_head.startswith(self._prefix)):
            return path, {}
        texts = (
            os.fsdecode(self._git.output("cat-file", "blob", f"{commit}:{file}"))
            for commit, file in zip(self._commits, (name, in_head), strict=True)
        )
        return in_head.removeprefix(self._prefix), kept_lines(*texts)

    def _diff(self, renames: str) -> dict[str, str | None]:
        """Returns the path in head of each file of the merge that differs there."""
        options = ("-r", "--name-status", "--ignore-submodules", "--diff-filter=DMRT", renames)
        words = iter(self._git.entries("diff-tree", *options, *self._commits))
        changes: dict[str, str | None] = {}
        for status in words:
            name = next(words)
            changes[name] = next(words) if status[0] == "R" else None if status == "D" else name
        return changes
