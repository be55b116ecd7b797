"""Finds the model of base that each renamed or moved model of head was."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import TypeVar

from trt_ci.config.schema import Model
from trt_ci.demands.rules import Renames, with_renames
from trt_ci.formats import is_program
from trt_runner.check.loader import Loaded
from trt_runner.models.facts import ModelFacts, TensorSpec
from trt_runner.workspace.side import Side

_Value = TypeVar("_Value")


def by_path(base: Mapping[str, Model], head: Mapping[str, Model], *, named: bool) -> dict[str, str]:
    """Returns head's name for each model of base that kept its path and lost its name.

    Unless a config has ``named`` base's models, a path counts for more than a name: the names
    then follow from the paths, and change as other files come and go.
    """
    olds = [name for name in base if not (named and name in head)]
    news = [name for name in head if not (named and name in base)]
    names: dict[str, str] = {}
    # Several entries may share a file, so those that are the same in all keys go first.
    for exactly in (True, False):
        for old in (name for name in olds if name not in names):
            alike = (new for new in news if base[old].path == head[new].path)
            if new := next((n for n in alike if not exactly or base[old] == head[n]), None):
                news.remove(names.setdefault(old, new))
    displaced = (name for name in olds if name not in names and name in names.values())
    names |= {name: f"{name} (base)" for name in list(displaced)}
    return {old: new for old, new in names.items() if old != new}


def by_content(
    base: Side, before: Mapping[str, Loaded], head: Side, after: Mapping[str, Loaded]
) -> dict[str, str]:
    """Returns head's name for each model of base that lost both its name and its path."""
    candidates = []
    for old in (name for name in before if name not in after):
        for new in (name for name in after if name not in before):
            paths = base.models[old].path, head.models[new].path
            likeness = _likeness(before[old], after[new])
            if likeness and is_program(paths[0]) == is_program(paths[1]):
                spelling = SequenceMatcher(None, f"{old} {paths[0]}", f"{new} {paths[1]}").ratio()
                candidates.append((likeness, spelling, old, new))
    names: dict[str, str] = {}
    for *_, old, new in sorted(candidates, reverse=True):
        if old not in names and new not in names.values():
            names[old] = new
    return names


def renamed(base: Side, names: Renames) -> Side:
    """Returns base with head's names for its models, in its rules too."""

    def keyed(entries: Mapping[str, _Value]) -> dict[str, _Value]:
        return {names.get(name, name): value for name, value in entries.items()}

    config = {"models": keyed(base.config.models), "rules": with_renames(base.config.rules, names)}
    return replace(
        base,
        config=base.config.model_copy(update=config),
        models=keyed(base.models),
        problems=keyed(base.problems),
        exports=keyed(base.exports),
    )


def _likeness(old: Loaded, new: Loaded) -> float:
    """Returns zero for two models that may be unrelated, and most for the same bytes.

    A pair has the same interface, or at least half of both its operators and its interface.
    """
    if not (old.facts and new.facts):
        return 0
    if old.content == new.content:
        return 3
    same = [a == b for a, b in zip(_interface(old.facts), _interface(new.facts), strict=True)]
    theirs, ours = Counter(old.facts.operators), Counter(new.facts.operators)
    operators = (theirs & ours).total() / max(1, (theirs | ours).total())
    # Names alone say little: exporters give the same ones to every model.
    related = all(same) or (any(same[:2]) and sum(same) >= 2 and operators >= 0.5)
    return sum(same) / len(same) + operators if related else 0


def _interface(facts: ModelFacts) -> list[object]:
    """Returns the types of the inputs and of the outputs, and then their names."""
    both = facts.inputs, facts.outputs
    return [*map(_types, both), *({spec.name for spec in specs} for specs in both)]


def _types(specs: Sequence[TensorSpec]) -> Counter[object]:
    """Counts the types and shapes, without the first axis, which an export may have frozen."""
    return Counter(
        (spec.dtype, *(dim if isinstance(dim, int) else None for dim in (spec.dims or [])[1:]))
        for spec in specs
    )
