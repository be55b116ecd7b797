"""The run that a report came from: what only its caller knows of it, and where it is on GitHub."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from trt_ci.results import Report


@dataclass(frozen=True)
class FullRun:
    """The check of everything, on the commit of a partial run."""

    url: str
    report: Report
    problem: str | None = None


@dataclass(frozen=True)
class Origin:
    repository_url: str | None = None
    """Without it, the page has no links to GitHub."""
    pull_number: int | None = None
    problem: str | None = None
    """Why the check is red although the report passes."""
    suites: Sequence[str] = ()
    models: Sequence[str] = ()
    """What a partial run was limited to. Empty means no limit."""
    full_run: FullRun | None = None

    @property
    def partial(self) -> bool:
        return bool(self.suites or self.models)

    @property
    def pull_url(self) -> str | None:
        return self._url("pull", str(self.pull_number)) if self.pull_number else None

    def commit_url(self, commit: str) -> str | None:
        return self._url("commit", commit)

    def line_url(self, report: Report, path: str, line: int) -> str | None:
        file = report.head and self._url("blob", report.head, path)
        return f"{file}#L{line}" if file else None

    def _url(self, *parts: str) -> str | None:
        root = self.repository_url or ""
        if not root.startswith(("https://", "http://")):
            return None
        return "/".join([root, *(quote(part, errors="replace") for part in parts)])
