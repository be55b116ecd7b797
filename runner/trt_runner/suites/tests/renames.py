"""Pairs the tests that vanished with the new ones that they became."""

import re
from collections import defaultdict
from collections.abc import Sequence

from trt_runner.suites.tests.junit import Name

_MOST_COMPARED = 200
"""New tests of one class whose words are compared with each vanished test's."""


def renames(gone: Sequence[Name], added: Sequence[Name]) -> dict[Name, Name]:
    """Returns the new name of each test that moved to another class, or gained words."""
    by_own_name: dict[str, list[Name]] = defaultdict(list)
    for name in added:
        by_own_name[name[-1]].append(name)
    found = {old: by_own_name[old[-1]].pop() for old in gone if by_own_name[old[-1]]}
    by_class: dict[Name, list[Name]] = defaultdict(list)
    for name in (name for names in by_own_name.values() for name in names):
        by_class[name[:-1]].append(name)
    for old in (name for name in gone if name not in found):
        siblings = by_class[old[:-1]]
        if new := next((n for n in siblings[:_MOST_COMPARED] if _is_reworded(old, n)), None):
            siblings.remove(new)
            found[old] = new
    return found


def _is_reworded(old: Name, new: Name) -> bool:
    """A name that lost words may be that of a test which asks less."""
    return bool(_words(old)) and _words(old) <= _words(new)


def _words(name: Name) -> set[str]:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name[-1])
    return set(re.findall(r"[^\W_]+", spaced.lower())) - {"test"}
