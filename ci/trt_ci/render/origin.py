"""The run that a report came from: what only its caller knows of it, and where it is on GitHub."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from trt_ci.report import Report
from trt_ci.summary.summary import BY_OPTION_OR_LABEL, Summary, summarize
from trt_ci.vocabulary import SUITES
from trt_ci.wording import listing


@dataclass(frozen=True)
class FullRun:
    """The check of everything, on the commit of a partial run."""

    url: str
    report: Report
    problem: str | None = None

    @property
    def verdict(self) -> str:
        return Origin(problem=self.problem).headline(summarize(self.report))[0]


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
    accepting: str = BY_OPTION_OR_LABEL
    """How its reader accepts a change."""

    @property
    def partial(self) -> bool:
        return bool(self.suites or self.models)

    @property
    def left_out(self) -> str:
        """Returns what a partial run says nothing about."""
        others = [suite for suite in SUITES if self.suites and suite not in self.suites]
        parts = [f"the suites {listing(others, len(others))}"] if others else []
        parts += [f"every model but {listing(self.models)}"] if self.models else []
        return "; ".join(parts) or "nothing"

    def headline(self, summary: Summary) -> tuple[str, str]:
        """Returns the verdict and its tone, which is green only for a whole check that is."""
        report, verdict = summary.report, summary.title
        tone = "good" if report.outcome == "passed" else "bad"
        if self.problem and tone == "good":
            on_gpu = report.executed and report.environment.gpu
            verdict = "the check did not pass" if on_gpu else "nothing was executed on a GPU"
            tone = "bad"
        if self.partial:
            return f"partial run, {verdict}", "info" if tone == "good" else tone
        return verdict, tone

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
