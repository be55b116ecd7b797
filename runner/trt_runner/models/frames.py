"""Finds the repository's own lines among stack frames, whichever machine recorded their paths."""

import functools
import re
from collections.abc import Iterable

from trt_ci.results import Location
from trt_ci.summary.selection import grouped

_FRAME = re.compile(r'File "([^"<][^"]*)", line ([1-9]\d{0,8})')
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/|.*/lib/python[\d.]*/", re.I)


def frames_of(stack_trace: str) -> list[Location]:
    """Returns the frames of a stack trace that an exporter recorded, less generated code's."""
    return [Location(path=path, line=int(line)) for path, line in _FRAME.findall(stack_trace)]


def own_frames(frames: Iterable[Location], files: tuple[str, ...]) -> list[Location]:
    """Returns the frames that lie in these files of the repository, under those files' names."""
    paths = ((own_path(frame.path, files), frame.line) for frame in frames)
    return [Location(path=path, line=line) for path, line in paths if path]


def own_path(path: str, files: tuple[str, ...]) -> str | None:
    """Returns which of the repository's files a recorded path stands for, if any."""
    recorded = "/" + path.replace("\\", "/").removeprefix("./")
    namesakes = _by_name(files).get(recorded.rpartition("/")[2], [])
    if installed := _INSTALLED.match(recorded):
        # Only the repository's own package, installed, counts: torch's linear.py does not.
        inside = recorded[installed.end() - 1 :]
        matches = [f for f in namesakes if inside.count("/") > 1 and f"/{f}".endswith(inside)]
    else:
        matches = [f for f in namesakes if recorded.endswith(f"/{f}")]
        # A relative path starts wherever the export was run.
        matches = matches or [f for f in namesakes if f"/{f}".endswith(recorded)]
    return max(matches, key=len, default=None)


def in_library(path: str) -> str:
    """Returns the path of an installed file from its package's folder on."""
    return _INSTALLED.sub("", path)


@functools.lru_cache(maxsize=2)
def _by_name(files: tuple[str, ...]) -> dict[str, list[str]]:
    return grouped(files, lambda path: path.rpartition("/")[2])
