"""Reads the Python exception that ended a command from what the command printed."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from trt_ci.results import Location, Raised
from trt_runner.models.frames import own_frames

_COLOR = re.compile(r"\x1b\[[\d;]*m")
# torchrun, Docker and loggers put the same prefix on each line, and so does an exception group.
_HEADER = re.compile(r"(.*?)(?:Exception Group )?Traceback \(most recent call last\):\s*")
_FRAME = re.compile(r'\s+File "(.+)", line ([1-9]\d{0,8})(?:, in (.+))?')
_EXCEPTION = re.compile(r"([A-Za-z_][\w.<>]*)(?::\s*(.*))?")
_CAUSED = "The above exception was the direct cause of the following exception:"
_DURING = "During handling of the above exception, another exception occurred:"
_NOT_FATAL = re.compile(r"Exception ignored |Original traceback|Error in atexit")
_RELAYED = ("CalledProcessError", "ChildFailedError")
"""Raised by a Python wrapper of the command that failed."""
_AFTER_MESSAGE = re.compile(r"g?make(\[\d+\])?: |ninja: |error: Recipe |Exception ignored ")
_HOW_TO_DEBUG = re.compile(r"\s*(For (more|extended|C\+\+) |If you suspect ).*(TORCH|https:).*")
_GRAPH_DUMP = re.compile(r"\s*\[Caused by the value.*|,? scope: \S*(?: # \S+)?\s*", re.DOTALL)
"""What the tracer adds to a message of its TorchScript graph."""
_OPERATOR = re.compile(r"operator '?(\w+::\w+)")
_IN_GRAPH = r"# (\S+):([1-9]\d{0,8}):\d+"
"""How a printed TorchScript graph gives a node's source."""
_MOST_LINES, _MOST_CHARACTERS, _MOST_EXCEPTIONS = 6, 700, 3


@dataclass
class _Traceback:
    link: str
    """The line above it, which may chain it to the one before."""
    prefix: str = ""
    frames: list[Location] = field(default_factory=list)
    uncaught: bool = False
    type: str = ""
    lines: list[str] = field(default_factory=list)
    """The message, and all that was printed from there to the next traceback."""

    @property
    def text(self) -> str:
        return "\n".join(self.lines).strip()

    def repeats(self, other: "_Traceback") -> bool:
        opening = other.text.partition("\n")[0]
        return " " in opening and opening in self.text

    def add(self, line: str) -> None:
        line = line[len(self.prefix) :] if line.startswith(self.prefix.rstrip()) else line
        if self.type:
            self.lines.append(line)
        elif frame := _FRAME.fullmatch(line):
            if not self.frames:
                self.uncaught = frame[3] in (None, "<module>", "_run_module_as_main")
            self.frames.append(_location(frame[1], frame[2]))
        elif self.frames and (raised := _EXCEPTION.fullmatch(line)):
            self.type, self.lines = raised[1], [raised[2] or ""]


def raised_in(output: str, files: tuple[str, ...]) -> list[Raised]:
    """Returns the exception that ended a command, and then those chained to it that say more.

    Of exceptions that were raised one ``from`` another, the first cause leads. One that only
    repeats another's message, as those of PyTorch's exporters do, is left out.
    """
    text = _COLOR.sub("", output)
    chain = _fatal_chain(list(_tracebacks(text)))
    start = max((i for i, each in enumerate(chain) if each.link != _CAUSED), default=0)
    found: list[tuple[_Traceback, Raised]] = []
    for each in [*chain[start:], *reversed(chain[:start])]:
        if not any(each.repeats(other) for other, _ in found):
            # An exception's own frames start where it was caught.
            callers = [f for outer in chain[: chain.index(each) : -1] for f in outer.frames]
            frames = own_frames([*callers, *each.frames, *_named_frames(each.text, text)], files)
            once = list(dict.fromkeys(reversed(frames)))[::-1]
            raised = Raised(
                type=each.type, message=_message(each), frames=once, uncaught=chain[-1].uncaught
            )
            found.append((each, raised))
    return [raised for _, raised in found[:_MOST_EXCEPTIONS]]


def _tracebacks(text: str) -> Iterator[_Traceback]:
    found: list[_Traceback] = []
    above = ""
    for line in map(str.rstrip, text.splitlines()):
        if "Traceback" in line and (header := _HEADER.fullmatch(line)):
            link = next((link for link in (_CAUSED, _DURING) if above.endswith(link)), above)
            found.append(_Traceback(link, header[1].replace("+", "|")))
            continue
        # A syntax error in the main script has no header.
        if (frame := _FRAME.fullmatch(line)) and not frame[3] and (not found or found[-1].type):
            found.append(_Traceback(above))
        if found:
            found[-1].add(line)
        if line.strip() not in ("", found[-1].prefix.strip() if found else ""):
            above = line
    return (each for each in found if each.type and not _NOT_FATAL.search(each.link))


def _fatal_chain(tracebacks: list[_Traceback]) -> list[_Traceback]:
    chains: list[list[_Traceback]] = []
    for each in tracebacks:
        if not (chains and each.link in (_CAUSED, _DURING)):
            chains.append([])
        chains[-1].append(each)
    own = [chain for chain in chains if not any(each.type.endswith(_RELAYED) for each in chain)]
    uncaught = [chain for chain in own if chain[-1].uncaught]
    return next(reversed(uncaught or own), [])


def _named_frames(message: str, output: str) -> list[Location]:
    """Returns the lines of source that an exporter's message points at, outermost first."""
    places = [frame.group(1, 2) for frame in _FRAME.finditer(message)]
    places += re.findall(_IN_GRAPH, message)[:1]
    if operator := _OPERATOR.search(message):
        places += re.findall(rf"= {operator[1]}_?[(\[].*{_IN_GRAPH}", output)[:1]
    return [_location(path, line) for path, line in places]


def _location(path: str, line: str) -> Location:
    return Location(path=posixpath.normpath(path), line=int(line))


def _message(traceback: _Traceback) -> str:
    """Returns the message's first paragraph, less PyTorch's hints on how to debug PyTorch."""
    lines = _GRAPH_DUMP.sub("", traceback.text).splitlines()
    paragraph = takewhile(lambda line: line and not _AFTER_MESSAGE.match(line), lines)
    kept = [line for line in (_HOW_TO_DEBUG.sub("", line) for line in paragraph) if line]
    message = "\n".join(line for line in kept[:_MOST_LINES] if line not in (_CAUSED, _DURING))
    return message if len(message) <= _MOST_CHARACTERS else f"{message[:_MOST_CHARACTERS]}…"
