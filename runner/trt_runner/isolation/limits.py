"""How long one piece of work may take, and how many repairs may be tried."""

import os

from trt_ci.errors import UsageError

DEFAULT_TIME_LIMIT = 900.0
DEFAULT_REPAIR_TRIALS = 6


def time_limit(default: float = DEFAULT_TIME_LIMIT) -> float:
    """Returns the seconds that one export, formatter or step may take."""
    text = os.environ.get("TRTBOT_TIME_LIMIT") or str(default)
    try:
        if 0 < float(text) < 1e7:
            return float(text)
    except ValueError:
        pass
    raise UsageError(f"TRTBOT_TIME_LIMIT must be a number of seconds above 0, not {text!r}.")


def repair_trials() -> int:
    """Returns how many patches may be tried for one model."""
    text = os.environ.get("TRTBOT_REPAIR_TRIALS") or str(DEFAULT_REPAIR_TRIALS)
    if text.isascii() and text.isdigit() and len(text) < 4:
        return int(text)
    raise UsageError(f"TRTBOT_REPAIR_TRIALS must be a number from 0 to 999, not {text!r}.")
