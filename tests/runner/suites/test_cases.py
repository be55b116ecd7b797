"""Pull requests modelled on public bug reports, and harmless ones."""

import json
import resource

import pytest

from tests.support import shipped_cases
from tests.support.cases import CASES
from tests.support.repository import having

TOO_LARGE = "tensor_over_2g_elements"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.build.__name__)
def test_a_failure_is_named_and_a_harmless_change_passes(repo, case):
    repo.holding(
        case.build(False),
        dims=case.dims,
        inputs={name: {"range": ends} for name, ends in case.ranges.items()},
        precisions=[case.precision or "fp32"],
    ).commit()

    report = repo.write("m.onnx", case.build(True)).check("main")

    failures = having(report, "failed")
    said = " ".join(failure.message for failure in failures).lower()
    assert report.exit_status == int(case.regression)
    assert [word for word in case.mentions if word.lower() not in said] == []
    assert {failure.change for failure in failures} == ({"regressed"} if case.regression else set())
    assert not having(report, "error")
    assert not report.executed


def _in_twelve_gigabytes():
    resource.setrlimit(resource.RLIMIT_AS, (12 * 10**9,) * 2)


def _as_parameter(case):
    name = case.build.__name__
    return pytest.param(case, id=name, marks=[pytest.mark.slow] if name == TOO_LARGE else [])


@pytest.mark.parametrize("case", list(map(_as_parameter, shipped_cases.CASES)))
def test_what_a_team_ships_is_judged(repo, case):
    top = {"targets": {"device": {"tensorrt": case.tensorrt}}} if case.tensorrt else None
    repo.holding(case.build(False), top, dims=case.dims).commit()

    repo.write("m.onnx", case.build(True))
    if case.build.__name__ == TOO_LARGE:
        done = repo.command("--base", "main", "--format", "json", preexec_fn=_in_twelve_gigabytes)
        exit_status, results = done.returncode, json.loads(done.stdout)["results"]
    else:
        report = repo.check("main")
        exit_status, results = report.exit_status, [each.model_dump() for each in report.results]

    enough = ("failed", "warned") if case.warning else ("failed",)
    found = [r for r in results if r["status"] in enough]
    said = " ".join(r["message"] for r in found if r["suite"] == case.suite).lower()
    assert [word for word in case.mentions if word not in said] == []
    assert case.warning or exit_status == int(bool(case.mentions))
    errors = [r["message"] for r in results if r["status"] == "error" and r["suite"] != "drift"]
    # What does not fit in memory is not checked, and one result says which tensor that is.
    assert len(errors) <= case.warning and all(case.mentions[0] in error for error in errors)
