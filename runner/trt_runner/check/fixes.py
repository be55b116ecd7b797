"""Searches for edits to the config, or to a Triton config, that remove a failure."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from trt_ci.config.edit import EditError, edit_config
from trt_ci.config.file import CONFIG_PATHS, ConfigFile, decode, read_config
from trt_ci.config.schema import Model
from trt_ci.diffs import apply_suggestions, suggestions_between
from trt_ci.errors import ConfigError
from trt_ci.results import ConfigChange, Result, Suggestion
from trt_ci.summary.selection import grouped, is_probe
from trt_runner.backends.task import Task
from trt_runner.check.judging import Assessment
from trt_runner.check.trials import (
    TROUBLE,
    NoRepairError,
    Search,
    Trial,
    evidence_for,
    identity,
    without_overlaps,
)
from trt_runner.isolation.paths import locate
from trt_runner.models.correspondence import pairings
from trt_runner.models.profiles import shape_profiles
from trt_runner.suites.suite import Checked
from trt_runner.workspace.side import Side
from trt_runner.workspace.tree import Tree
from trt_runner.workspace.triton_layout import layout_of

MAX_CANDIDATES = 12
"""Of the config's changes, and of each model's failures in other files."""


@dataclass(frozen=True)
class _Candidate:
    text: str
    """Of the one file that it edits."""
    edits: list[Suggestion]
    targets: list[Result]
    """What it is to fix."""


def verified_fixes(search: Search, repaired: Collection[str]) -> list[Suggestion]:
    """Returns the edits with which their failure is gone, and nothing breaks or is given up.

    The results with an id in ``repaired`` need none, since their model is to change.
    """
    fixes: list[Suggestion] = []

    def trials() -> Iterator[Trial[list[Suggestion]]]:
        for candidate in _candidates(search.tree, search.found):
            first, ids = candidate.edits[0], [result.id for result in candidate.targets]
            done = first.path not in CONFIG_PATHS and any(fix.fixes == ids for fix in fixes)
            overlaps = len(without_overlaps([*fixes, first])) == len(fixes)
            if not (done or overlaps or all(each in repaired for each in ids)):
                search.progress(f"verifying a fix: {first.title}")
                patch = {first.path: apply_suggestions(candidate.text, candidate.edits).encode()}
                yield Trial(first.title, patch, partial(_verified, candidate, search.found))

    for edits in search.verified(trials()):
        fixes += edits
    return fixes


def _verified(candidate: _Candidate, before: Assessment, after: Assessment) -> list[Suggestion]:
    targets = candidate.targets
    if not _is_fixed(candidate, before.results, after.results):
        raise NoRepairError("the failure stays, or another appears")
    if _gives_up(before, after, {result.model for result in targets}):
        raise NoRepairError("it checks less")
    evidence, ids = evidence_for(targets, after), [result.id for result in targets]
    return [edit.but(evidence=edit.evidence or evidence, fixes=ids) for edit in candidate.edits]


def _candidates(tree: Tree, found: Assessment) -> Iterator[_Candidate]:
    if found.error:
        yield from _spelling_fixes(tree, found.error, found.results)
    elif found.sides:
        # Only what this change brought about, and first what blocks.
        new = (r for r in found.results if r.status in TROUBLE and r.change != "unchanged")
        troubles, head = sorted(new, key=lambda result: not result.blocks), found.sides.head
        yield from islice(_config_fixes(head.file, troubles) if head.file else (), MAX_CANDIDATES)
        yield from _line_fixes(head, found.head, troubles)


def _config_fixes(file: ConfigFile, troubles: list[Result]) -> Iterator[_Candidate]:
    """Yields the changes that the results propose. Like ones for one model are tried as one."""
    alike: dict[tuple[str, str], list[tuple[ConfigChange, Result]]] = defaultdict(list)
    for result in troubles:
        for fix in result.candidate_fixes:
            alike[result.model, fix.title].append((fix, result))
    for group in alike.values():
        values = [value for fix, _ in group for value in fix.values]
        once = [value for index, value in enumerate(values) if value not in values[:index]]
        change = group[0][0].but(values=once)
        with suppress(EditError, ConfigError):
            edit = _one_suggestion(file, edit_config(file, change))
            edit = edit.but(title=change.title, cost=change.cost)
            yield _Candidate(file.text, [edit], [result for _, result in group])


def _line_fixes(
    head: Side, models: dict[str, Checked], troubles: list[Result]
) -> Iterator[_Candidate]:
    """Yields the results' edits to tracked files that no command has rewritten."""
    # An edit for one model would lower what a shared Triton config offers of another.
    users = Counter(
        layout.config
        for model in models.values()
        if not any(r.detail == ["triton"] and r.status == "skipped" for r in model.results)
        if model.task and (layout := layout_of(model.task))
    )
    # A model whose config asks less than base's gets none, since they would follow it down.
    lowered = {result.model for result in troubles if result.asks_less}
    wanted = [r for r in troubles if r.blocks and r.line_fixes and r.model not in lowered]
    by_model = grouped(wanted, lambda result: result.model).values()
    for result in (result for results in by_model for result in results[:MAX_CANDIDATES]):
        for edit in (edit for edit in result.line_fixes if users[edit.path] <= 1):
            if edit.path in head.tree.files and head.tree.from_top(edit.path) not in head.written:
                # A suggestion is text, and would garble a file in another encoding.
                with suppress(UnicodeDecodeError):
                    text = locate(head.root, edit.path).read_bytes().decode()
                    yield _Candidate(text, [edit], [result])


