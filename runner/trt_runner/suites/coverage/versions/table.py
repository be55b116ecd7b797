"""All version rules, by id and by operator."""

from collections.abc import Iterable

from trt_runner.suites.coverage.versions.limits import LIMITS
from trt_runner.suites.coverage.versions.misreadings import MISREADINGS
from trt_runner.suites.coverage.versions.operators import OPERATORS
from trt_runner.suites.coverage.versions.plugins import PLUGINS, plugin_rules
from trt_runner.suites.coverage.versions.rule import Rule

RULES = {rule.id: rule for rule in (*OPERATORS, *LIMITS, *MISREADINGS)}


def rules_for(operators: Iterable[str]) -> list[Rule]:
    """Returns the rules that may hold in a model with these operators, those of plugins too."""
    names = set(operators)
    return [
        *(r for r in RULES.values() if not r.operators or names.intersection(r.operators)),
        *(rule for name in sorted(names & PLUGINS.keys()) for rule in plugin_rules(name)),
    ]
