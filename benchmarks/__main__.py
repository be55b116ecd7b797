"""``python -m benchmarks [NAME ...]`` prints each figure. A missed target exits with 1."""

import importlib
import sys

from tabulate import tabulate

from benchmarks.row import Row

NAMES = (
    "minilm",
    "public_models",
    "sweep",
    "repair",
    "rewrite",
    "last_release",
    "conformance",
    "round_trip",
    "webhooks",
    "growth",
    "large_graph",
    "large_repository",
    "stored_runs",
    "latency",
    "environments",
    "libraries",
)


def _cells(row: Row) -> list[str]:
    bounds = (("at most", row.at_most), ("at least", row.at_least))
    target = " and ".join(f"{words} {bound:g}" for words, bound in bounds if bound is not None)
    return [
        row.work,
        f"{row.ours:.4g} {row.unit}",
        f"{row.reference:.4g} {row.unit}",
        f"{row.figure:+.2f} {row.unit}" if row.difference else f"{row.figure:.2f}",
        target if row.met else f"MISSED: {target}",
        row.remark,
    ]


def main() -> int:
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from {', '.join(NAMES)}.")
    rows: list[Row] = []
    for name in sys.argv[1:] or NAMES:
        print(f"Measuring {name}", file=sys.stderr)
        rows += importlib.import_module(f"benchmarks.{name}").measure()
    headers = ["Work", "trtbot", "Against", "Figure", "Target", "Remark"]
    print(tabulate(map(_cells, rows), headers, tablefmt="github", disable_numparse=True))
    return int(not all(row.met for row in rows))


sys.exit(main())