def _spelling_fixes(tree: Tree, error: ConfigError, targets: list[Result]) -> Iterator[_Candidate]:
    """Yields the correction of all the misspelled keys of an invalid config."""
    if not (corrections := error.corrections):
        return
    text = decode(locate(tree.root, error.path).read_bytes(), error.path)
    lines = text.split("\n")
    # A misspelled key hides the keys below it, so correcting it can show more.
    for _depth in range(6):
        for line, typed, meant in corrections:
            key = rf"(?<![\w-]){re.escape(typed)}(?=[\"']?\s*:)"
            lines[line - 1] = re.sub(key, meant, lines[line - 1], count=1)
        try:
            read_config("\n".join(lines).encode(), error.path)
        except ConfigError as still:
            corrections = still.corrections
        else:
            break
    if edits := suggestions_between(error.path, text, "\n".join(lines)):
        yield _Candidate(text, [e.but(title="Correct a misspelled key") for e in edits], targets)


def _one_suggestion(file: ConfigFile, text: str) -> Suggestion:
    """Returns the whole edit as one span, since half of it was never tried."""
    parts = suggestions_between(file.path, file.text, text)
    if not parts:
        raise EditError("the change leaves the config as it is")
    if len(parts) == 1:
        return parts[0]
    first, last = parts[0].start_line, parts[-1].end_line
    old, new = (
        re.split(r"\r?\n", whole.removesuffix("\n").removesuffix("\r"))
        for whole in (file.text, text)
    )
    return parts[0].but(
        end_line=last,
        original="\n".join(old[first - 1 : last]),
        replacement="\n".join(new[first - 1 : len(new) - (len(old) - last)]),
    )


def _gives_up(before: Assessment, after: Assessment, models: set[str]) -> bool:
    """Whether a patch changes another model's entry, or drops a shape at which base ran."""
    if not (before.sides and after.sides):
        return False
    old, new = before.sides.head.config.models, after.sides.head.config.models
    # Through a YAML alias, an edit for one model can change another.
    changed = {name for name in old if new.get(name) != old[name]}
    return not changed <= models or any(
        _drops_a_shape(head.task, new[name], before.base.get(name))
        for name, head in before.head.items()
        if head.task and name in changed
    )


def _drops_a_shape(head: Task, edited: Model, base: Checked | None) -> bool:
    before, after = (shape_profiles(head.facts, model) for model in (head.model, edited))
    if not (base and base.task):
        # With no base to ask, an axis that works at one size only is taken for a baked one.
        return any(
            dim.min == dim.max and name in old.dims and old.dims[name].min < old.dims[name].max
            for old, new in zip(before, after, strict=True)
            for name, dim in new.dims.items()
        )
    theirs = shape_profiles(base.task.facts, base.task.model)[0]
    inputs = {spec.name: spec for spec in theirs.inputs}
    names = pairings(head.facts.inputs, theirs.inputs)[0]
    for probe in filter(is_probe, base.results):
        shapes = {ours: theirs.shape_of(inputs[its], probe.shape) for ours, its in names.items()}
        if any(p.admits(shapes) for p in before) and not any(p.admits(shapes) for p in after):
            return True
    return False


def _is_fixed(candidate: _Candidate, before: list[Result], after: list[Result]) -> bool:
    """Whether the targeted troubles are gone, and nothing fails that did not fail before."""

    def troubles(results: list[Result], statuses: tuple[str, ...]) -> set[Hashable]:
        return {identity(result) for result in results if result.status in statuses}

    targeted = candidate.targets
    # A gross error that has become a slight one still warns.
    stays = troubles(targeted, TROUBLE) & troubles(after, ("failed", "error"))
    if stays or troubles(targeted, ("warned",)) & troubles(after, TROUBLE):
        return False
    if candidate.edits[0].path not in CONFIG_PATHS:
        # Such an edit turns no check off, and the file may have further faults.
        return troubles(after, TROUBLE) <= troubles(before, TROUBLE)
    # A failure that is gone only because its check no longer runs is not fixed.
    answered = {r.group for r in after if r.status in ("passed", "xfailed")}
    if any(result.model and result.group not in answered for result in targeted):
        return False
    return troubles(after, ("failed", "error")) <= troubles(before, ("failed", "error"))
