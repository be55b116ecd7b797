"""Lists, and the one format for each kind of number, for messages and reports alike."""

import math
from collections.abc import Sequence

NOT_REQUIRED = "not required: "
"""Opens the summary of a property that a model lacks and need not have."""


def listing(items: Sequence[object], most: int = 8) -> str:
    """Returns ``a, b and c``, or ``a, b and 5 more``."""
    words = [str(item) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def file_size(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def quantity(number: float) -> str:
    """Returns a count of parameters or operations, such as ``6.22 M``."""
    for prefix, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= 0.9995 * scale:
            return f"{number / scale:.3g} {prefix}"
    return f"{number:.0f}"


def figure(value: float, digits: int = 3) -> str:
    """Returns an error or another measured value, such as ``0.0312`` or ``920,000``."""
    rounded = float(f"{value:.{digits}g}") + 0.0
    return f"{rounded:,.0f}" if 1e3 <= abs(rounded) < 1e9 else f"{rounded:.{digits}g}"


def duration(milliseconds: float) -> str:
    return f"{milliseconds:,.0f} ms" if milliseconds >= 100 else f"{milliseconds:.3g} ms"


def score(value: float, *, is_share: bool) -> str:
    """Returns a dataset's score: a share of right answers, or a figure such as an MAE."""
    return f"{value:.1%}" if is_share else figure(value, 4)


def growth(before: float, after: float) -> str:
    """Returns a relative change, such as ``+5.1%`` or ``-50%``. Zero has no sign."""
    if not before:
        return "from none" if after else "0%"
    share = after / before - 1
    if abs(share) < 0.0005:
        return "0%"
    return f"{share:+.1%}" if abs(share) < 0.1 else f"{share:+,.0%}"


def cosine(value: float) -> str:
    """Returns a cosine rounded down, so that it never reads as a limit that it misses."""
    digits = 6 if value > 0.9999 else 4 if value > 0.9 else 2
    low = _rounded_down(value, digits)
    return "1" if low >= 1 else f"{low:.{digits}f}"


def agreement(share: float) -> str:
    """Returns the share of predictions that agree, rounded down as a cosine is."""
    return score(_rounded_down(share, 3), is_share=True)


def _rounded_down(value: float, digits: int) -> float:
    scaled = round(value * 10.0**digits, 3)
    return math.floor(scaled) / 10.0**digits if math.isfinite(scaled) else value
