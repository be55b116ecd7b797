"""Finds the line of the repository at which a test failed."""

import posixpath
import re
from collections.abc import Iterable

from trt_ci.results import Location
from trt_ci.summary.selection import grouped
from trt_runner.suites.tests.junit import Case

_FRAME = re.compile(
    r"""
    ^(?P<path>[^\s:>][^:\n]{0,300}):(?P<line>[1-9]\d{0,7})(?::|$)      # pytest, GoogleTest
    | ^[E\ ]{0,12}File\ "(?P<file>[^"\n]{1,300})",\ line\ (?P<number>[1-9]\d{0,7})    # Python
    """,
    re.MULTILINE | re.VERBOSE,
)
_INSTALLED = re.compile(r"/(?:site|dist)-packages/|/lib/python[\d.]*/|^/usr/")


class Places:
    def __init__(self, files: Iterable[str]) -> None:
        self._by_name = grouped(files, posixpath.basename)

    def of(self, case: Case) -> Location | None:
        """Returns the line in the test's own file, since many tests fail in one shared helper."""
        frames = [
            Location(path=path, line=int(frame["line"] or frame["number"]))
            for frame in _FRAME.finditer(case.text)
            if (path := self._tracked(frame["path"] or frame["file"]))
        ]
        if not frames:
            path = self._tracked(case.file)
            return Location(path=path, line=case.line) if path and case.line else None
        # Python lists the calls that led to one failure, and C++ one failure after another.
        own = [frame for frame in frames if frame.path == frames[0].path]
        return own[-1] if own[0].path.endswith(".py") else own[0]

    def _tracked(self, written: str) -> str | None:
        """Returns the tracked file that a path names. A relative one may start in any folder."""
        if _INSTALLED.search(written):
            return None
        path = re.sub(r"^(\.\./)+", "", posixpath.normpath(written))
        namesakes = self._by_name.get(posixpath.basename(path), [])
        if path in namesakes:
            return path
        found = [each for each in namesakes if each.endswith(f"/{path}")]
        return found[0] if len(found) == 1 else None
