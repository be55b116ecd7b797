"""Which configs ask less than others."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trt_ci.config.fields import Section
from trt_ci.config.file import read_config, valid_part
from trt_ci.config.model import Dim, Input, OutputTolerance, ToleranceConfig
from trt_ci.config.schema import Condition, Config, Formatter, OwnTests, Python, Rule
from trt_ci.demands.comparison import DIRECTIONS, Demands, compare, renamed_tests
from trt_ci.demands.rules import CONDITION_ORDERS, RULE_ORDERS, new_rules, rules_in_force


def read(text):
    return read_config(text.encode(), "trtbot.yml").config


def lowered(base, head, renames=()):
    before, after = read(base), read(head)
    found = compare(Demands(before, before.models, dict(renames)), Demands(after, after.models))
    return [f"{'.'.join(map(str, each.keys))}: {each.base} → {each.head}" for each in found]


def with_model(keys="", top=""):
    return f"models:\n  m: {{path: m.onnx, {keys}}}\n{top}"


def test_every_key_of_the_config_has_a_direction():
    def sections(parent):
        return {each for child in parent.__subclasses__() for each in (child, *sections(child))}

    declared = {section: set(keys) for section, keys in DIRECTIONS.items()}
    declared |= {Rule: set(RULE_ORDERS), Condition: set(CONDITION_ORDERS)}
    # One direction compares all the keys of each of these, and must learn of a new one.
    declared |= {
        Dim: {"min", "opt", "max", "multiple_of"},
        Input: {"range", "values"},
        OutputTolerance: {"rtol", "atol"},
        ToleranceConfig: {"rtol", "atol", "outputs"},
        OwnTests: {"run", "junit"},
        Python: {"requirements", "project", "extras", "groups", "packages", "version"},
        Formatter: {"name", "run"},
    }
    assert declared == {section: set(section.model_fields) for section in sections(Section)}


SEQ = "dims: {seq: [2, 8, 64]}"
FP16 = "precisions: fp16"


@pytest.mark.parametrize(
    ("more", "less", "said"),
    [
        (SEQ, "dims: {seq: [2, 8, 32]}", "dims.seq: [2, 8, 64] → [2, 8, 32]"),
        (SEQ, "dims: {seq: {min: 2, opt: 8, max: 64, multiple_of: 2}}", "multiple_of: 2}"),
        (SEQ, "", "dims.seq: [2, 8, 64] → not set"),
        (SEQ, "profiles: {a: {seq: [2, 8, 16]}, b: {seq: [18, 32, 64]}}", "16] and [18,"),
        ("profiles: {a: {n: 1}, b: {n: 2}}", "profiles: {a: {n: 1}}", "profiles.b.n: [2, 2, 2]"),
        (
            "dims: {a: [1, 1, 2], b: [1, 1, 2]}",
            "profiles: {p: {a: 1, b: [1, 1, 2]}, q: {a: [1, 1, 2], b: 1}}",
            "dims: {a: [1, 1, 2], b: [1, 1, 2]} → {p:",
        ),
        ("precisions: [fp32, fp16]", "", "precisions: [fp32, fp16] → [fp32]"),
        (FP16, FP16 + ", keep_fp32: '*'", "keep_fp32: not set → [*]"),
        (FP16, FP16 + ", tolerance: {fp16: {atol: 1}}", "tolerance.fp16.atol: 0.02 → 1"),
        ("", "tolerance: {fp32: {outputs: {box*: {rtol: 1}}}}", "outputs.box*.rtol: 0.001 → 1"),
        ("tolerance: {fp32: {rtol: 0.0001}}", "", "fp32.rtol: 0.0001 → 0.001"),
        ("inputs: {i: {range: [0, 99]}}", "inputs: {i: {range: [0, 9]}}", "{range: [0, 9]}"),
        ("inputs: {i: {range: [0, 9]}}", "inputs: {i: {values: [[0, 1], [1, 1], [9, 9]]}}", ".i:"),
        ("inputs: {i: {range: [0, 9]}}", "", "inputs.i: {range: [0, 9]} → not set"),
        ("export: make", "", "export: make → not set"),
        ("export: make", "export: TRTBOT_LEGACY_EXPORT=1 make", "→ TRTBOT_LEGACY_EXPORT=1 make"),
        ("export: make", "export: TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 make", "make → TORCH_"),
        ("reference: 'n.py:load'", "", "reference: n.py:load → not set"),
        ("triton: config.pbtxt", "", "triton: config.pbtxt → not set"),
        ("samples: s.npz", "", "samples: s.npz → not set"),
        ("", "probes: 3", "probes: 24 → 3"),
        ("dataset: {path: d}", "", "dataset: {path: d} → not set"),
        ("dataset: {path: d}", "dataset: {path: d, max_drop: 0.5}", "max_drop: 0.01 → 0.5"),
        ("dataset: {path: d}", "dataset: {path: d, ignore_label: 3}", "label: not set → 3"),
        ("dataset: {path: d, expected: 0.9}", "dataset: {path: d, expected: 0.8}", "0.9 → 0.8"),
        ("dataset: {path: d, expected: 1}", "dataset: {path: d, expected: 1, tolerance: 1}", "→ 1"),
        ("drift: forbid", "drift: {min_cosine: 1}", "drift: forbid → {min_cosine: 1}"),
        ("drift: {min_cosine: 0.99}", "drift: {min_cosine: 0.9}", "min_cosine: 0.99 → 0.9"),
        ("drift: {min_cosine: 0.5}", "", "min_cosine: 0.5 → not set"),
        ("budget: {flops: +5%}", "budget: {flops: +6%}", "budget.flops: +5% → +6%"),
        ("budget: {flops: +5%}", "", "budget.flops: +5% → not set"),
        ("budget: {plan_size: 900 MB}", "budget: {plan_size: 1 GB}", "900 MB → 1 GB"),
        ("", "budget: {latency: +50%}", "budget.latency: +10% → +50%"),
        ("budget: {latency: 5 ms}", "", "budget.latency: 5 ms → not set"),
        (
            SEQ + ", budget: {flops: 1 G}",
            "dims: {seq: [2, 4, 64]}, budget: {flops: 1 G}",
            "dims.seq.opt: 8 → 4",
        ),
    ],
)
def test_a_model_that_asks_less_is_named_with_both_values(more, less, said):
    [found] = lowered(with_model(more), with_model(less))
    assert found.startswith("models.m.") and said in found
    assert lowered(with_model(less), with_model(more)) == []


TESTS = "tests: {own: {run: make test, junit: out.xml}}\n"
RULE = "rules: [{match: m/coverage, action: xfail, reason: r}]"


@pytest.mark.parametrize(
    ("more", "less", "said"),
    [
        ("  n: {path: n.onnx}", "", "models.n: {path: n.onnx} → not set"),
        ("", RULE, "rules.m/coverage: not set → {action: xfail}"),
        (RULE, RULE.replace("xfail", "skip"), "{action: xfail} → {action: skip}"),
        ("", "suites: [load]", "suites: not set → [load]"),
        ("suites: [load, conformance]", "suites: [load]", "[load, conformance] → [load]"),
        (TESTS, "", "tests.own: {run: make test, junit: [out.xml]} → not set"),
        (TESTS + "suites: [load, tests]", TESTS + "suites: load", "[load, tests] → [load]"),
        ("conformance: {}", "", "conformance: {} → not set"),
        ("conformance: {}", "conformance: {match: test_a*}", "match: * → test_a*"),
        ("targets: {a: {gpu: true}}", "targets: {a: {}}", "targets.a.gpu: true → false"),
        ("targets: {a: {}, b: {runs_on: l4}}", "targets: {a: {}}", "b: {runs_on: l4} → not set"),
        ("targets: {a: {tensorrt: '10.3'}}", "", "targets.a: {tensorrt: 10.3} → not set"),
        ("targets: {a: {backend: tensorrt}}", "targets: {a: {}}", "tensorrt → auto"),
        ("", "targets: {a: {backend: ort-cpu}}", "targets: not set → {a: {backend: ort-cpu}}"),
        ("targets: {a: {}}", "targets: {a: {exclude_ops: Relu}}", "[] → [Relu]"),
        ("targets: {a: {}}", "targets: {a: {env: {TRTBOT_LEGACY_EXPORT: '1'}}}", "a.env: {} → {"),
        ("targets: {a: {allow_fallback: false}}", "targets: {a: {}}", "false → true"),
    ],
)
def test_a_repository_that_asks_less_is_named_with_both_values(more, less, said):
    [found] = lowered(with_model(top=more), with_model(top=less))
    assert said in found
    assert lowered(with_model(top=less), with_model(top=more)) == []


@pytest.mark.parametrize(
    ("base", "head"),
    [
        ("drift: {min_cosine: 0.99}", "drift: {min_agreement: 1}"),
        ("budget: {flops: +5%}", "budget: {flops: 1 G}"),
        ("dataset: {path: d}", "dataset: {path: e}"),
        ("dataset: {path: d}", "dataset: {path: d, metric: top5}"),
        ("reference: 'n.py:load'", "reference: 'n.py:other'"),
    ],
)
def test_a_value_that_has_no_order_asks_less_either_way(base, head):
    assert len(lowered(with_model(base), with_model(head))) == 1
    assert len(lowered(with_model(head), with_model(base))) == 1


@pytest.mark.parametrize(
    ("base", "head"),
    [
        (with_model(SEQ), with_model("profiles: {a: {seq: [2, 8, 16]}, b: {seq: [17, 32, 64]}}")),
        (with_model("profiles: {a: {n: 1}}"), with_model("profiles: {b: {n: 1}}")),
        (with_model("precisions: [fp32, fp16]"), with_model("precisions: [fp16, fp32]")),
        (with_model("budget: {file_size: 1 GB}"), with_model("budget: {file_size: 1000 MB}")),
        (with_model(FP16), with_model(FP16 + ", keep_fp32: norm*, depends_on: src")),
        (with_model(), with_model(top="targets: {a: {needs: b}, b: {env: {A: b}}}")),
        (with_model(top="targets: {a: {gpu: true}}"), with_model(top="targets: {b: {gpu: true}}")),
        (with_model(top=RULE), with_model(top=RULE.replace("reason: r", "reason: other"))),
        (
            with_model(),
            with_model(top="suites: [load,contract,coverage,shapes,accuracy,drift,cost,latency]"),
        ),
    ],
)
def test_the_same_demands_in_other_words_are_no_less(base, head):
    assert lowered(base, head) == lowered(head, base) == []


def test_what_base_never_checked_may_have_any_setting():
    more = with_model("precisions: [fp32, int8], tolerance: {int8: {rtol: 1}}")
    assert lowered(with_model(), more) == lowered("", with_model(top=RULE)) == []


@st.composite
def dims(draw):
    step = draw(st.sampled_from([1, 1, 2, 3]))
    low, high = sorted(step * draw(st.integers(0, 6 // step)) for _ in range(2))
    return {"min": low, "opt": low, "max": high, "multiple_of": step}


PROFILE = st.fixed_dictionaries({"a": dims(), "b": dims()})


@given(PROFILE, st.lists(PROFILE, min_size=1, max_size=4))
def test_profiles_that_lack_a_shape_of_base_ask_less(base, head):
    def shapes(profile):
        sizes = (range(d["min"], d["max"] + 1, d["multiple_of"]) for d in map(profile.get, "ab"))
        return set(itertools.product(*sizes))

    lost = shapes(base).difference(*map(shapes, head))
    profiles = json.dumps(dict(enumerate(head)))
    found = lowered(with_model(f"dims: {json.dumps(base)}"), with_model(f"profiles: {profiles}"))
    assert found or not lost
    # Only sizes that alternate between two profiles' multiples are wrongly taken for lost.
    assert lost or not found or any(d["multiple_of"] > 1 for p in head for d in p.values())


def rule(match="m/coverage", action="xfail", **when):
    return Rule(match=match, action=action, reason="r", when=when)


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (rule(), rule("m")),
        (rule(), rule("*/coverage")),
        (rule("m/cov*/a"), rule("m/c*")),
        (rule(gpu=False), rule()),
        (rule(gpu="L4"), rule(gpu=True)),
        (rule(precision="fp16"), rule(precision=["int8", "fp16"])),
        (rule(backend="tensorrt"), rule()),
        (rule(tensorrt="<10.8"), rule(tensorrt="<=10.8")),
        (rule(tensorrt="<=10.8"), rule(tensorrt="<10.9")),
        (rule(tensorrt="==10.3.*"), rule(tensorrt=">=10.3")),
    ],
)
def test_a_widened_rule_is_new_and_base_s_stays_in_force(narrow, wide):
    assert new_rules([narrow], [wide], {}) == [wide]
    assert rules_in_force([narrow], [wide], {}) == [narrow]
    assert rules_in_force([wide], [narrow], {}) == [narrow]


def test_rules_follow_a_renamed_model_and_a_new_name_slips_under_none():
    assert new_rules([rule()], [rule("ranker/coverage")], {"m": "ranker"}) == []
    assert new_rules([rule("old*")], [rule("old*")], {"m": "old_m"}) == [rule("old*")]
    assert new_rules([rule("tests/a/t")], [rule("tests/b/t")], {"tests/a": "tests/b"}) == []
    merged = rule(precision=["fp16", "int8"])
    assert new_rules([rule(precision="int8"), rule(precision="fp16")], [merged], {}) == []


def test_a_command_of_tests_is_known_by_its_text_or_its_report():
    first, second = OwnTests(run="a", junit="out.xml"), OwnTests(run="b", junit="out.xml")
    assert renamed_tests({"a": first, "b": second}, {"c": second}) == {"b": "c"}
    assert renamed_tests({"a": first}, {"c": second}) == {"a": "c"}
    assert renamed_tests({"a": first, "b": second}, {"b": second}) == {}


VALID = "models:\n  m:\n    path: m.onnx\n    drift: forbid\n"


@pytest.mark.parametrize(
    "text",
    [
        VALID.replace("drift", "drfit"),
        VALID + "    probes: many\n    zzz: 1\n",
        VALID + "  n: {dims: {}}\nrules: [{match: a}]\n",
        VALID.replace("    drift", "    dims: {a: [1, 2\n    drift"),
        VALID.replace("    path", "\tpath"),
        VALID + "    drift: forbid\n",
    ],
)
def test_an_invalid_config_still_asks_what_can_be_understood(text):
    assert valid_part(text.encode(), "trtbot.yml") == read(VALID)


@given(st.binary(max_size=40) | st.text('ab:{[ \n"-*', max_size=40).map(str.encode))
def test_any_bytes_have_a_valid_part(content):
    assert valid_part(content, "trtbot.yml") == Config()
