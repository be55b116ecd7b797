"""Finds each suite by its name."""

import functools
from pkgutil import resolve_name

from trt_ci.vocabulary import SuiteName
from trt_runner.suites.suite import Suite


@functools.cache
def suite_named(name: SuiteName) -> Suite:
    """Returns an instance of the class ``Name`` in ``suites/name/suite.py``."""
    suite: type[Suite] = resolve_name(f"{__package__}.{name}.suite:{name.capitalize()}")
    return suite()
