"""Reads the warnings of PyTorch's tracer from what an export printed."""

import posixpath
import re

from trt_ci.results import Location, Record
from trt_runner.models.frames import in_library, own_path

# Python prints a warning's line of code below it, indented by two spaces.
_WARNING = re.compile(r"^(\S.*?):([1-9]\d{0,8}): TracerWarning: (.+)(?:\n  (\S.*))?", re.M)


class TracerWarning(Record):
    location: Location
    text: str
    """Its first sentence."""
    code: str
    is_own: bool
    """It is about a file of the repository, and not of a library."""

    @property
    def place(self) -> str:
        return f"{self.location.path}:{self.location.line}"

    @property
    def identity(self) -> str:
        """The same wherever in its file the line moves."""
        return f"{self.location.path}: {self.code or self.text}"


def tracer_warnings(output: str, files: tuple[str, ...]) -> list[TracerWarning]:
    """Returns one warning for each line of code. ``files`` are the repository's."""
    found: dict[str, TracerWarning] = {}
    lines = "\n".join(output.splitlines()) if "TracerWarning" in output else ""
    for printed, line, text, code in _WARNING.findall(lines):
        path = posixpath.normpath(printed)
        own = own_path(path, files)
        warning = TracerWarning(
            location=Location(path=own or in_library(path), line=int(line)),
            text=text.strip().partition(". ")[0].rstrip("."),
            code=code.strip(),
            is_own=bool(own),
        )
        found.setdefault(warning.place, warning)
    return list(found.values())
