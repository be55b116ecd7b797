"""The report page: one HTML file that needs nothing from outside."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources

import jinja2

from trt_ci.render import commands, escape, figures
from trt_ci.render import history as past
from trt_ci.render.figures import metric_changes
from trt_ci.render.graph_drawing import drawing
from trt_ci.render.history import HistoryPoint
from trt_ci.render.origin import Origin
from trt_ci.render.plots import Plot, error_plots, latency_plots
from trt_ci.render.shape_plot import fails_at_a_shape, shape_plots
from trt_ci.report import Environment, Report
from trt_ci.results import Result
from trt_ci.summary.selection import compared, grouped, is_probe
from trt_ci.summary.standing import IN_PART, PASSED, WARNING
from trt_ci.summary.summary import summarize
from trt_ci.wording import count, listing


def _asset(name: str) -> str:
    return (resources.files(__package__) / "templates" / name).read_text(encoding="utf-8")


def hash_source(content: str) -> str:
    """Returns the Content-Security-Policy source that admits exactly this style or script."""
    return f"'sha256-{b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"


STYLE = _asset("site.css") + _asset("page.css")
"""Shared with the bot's pages. It goes, unescaped and alone, into a ``<style>`` element."""
_SCRIPT = _asset("page.js")
_FILE_POLICY = (
    f"default-src 'none'; style-src {hash_source(STYLE)}; "
    f"script-src {hash_source(_SCRIPT)}; img-src data:; base-uri 'none'; form-action 'none'"
)
CONTENT_SECURITY_POLICY = f"{_FILE_POLICY}; frame-ancestors 'none'"
"""The header to send with the page. It admits the page's own style and script, and no other."""


def render_page(
    report: Report,
    *,
    title: str,
    log: str = "",
    history: Sequence[HistoryPoint] = (),
    origin: Origin | None = None,
) -> str:
    origin = origin or Origin()
    by_model = grouped(report.results, lambda result: result.model)
    summary = summarize(report, origin.accepting)
    names = [model.name for model in summary.models]
    tracks = past.arrange(history, names)

    def drawn(
        plots: Callable[[Sequence[Result], Environment], list[Plot]],
    ) -> list[tuple[str, Plot]]:
        found = [(n, p) for n in names for p in plots(by_model.get(n, []), report.environment)]
        return sorted(found, key=lambda pair: pair[1].standing)

    return template().render(
        report=report,
        origin=origin,
        title=title,
        log=log,
        summary=summary,
        compared=compared(report),
        number={name: number for number, name in enumerate(names)},
        shapes=drawn(shape_plots),
        errors=drawn(error_plots),
        latency=drawn(latency_plots),
        bars={
            name: found
            for name in names
            if (found := metric_changes(by_model.get(name, []), report.environment))
        },
        history=tracks,
        legend=past.legend(tracks),
        checks=sorted(summary.checks, key=lambda check: (check.standing, is_probe(check.result))),
        failing_shapes={r.group: r for r in report.results if fails_at_a_shape(r)},
    )


@cache
def template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: escape.visible_lines(value) if type(value) is str else value,
    )
    environment.globals.update(
        style=STYLE,
        script=_SCRIPT,
        policy=_FILE_POLICY,
        count=count,
        listing=listing,
        PASSED=PASSED,
        WARNING=WARNING,
        IN_PART=IN_PART,
        figures=figures,
        commands=commands,
        drawing=drawing,
    )
    environment.filters.update(
        base64=_base64, code_spans=re.compile(r"`([^`\n]+)`").split, url=escape.url
    )
    return environment.get_template("page.html")


def _base64(content: bytes | str) -> str:
    """Encodes a file to download, or text to copy, which must not be escaped for display."""
    raw = content.encode(errors="replace") if isinstance(content, str) else content
    return b64encode(raw).decode()
