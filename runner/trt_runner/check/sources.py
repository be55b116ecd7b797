"""Finds the line of the repository that a result is about."""

import functools
import re
from collections import defaultdict

from trt_ci.results import Location, Node, Result
from trt_runner.workspace.side import Side

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/|.*/lib/python[\d.]*/", re.I)


def with_location(result: Result, side: Side) -> Result:
    """Returns the result placed at its node's source line, or else at its entry in the config."""
    if any(node.frames for node in result.nodes):
        files = tuple(side.tree.files)
        nodes = [node.but(source=source_of(node, files), frames=[]) for node in result.nodes]
        result = result.but(nodes=nodes)
    if result.status not in ("failed", "warned", "error", "xfailed"):
        return result
    if source := next((node.source for node in result.nodes if node.source), None):
        where = f"{source.path}:{source.line}"
        return result.but(
            location=source,
            message=f"{result.message} It comes from {where}.",
            summary=result.summary and f"{result.summary}, from {where}",
        )
    if result.location and result.location.path in side.tree.files:
        return result
    keys = result.config_keys
    if not keys and result.model in side.config.models:
        keys = ["models", result.model]
    if not (side.file and keys):
        return result
    return result.but(location=Location(path=side.file.path, line=side.file.line_of(*keys)))


def source_of(node: Node, files: tuple[str, ...]) -> Location | None:
    """Returns a node's innermost frame in the repository, whichever machine recorded its path."""
    for frame in reversed(node.frames):
        recorded = "/" + frame.path.replace("\\", "/").removeprefix("./")
        namesakes = _by_name(files).get(recorded.rpartition("/")[2], [])
        if installed := _INSTALLED.match(recorded):
            # Only the repository's own package, installed, counts: torch's linear.py does not.
            inside = recorded[installed.end() - 1 :]
            matches = [f for f in namesakes if inside.count("/") > 1 and f"/{f}".endswith(inside)]
        else:
            matches = [f for f in namesakes if recorded.endswith(f"/{f}")]
            # A relative path starts wherever the export was run.
            matches = matches or [f for f in namesakes if f"/{f}".endswith(recorded)]
        if matches:
            return Location(path=max(matches, key=len), line=frame.line)
    return None


@functools.lru_cache(maxsize=1)
def _by_name(files: tuple[str, ...]) -> dict[str, list[str]]:
    by_name = defaultdict(list)
    for path in files:
        by_name[path.rpartition("/")[2]].append(path)
    return by_name
