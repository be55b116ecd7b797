"""The report as JUnit XML, which fails exactly when the check does."""

from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from trt_ci.render.escape import visible, visible_lines
from trt_ci.report import Report
from trt_ci.results import Result
from trt_ci.summary.findings import Check
from trt_ci.summary.selection import grouped
from trt_ci.summary.summary import summarize


def render_junit(report: Report) -> str:
    root = Element("testsuites", _totals(report.results), name="trtbot")
    checks = summarize(report).checks
    for name, own in grouped(checks, lambda check: check.result.model or "repository").items():
        results = [check.result for check in own]
        suite = SubElement(root, "testsuite", _totals(results), name=visible(name))
        properties = SubElement(suite, "properties")
        for key, value in report.environment.model_dump(exclude_none=True).items():
            SubElement(properties, "property", name=key, value=visible(value))
        suite.extend(_case(name, check) for check in own)
    ElementTree.indent(root)
    body = ElementTree.tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _case(suite: str, check: Check) -> Element:
    result = check.result
    case = Element(
        "testcase", name=visible(result.id), classname=visible(f"{suite}.{result.suite}")
    )
    if result.location:
        case.set("file", visible(result.location.path))
        case.set("line", str(result.location.line))
    message = check.message
    if result.status == "failed" and not result.blocks:
        message = f"Fails on base too. {message}"
    elif result.status in ("warned", "xfailed", "not_run"):
        message = f"{check.standing.word.capitalize()}: {message}"
    if result.rule:
        message += f" {check.rule} {result.rule.link or ''}".rstrip()
    if check.evidence:
        message += f" Evidence: {check.evidence}."
    if tag := _tag(result):
        SubElement(case, tag, message=visible(message)).text = visible_lines(message)
    else:
        SubElement(case, "system-out").text = visible_lines(message)
    return case


def _tag(result: Result) -> str | None:
    if result.blocks:
        return "failure"
    if result.status == "error":
        return "error"
    return None if result.status in ("passed", "warned") else "skipped"


def _totals(results: Sequence[Result]) -> dict[str, str]:
    tags = Counter(map(_tag, results))
    return {
        "tests": str(len(results)),
        "failures": str(tags["failure"]),
        "errors": str(tags["error"]),
        "skipped": str(tags["skipped"]),
    }
