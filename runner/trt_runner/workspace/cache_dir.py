"""Where the cache lies. A command asks before it has imported pydantic."""

import os
from pathlib import Path


def default_cache_dir() -> Path:
    if chosen := os.environ.get("TRTBOT_CACHE_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trtbot"
