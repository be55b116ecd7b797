"""Turns what a repository's formatters change into suggestions on a pull request's own lines."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from trt_ci.config.schema import Formatter
from trt_ci.diffs import suggestions_between, touched_lines
from trt_ci.report import Note
from trt_ci.results import Suggestion
from trt_runner.isolation.paths import inside
from trt_runner.isolation.sandbox import Isolation, run_shell
from trt_runner.workspace.git.copies import scratch_copy
from trt_runner.workspace.tree import Tree

MAX_FILE_BYTES = 1024 * 1024
_MAX_RENAME_CANDIDATES = 1000
_QUOTED_CHARACTERS = 500


def format_suggestions(
    formatters: Sequence[Formatter], head: Tree, base: Tree, isolation: Isolation, time_limit: float
) -> tuple[list[Suggestion], list[Note]]:
    """Runs the formatters, and returns their edits of the changed lines and their failures.

    Each formatter gets its own copy of head. Where two want one line, the first has it.
    """
    changed = _changed_texts(head, base) if formatters else {}
    if not changed:
        return [], []
    gone = sorted(set(base.files) - set(head.files))[:_MAX_RENAME_CANDIDATES]
    removed = [text for name in gone if (text := _text(base.root, name))]
    suggestions: list[Suggestion] = []
    notes = []
    taken: dict[str, set[int]] = {name: set() for name in changed}
    for formatter in formatters:
        with tempfile.TemporaryDirectory(prefix="trtbot-", ignore_cleanup_errors=True) as folder:
            copy = scratch_copy(head, Path(folder))
            finished = run_shell(formatter.run, copy.root, isolation, time_limit=time_limit)
            if finished.problem:
                notes.append(_failure(formatter, finished.problem, finished.output))
                continue
            formatted = {name: _text(copy.root, name) for name in changed}
        for name, text in changed.items():
            if (tidy := formatted[name]) in (None, text):
                continue
            touched = touched_lines(_text(base.root, name) or _renamed(text, removed), text)
            for edit in _edits(suggestions_between(name, text, tidy or "")):
                lines = {line for part in edit for line in part.lines}
                if any(_concerns(part, touched) for part in edit) and not lines & taken[name]:
                    taken[name] |= lines
                    suggestions += [s.but(title=f"Format with {formatter.name}") for s in edit]
    return sorted(suggestions, key=lambda s: (s.path, s.start_line)), notes


def _failure(formatter: Formatter, problem: str, output: str) -> Note:
    message = f"The formatter {formatter.name} {problem}, so it suggests nothing."
    if last_words := " ".join(output.split())[-_QUOTED_CHARACTERS:]:
        message += f" It said: {last_words}"
    return Note(kind="info", message=message)


def _text(root: Path, name: str) -> str | None:
    """Returns a file's text, or None for anything else that a formatter left in its place."""
    path = root / name
    try:
        if path.is_symlink() or not path.is_file() or not inside(root, path):
            return None
        if path.stat().st_size > MAX_FILE_BYTES:
            return None
        text = path.read_bytes().decode()
    except (OSError, UnicodeDecodeError):
        return None
    return None if "\0" in text else text


def _changed_texts(head: Tree, base: Tree) -> dict[str, str]:
    texts = ((name, _text(head.root, name)) for name in head.files)
    return {name: text for name, text in texts if text and text != _text(base.root, name)}


def _renamed(text: str, removed: list[str]) -> str:
    """Returns the removed file that a new one continues: as for git, one with half its lines."""
    lines = set(text.splitlines())
    best = max(removed, key=lambda old: len(lines.intersection(old.splitlines())), default="")
    return best if 2 * len(lines.intersection(best.splitlines())) >= len(lines) else ""


def _concerns(suggestion: Suggestion, touched: set[int]) -> bool:
    # Lines that are inserted above a new line have to stand on the old line before it.
    inserts = suggestion.replacement.startswith(suggestion.original + "\n")
    return not touched.isdisjoint(suggestion.lines) or (
        inserts and suggestion.end_line + 1 in touched
    )


def _words_and_depth(text: str) -> Counter[str]:
    """Returns what a change of layout keeps: the words, and how many brackets stay open."""
    substance = Counter(re.findall(r"\w+", text))
    substance["("] = sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))
    return substance


def _line_by_line(hunk: Suggestion) -> list[Suggestion]:
    """Splits a hunk whose lines change each for itself, so that old lines can be left alone."""
    old, new = hunk.original.split("\n"), hunk.replacement.split("\n")
    pairs = list(zip(old, new, strict=False))

    def independent(before: str, after: str) -> bool:
        same_indent = before.removesuffix(before.lstrip()) == after.removesuffix(after.lstrip())
        return bool(after) and same_indent and _words_and_depth(before) == _words_and_depth(after)

    if len(old) != len(new) or not all(independent(*pair) for pair in pairs):
        return [hunk]
    return [
        hunk.but(start_line=line, end_line=line, original=before, replacement=after)
        for line, (before, after) in enumerate(pairs, hunk.start_line)
        if before != after
    ]


def _edits(hunks: list[Suggestion]) -> Iterator[list[Suggestion]]:
    """Groups the hunks that only work together, such as the two ends of a moved import."""
    parts = [part for hunk in hunks for part in _line_by_line(hunk)]
    balance: Counter[str] = Counter()
    balances = [hash(frozenset[tuple[str, int]]())]
    for part in parts:
        balance.update(_words_and_depth(part.replacement))
        balance.subtract(_words_and_depth(part.original))
        balance = Counter({word: count for word, count in balance.items() if count})
        balances.append(hash(frozenset(balance.items())))
    start = 0
    while start < len(parts):
        try:
            stop = balances.index(balances[start], start + 1)
        except ValueError:
            stop = start + 1
        yield parts[start:stop]
        start = stop
