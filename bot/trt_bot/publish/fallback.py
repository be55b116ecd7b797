"""Keeps a report that cannot be rendered from holding back its verdict."""

import logging
from collections.abc import Callable
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

UNSHOWN = "The report could not be shown here."


def rendered_or(fallback: T, render: Callable[..., T], *arguments: object, **options: object) -> T:
    """Rendering is pure, so a failure would repeat on every retry and leave the check spinning."""
    try:
        return render(*arguments, **options)
    except Exception:
        log.exception("A report could not be rendered")
        return fallback
