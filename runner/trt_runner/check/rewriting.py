"""Applies verified fixes to one of the user's files: wholly, or not at all."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from trt_ci.config.file import CONFIG_PATHS
from trt_ci.diffs import apply_suggestions
from trt_ci.errors import TrtbotError
from trt_ci.results import Suggestion
from trt_runner.isolation.paths import locate
from trt_runner.workspace.watch import stamp


def rewrite(root: Path, relative: str, fixes: list[Suggestion], checked: object) -> bool:
    """Applies the fixes. Returns False if the file no longer has the stamp ``checked``."""
    path = locate(root, relative).resolve()
    try:
        content = path.read_bytes() if stamp(path) == checked else None
        if content is None or stamp(path) != checked:
            return False
        handle, name = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
        draft = Path(name)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_fixed(content, relative, fixes))
                file.flush()
                os.fsync(file.fileno())
            shutil.copymode(path, draft)
            if untouched := stamp(path) == checked:
                draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TrtbotError(f"Cannot write {relative}: {error.strerror}. It is as it was.") from None
    return untouched


def _fixed(content: bytes, relative: str, fixes: list[Suggestion]) -> bytes:
    # A formatter's suggestions count a byte order mark as part of the first line.
    encoding = json.detect_encoding(content) if relative in CONFIG_PATHS else "utf-8"
    return apply_suggestions(content.decode(encoding), fixes).encode(encoding)
