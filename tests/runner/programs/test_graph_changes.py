"""What changed in a program's graph."""

import pytest

from trt_runner.models.graph_diff import GraphDiff
from trt_runner.models.pt2.graph import ProgramGraph
from trt_runner.suites.drift.graph.changes import graph_result
from trt_runner.suites.step import Step


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        ("dense", "narrow", ""),
        ("gain", "gain", ""),
        ("dense", "relu", "added relu (aten.relu.default) after linear"),
        ("decaying", "decaying", "other 0.9 → -5"),
    ],
)
def test_a_program_s_changes_are_listed(exported, base, head, expected):
    files = exported / f"base/{base}.pt2", exported / f"head/{head}.pt2"
    diff = GraphDiff(*(ProgramGraph(file).outline() for file in files))
    results = graph_result(Step(model="m", suite="drift"), diff, other_exporter=False)
    changes = [change for result in results for change in result.graph_changes]
    assert len(changes) == bool(expected)
    assert all(change.text.endswith(expected) and change.node.frames for change in changes)
