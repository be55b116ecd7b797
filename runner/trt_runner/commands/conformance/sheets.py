"""The CSV files of ONNX's Backend Scoreboard: a row an operator or model, a column a backend."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from trt_ci.errors import TrtbotError, UsageError
from trt_runner.commands.conformance.scoreboard import Outcome, Summary
from trt_runner.suites.conformance.catalog import Schema

_SUMMARY, _SKIPPED = "Summary", "Skipped!"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass
class _Sheet:
    header: list[str]
    rows: dict[str, dict[str, str]]

    def with_column(self, backend: str, cells: dict[str, str], summary: str) -> list[list[str]]:
        """Returns the rows with this backend's column replaced whole, and the others' kept."""
        header = self.header if backend in self.header else [*self.header, backend]
        names = [*(name for name in self.rows | cells if name != _SUMMARY), _SUMMARY]
        ours, lines = cells | {_SUMMARY: summary}, [header]
        for name in names:
            row = self.rows.get(name, {}) | {backend: ours.get(name, _SKIPPED)}
            blank = "" if name == _SUMMARY else _SKIPPED
            lines.append([name, *(row.get(column, blank) for column in header[1:])])
        return lines


def check_folder(folder: Path) -> None:
    """Finds before a long run what would stop ``write_sheets`` after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    _read(folder / "nodes.csv", "Op")
    _read(folder / "models.csv", "Model")


def write_sheets(
    folder: Path,
    backend: str,
    outcomes: Sequence[Outcome],
    summary: Summary,
    schemas: Sequence[Schema],
) -> None:
    passed = {operator for operator, covered in summary.coverage.items() if covered.passed_in_all}
    standard = sorted(schema.operator for schema in schemas if schema.domain in ("", "ai.onnx"))
    nodes = {
        operator: _word(operator in passed) if operator in summary.coverage else _SKIPPED
        for operator in standard
    }
    light = [(case, r.status == "passed") for case, r in outcomes if case.kind == "light"]
    models = {
        case.graph: f"{len(passed & case.uses.keys())}/{len(case.uses)} nodes covered: {_word(ok)}"
        for case, ok in light
    }
    node_total = f"{len(passed & nodes.keys())}/{len(nodes)} node tests passed"
    model_total = f"{sum(ok for _, ok in light)}/{len(light)} model tests passed"
    for name, key, cells, total in (
        ("nodes.csv", "Op", nodes, node_total),
        ("models.csv", "Model", models, model_total),
    ):
        _write(folder / name, _read(folder / name, key).with_column(backend, cells, total))
    _write(folder / "metadata.csv", [["Latest Update", datetime.now(timezone.utc).isoformat(" ")]])


def _word(passed: bool) -> str:
    return "Passed!" if passed else "Failed!"


def _read(path: Path, key: str) -> _Sheet:
    def unusable(why: object) -> UsageError:
        return UsageError(f"{path} is no Scoreboard file: {why}. Fix it, or use another folder.")

    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            header, *lines = [line for line in csv.reader(file) if line] or [[key]]
    except FileNotFoundError:
        return _Sheet([key], {})
    except (OSError, UnicodeError, csv.Error) as error:
        raise unusable(error) from None
    if header[0] != key:
        raise unusable(f"its first column is not {key}")
    rows = {line[0]: dict(zip(header, line, strict=False)) for line in lines}
    if len(rows) < len(lines) or len(set(header)) < len(header):
        raise unusable("it has a row or a column twice")
    if any(len(line) > len(header) for line in lines):
        raise unusable("a row is longer than the header")
    return _Sheet(header, rows)


def _write(path: Path, lines: list[list[str]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell for cell in line]
        for line in lines
    )
    # Through another file, so that a full disk cannot lose the other backends' columns.
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.write_text(text.getvalue(), encoding="utf-8", newline="")
        draft.replace(path)
    except OSError as error:
        raise TrtbotError(f"Cannot write {path}: {error.strerror}.") from None
