"""Suggested changes, each offered only if it fixes a failure, and breaks and hides nothing."""

import re
from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path

from trt_ci.config.edit import EditError, edit_config
from trt_ci.config.file import ConfigFile, decode, read_config
from trt_ci.config.schema import Config, Model
from trt_ci.diffs import apply_suggestions, suggestions_between
from trt_ci.errors import ConfigError
from trt_ci.render.digest import is_probe, passes
from trt_ci.results import CONFIG_RESULT_ID, ConfigChange, Location, Result, Suggestion
from trt_ci.vocabulary import SUITES, Evidence
from trt_runner.backends.task import Task
from trt_runner.check.assessment import Assessor
from trt_runner.isolation.paths import locate
from trt_runner.models.correspondence import pairings
from trt_runner.models.profiles import shape_profiles
from trt_runner.suites.context import CheckContext
from trt_runner.suites.registry import suite_named
from trt_runner.suites.suite import Checked
from trt_runner.workspace.cache import content_digest
from trt_runner.workspace.tree import Tree

MAX_CANDIDATES = 12
_RUNGS: list[Evidence | None] = [None, "static", "cpu", "built", "executed"]
_TROUBLE = ("failed", "error", "warned")


def verified(results: list[Result], assessor: Assessor, context: CheckContext) -> list[Suggestion]:
    if (file := context.head.file) is None:
        return []
    suggestions = []
    for change, targeted in _candidates(results)[:MAX_CANDIDATES]:
        try:
            suggestion = _one_suggestion(file, edit_config(file, change))
            config = read_config(
                apply_suggestions(file.text, [suggestion]).encode(), file.path
            ).config
        except (EditError, ConfigError):
            continue
        if not _only_touches(config, file.config, {result.model for result in targeted}):
            continue
        if _gives_up_something(config, file.config, assessor):
            continue
        context.progress(f"verifying a fix: {change.title}")
        after = assessor.results_with(config)
        if _is_fixed(targeted, results, after):
            asked = {result.group for result in targeted}
            rungs = [result.evidence for result in passes(after) if result.group in asked]
            suggestions.append(
                suggestion.but(
                    title=change.title,
                    cost=change.cost,
                    evidence=max(rungs, key=_RUNGS.index, default=None) or "static",
                    fixes=[result.id for result in targeted],
                )
            )
    return suggestions


def editable_files(tree: Tree) -> dict[str, str]:
    """The digest of each file besides the config that a step may have a fix for."""
    endings = tuple(ending for suite in SUITES for ending in suite_named(suite).fixes_files)
    return {name: content_digest(tree.root, name) for name in tree.files if name.endswith(endings)}


def from_steps(
    results: list[Result], assessor: Assessor, tree: Tree, committed: dict[str, str]
) -> list[Suggestion]:
    """Returns the steps' fixes for files that are as committed, and that only one model uses.

    A model whose config asks less than base's gets none, since they would follow it down.
    """
    lowered = {result.model for result in results if result.asks_less}
    safe = {n for suite in SUITES for n in suite_named(suite).files_to_fix(assessor.head.values())}
    return [
        fix
        for result in results
        if result.blocks and result.model not in lowered
        for fix in result.line_fixes
        if fix.path in safe and committed.get(fix.path) == content_digest(tree.root, fix.path)
    ]


def without_overlaps(suggestions: list[Suggestion]) -> list[Suggestion]:
    """Of suggestions for the same lines the first is kept. The next run offers the others."""
    kept: list[Suggestion] = []
    taken: set[tuple[str, int]] = set()
    for suggestion in suggestions:
        lines = {(suggestion.path, n) for n in suggestion.lines}
        if not lines & taken:
            kept.append(suggestion)
            taken |= lines
    return kept


def for_broken_config(root: Path, error: ConfigError) -> tuple[Result, list[Suggestion]]:
    """The error as a result, with corrections of misspelled keys if they make the config valid."""
    result = Result(
        id=CONFIG_RESULT_ID,
        model="",
        suite="load",
        status="error",
        evidence="static",
        message=str(error),
        summary="invalid config",
        location=Location(path=error.path, line=error.line),
    )
    if not error.corrections:
        return result, []
    text, _ = decode(locate(root, error.path).read_bytes(), error.path)
    lines, corrections = text.split("\n"), error.corrections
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
            more = {"title": "Correct a misspelled key", "evidence": "static", "fixes": [result.id]}
            found = suggestions_between(error.path, text, "\n".join(lines))
            return result, [suggestion.but(**more) for suggestion in found]
    return result, []


def _candidates(results: list[Result]) -> list[tuple[ConfigChange, list[Result]]]:
    """Fixes for what this change brought about. Like ones for one model are tried as one."""
    alike: dict[tuple[str, str], list[tuple[ConfigChange, Result]]] = defaultdict(list)
    for result in sorted(results, key=lambda result: not result.blocks):
        if result.status in _TROUBLE and result.change != "unchanged":
            for fix in result.candidate_fixes:
                alike[result.model, fix.title].append((fix, result))
    candidates = []
    for group in alike.values():
        values = [value for fix, _ in group for value in fix.values]
        once = [value for index, value in enumerate(values) if value not in values[:index]]
        candidates.append((group[0][0].but(values=once), [result for _, result in group]))
    return candidates


def _one_suggestion(file: ConfigFile, text: str) -> Suggestion:
    """One span for the whole edit, since half of it was never tried."""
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


def _only_touches(new: Config, old: Config, models: set[str]) -> bool:
    """Through a YAML alias, an edit for one model can change another."""
    return all(model == new.models.get(n) for n, model in old.models.items() if n not in models)


def _gives_up_something(new: Config, old: Config, assessor: Assessor) -> bool:
    """Whether the edit drops a demand of base's config, or a shape at which base ran."""
    return not assessor.lowered_by(new) <= assessor.lowered_by(old) or any(
        _drops_a_shape(head.task, new.models[name], assessor.base.get(name))
        for name, head in assessor.head.items()
        if head.task and new.models.get(name) != old.models.get(name)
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


def _identity(result: Result) -> Hashable:
    if (failure := result.failure) is None:
        return result.group, result.id
    # A probe's id changes with the shapes, all but its profile's name.
    profile = result.parent_id if result.shape else ""
    return result.group, failure.kind, failure.subject, tuple(failure.places), profile


def _is_fixed(targeted: list[Result], before: list[Result], after: list[Result]) -> bool:
    def troubles(results: list[Result], statuses: tuple[str, ...]) -> set[Hashable]:
        return {_identity(result) for result in results if result.status in statuses}

    if troubles(targeted, _TROUBLE) & troubles(after, _TROUBLE):
        return False
    # A failure that is gone only because its check no longer runs is not fixed.
    answered = {r.group for r in after if r.status in ("passed", "xfailed")}
    if any(result.model and result.group not in answered for result in targeted):
        return False
    return troubles(after, ("failed", "error")) <= troubles(before, ("failed", "error"))
