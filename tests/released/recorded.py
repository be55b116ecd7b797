"""Reads the fixtures, and says what of a released report must survive."""

import json
from html.parser import HTMLParser
from importlib import import_module
from pathlib import Path

FIXTURES = Path(__file__).with_name("fixtures")
RELEASES = {"b99f048": FIXTURES, "630516a": FIXTURES / "630516a"}
RESULT_KEYS = {
    *("id", "model", "suite", "status", "evidence", "change", "message"),
    *("precision", "shape", "metrics", "nodes", "location", "rule", "reproducer", "base"),
    *("reused", "estimate", "rtx_only", "constant_operands"),
}


def recorded(name, release="b99f048"):
    return json.loads((RELEASES[release] / f"{name}.json").read_text(encoding="utf-8"))


def migrated(report):
    """A report of b99f048 as the bot's migration leaves it."""
    migration = import_module("trt_bot.store.migrations.versions.0008_typed_results")
    return report | {"results": list(map(migration.with_fields, report["results"]))}


def documented(report):
    results = [{k: v for k, v in r.items() if k in RESULT_KEYS} for r in report["results"]]
    kept = {key: report[key] for key in ("schema", "environment", "suggestions", "notes")}
    return kept | {"results": results}


def narrowed(value, like):
    """``value`` without the keys, at any depth, that ``like`` lacks."""
    if isinstance(value, dict) and isinstance(like, dict):
        return {key: narrowed(value[key], like[key]) for key in like if key in value}
    if isinstance(value, list) and isinstance(like, list) and len(value) == len(like):
        return list(map(narrowed, value, like))
    return value


class _Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.attributes = "", []
        self.feed(html)

    def handle_data(self, data):
        self.text += data

    def handle_starttag(self, tag, attributes):
        self.attributes += [value for _, value in attributes if value]


def missing_from_page(html, report):
    """The words and files of the report that its page does not show."""
    wanted = [note["message"] for note in report["notes"]]
    for suggestion in report["suggestions"]:
        wanted += [suggestion["title"], suggestion.get("cost", "")]
        wanted += [*suggestion["replacement"].split("\n"), *suggestion.get("mends", [])]
    for result in report["results"]:
        wanted += [result["id"], result["message"], *result.get("rule", {}).values()]
        wanted += [
            f"{s['path']}:{s['line']}" for n in result.get("nodes", []) if (s := n.get("source"))
        ]
        if reproducer := result.get("reproducer"):
            # JSON has the URL-safe alphabet of base64, and a data URL the standard one.
            content = reproducer["content"].translate(str.maketrans("-_", "+/"))
            wanted += [reproducer["file_name"], reproducer["command"], content]
    page = _Page(html)
    shown = "\n".join([page.text, *page.attributes])
    return [words for words in wanted if words not in shown]
