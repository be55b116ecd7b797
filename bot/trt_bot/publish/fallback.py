"""Keeps a report that cannot be rendered from holding back its verdict."""

import logging
from collections.abc import Callable
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

UNSHOWN = "The report could not be shown here."


def rendered_or(fallback: T, render: Callable[..., T], *arguments: object, **options: object) -> T:
    """Returns what ``render`` gives, or the fallback if it raises, as it would on each retry."""
    try:
        return render(*arguments, **options)
    except Exception:
        log.exception("A report could not be rendered")
        return fallback
