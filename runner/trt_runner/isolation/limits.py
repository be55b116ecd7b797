"""How long one piece of work may take."""

import os

from trt_ci.errors import UsageError

DEFAULT_TIME_LIMIT = 900.0


def time_limit(default: float = DEFAULT_TIME_LIMIT) -> float:
    """Returns the seconds that one export, formatter or step may take."""
    text = os.environ.get("TRTBOT_TIME_LIMIT") or str(default)
    try:
        if 0 < float(text) < 1e7:
            return float(text)
    except ValueError:
        pass
    raise UsageError(f"TRTBOT_TIME_LIMIT must be a number of seconds above 0, not {text!r}.")
