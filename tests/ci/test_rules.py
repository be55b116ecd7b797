import fnmatch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trt_ci.config.schema import Config, Rule
from trt_ci.report import Environment
from trt_ci.results import Result
from trt_ci.rules import apply_rules, glob_matches, stale_rules

L40 = Environment(backend="tensorrt", version="10.7.0.23", gpu="NVIDIA L40S")
FAILED = Result(
    id="m/accuracy/int8/engine",
    model="m",
    suite="accuracy",
    precision="int8",
    status="failed",
    evidence="executed",
    message="Off.",
)


def rule(match="m/accuracy", action="xfail", **when):
    return Rule(match=match, action=action, reason="Known", link="https://example.org/1", when=when)


@given(st.text("ab/*", max_size=6), st.text("ab/", max_size=8))
def test_a_star_works_as_in_a_shell(pattern, text):
    assert glob_matches(pattern, text) == fnmatch.fnmatchcase(text, pattern)


@pytest.mark.parametrize(
    ("given_rule", "status"),
    [
        (rule(), "xfailed"),
        (rule("*/int8*", "skip"), "skipped"),
        (rule("m/accuracy/int"), "failed"),
        (rule(tensorrt=">=10,<10.8"), "xfailed"),
        (rule(tensorrt=">=10.8"), "failed"),
        (rule(backend="tensorrt-rtx"), "failed"),
        (rule(precision=["fp16", "int8"]), "xfailed"),
        (rule(precision="fp16"), "failed"),
        (rule(gpu=True), "xfailed"),
        (rule(gpu=False), "failed"),
        (rule(gpu="l40s"), "xfailed"),
        (rule(gpu="L4"), "failed"),
    ],
)
def test_when_a_rule_holds(given_rule, status):
    [ruled] = apply_rules([given_rule], [FAILED], L40)
    assert ruled.status == status
    assert (ruled.rule and ruled.rule.link) == (None if status == "failed" else given_rule.link)


def test_a_tensorrt_range_never_holds_for_onnx_runtime():
    cpu = Environment(backend="ort-cpu", version="1.32.0")
    assert apply_rules([rule(tensorrt="<10")], [FAILED], cpu) == [FAILED]


@pytest.mark.parametrize(
    ("given_rule", "status", "compared", "flag"),
    [
        (rule(), "failed", True, None),
        (rule(), "passed", True, "now passes"),
        (rule(), "not_run", True, None),
        (rule(action="skip"), "passed", True, None),
        (rule("other/*"), "failed", True, "matches nothing"),
        (rule("other/*", tensorrt="<10"), "failed", True, None),
        (rule("m/contract/*"), "failed", True, "matches nothing"),
        (rule("m/contract/*"), "failed", False, None),
    ],
)
def test_stale_rules_are_flagged(given_rule, status, compared, flag):
    flagged = stale_rules(
        Config(rules=[given_rule]),
        [FAILED.with_outcome(status, None if status == "not_run" else "built", "")],
        L40,
        [] if compared else ["contract"],
    )
    assert [result.summary for result in flagged] == (
        [f"{given_rule.match} {flag}"] if flag else []
    )


@pytest.mark.parametrize("gpu", [True, False])
def test_a_check_that_waits_for_a_gpu_keeps_a_rule_alive_only_if_a_target_has_one(gpu):
    results = [
        FAILED.but(status="passed"),
        FAILED.with_outcome("not_run", None, "", needs_gpu=True),
    ]
    config = Config(rules=[rule()], targets={"other": {"gpu": gpu}})
    assert bool(stale_rules(config, results, L40)) != gpu


def test_a_rule_that_another_target_may_need_is_not_offered_for_removal():
    passed, two = [FAILED.but(status="passed")], {"a": {}, "b": {"backend": "ort-cpu"}}
    rules = [rule(), rule(backend="tensorrt")]
    flagged = stale_rules(Config(rules=rules, targets=two), passed, L40)
    assert [len(result.candidate_fixes) for result in flagged] == [0, 1]
