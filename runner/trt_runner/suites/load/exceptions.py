"""Words a failed command by the exception that ended it, and the repository's line behind that."""

import textwrap
from contextlib import suppress
from itertools import islice

from trt_ci.results import Location, Raised, Result
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.isolation.sandbox import Finished
from trt_runner.workspace.tree import Tree

_CALLERS, _LAST_LINES = 3, 3
_SUMMARY_LENGTH, _CODE_LENGTH = 70, 200


def with_exception(failure: Result, raised: list[Raised], finished: Finished, tree: Tree) -> Result:
    """Returns a command's failure with its exception, and the lines of code that led to that."""
    first, *chained = raised
    line = first.frames[-1] if first.frames else None
    at = f" at {_place(line)}" if line else ""
    lines = [f"{failure.message} It raised {_name(first)}{at}:", first.message]
    for frame in first.frames[::-1][: 1 + _CALLERS]:
        lines.append(
            f"{'At' if frame is line else 'Called from'} {_place(frame)}: {_code(frame, tree)}"
        )
    for other in chained:
        place = f" at {_place(other.frames[-1])}" if other.frames else ""
        lines.append(f"Chained to it is {_name(other)}{place}: {other.message}")
    if last := _last_lines(finished, first, "\n".join(lines)):
        lines += ["Its output ends:", *last]
    gist = textwrap.shorten(first.message.partition("\n")[0], _SUMMARY_LENGTH, placeholder="…")
    # A KeyError's message, for one, says nothing by itself.
    gist = gist if " " in gist else f"{_name(first)} {gist}".strip()
    return failure.but(
        message="\n".join(filter(None, lines)),
        summary=f"{failure.summary}{at}: {gist}",
        location=line,
        raised=raised,
    )


def _last_lines(finished: Finished, raised: Raised, shown: str) -> list[str]:
    """Returns the output's end, where that may tell of another cause than the exception."""
    last = finished.tail.splitlines()[-_LAST_LINES:]
    if finished.cut_short or not raised.uncaught:
        return last
    # Code at a script's top level may print an exception, go on, and fail without one.
    is_exporters = raised.type.startswith("torch.") or "full stack trace above" in finished.tail
    return [] if is_exporters or last[-1].rpartition(": ")[2] in shown else last[-1:]


def _code(location: Location, tree: Tree) -> str:
    with suppress(OSError, OutsideRepositoryError):
        with locate(tree.root, location.path).open(errors="replace") as file:
            code = "".join(islice(file, location.line - 1, location.line))
        return code.strip()[:_CODE_LENGTH]
    return ""


def _name(raised: Raised) -> str:
    return raised.type.rpartition(".")[2]


def _place(location: Location) -> str:
    return f"{location.path}:{location.line}"
