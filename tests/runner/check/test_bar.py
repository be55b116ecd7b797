"""A change cannot lower its own bar, and each model is compared with what it was."""

import json

import numpy as np
import pytest

from tests.support.repository import BATCH, by_id, healthy, model, normal
from trt_ci.acceptance import accept_all, bindable
from trt_ci.render.formats import FORMATS, render

QUICK = {"suites": ["contract"], "backend": "ort-cpu"}


def blocking(report):
    return [result.id for result in report.results if result.blocks]


def bound(report):
    return {result.id: content for result, content in bindable(report, "default")}


def rows(nodes="y = Tanh(x)", x="x", batch="batch", **weights):
    return model(f"g (float[{batch}, 8] {x}) => (float[{batch}, 8] y) {{ {nodes} }}", **weights)


def table(size):
    """Runs at a batch of up to ``size``."""
    nodes = "n = Shape<end = 1>(x) t = Slice(w, z, n, z) y = Add(x, t)"
    return rows(nodes, w=normal(size, 8), z=[0])


def models(repo, top=None, **entries):
    return repo.write("trtbot.yml", json.dumps({"models": entries, **(top or {})}))


def rules(*matches, action="skip"):
    return {"rules": [{"match": match, "action": action, "reason": "Later"} for match in matches]}


@pytest.mark.slow
def test_a_new_rule_hides_nothing_until_it_and_what_it_hides_are_accepted(repo):
    repo.holding(table(8), dims=BATCH).commit().holding(table(4), rules("*"), dims=BATCH)
    report = repo.check("main", suites=["shapes"], backend="ort-cpu")
    fault, rule = blocking(report)
    assert fault.startswith("m/shapes") and rule == "config/rules/*"
    assert "counts until it is accepted" in by_id(report, fault).message
    assert accept_all(report, "me").outcome == "passed" and not report.suggestions
    comment = render(report, "markdown")
    assert ", and restore what base checks (`config/rules/*`)" in comment
    assert "To accept the change as intended, run with `--accept`" in comment

    worse = repo.write("m.onnx", table(2)).check("main", suites=["shapes"], backend="ort-cpu")
    assert bound(worse).items() & bound(report).items() == {(rule, bound(report)[rule])}


def test_base_s_rule_still_applies_where_head_widens_it(repo):
    repo.holding(table(8), rules("m/shapes", action="xfail"), dims=BATCH).commit()
    repo.holding(table(4), rules("m"), dims=BATCH)
    report = repo.check("main", suites=["shapes"], backend="ort-cpu")
    assert blocking(report) == ["config/rules/m"]
    assert any(result.status == "xfailed" for result in report.results)


def test_a_lowered_key_has_both_values_and_is_bound_to_them(repo):
    text = "models:\n  m:\n    path: m.onnx\n    dims:\n      batch: [1, 4, %d]\n"
    repo.write("m.onnx", healthy()).write("trtbot.yml", text % 32).commit()
    report = repo.write("trtbot.yml", text % 16).check("main", **QUICK)
    result = by_id(report, "config/models/m/dims/batch")
    assert "`models.m.dims.batch` asks less: [1, 4, 32] on base, and [1, 4, 16]" in result.message
    assert (result.model, result.location.line, report.exit_status) == ("m", 5, 1)
    assert all("[1, 4, 16]" in render(report, form) for form in FORMATS)
    assert "checks less than base in 1 place" in render(report, "text")
    assert bound(repo.write("README", "words").check("main", **QUICK)) == bound(report)
    assert bound(repo.write("trtbot.yml", text % 8).check("main", **QUICK)) != bound(report)


def test_a_deleted_config_is_red_with_nothing_left_to_check(repo):
    repo.write("trtbot.yml", "tests: {own: {run: make, junit: out.xml}}").commit()
    repo.git("rm", "trtbot.yml")
    report = repo.check("main")
    assert blocking(report) == list(bound(report)) == ["config/file", "config/tests/own"]
    assert repo.check("main", accept=True).outcome == "passed"


def test_an_invalid_base_still_sets_the_bar_and_its_repair_is_green(repo):
    repo.holding(healthy(), dims=BATCH, drfit="forbid").commit()
    assert repo.configure(dims=BATCH, drift="forbid").check("main", **QUICK).outcome == "passed"
    report = repo.configure(dims=BATCH).check("main", **QUICK)
    assert blocking(report) == ["config/models/m/drift"]


def test_a_first_config_must_keep_the_models_that_were_found(repo):
    repo.write("m.onnx", healthy()).write("n.onnx", rows()).commit()
    first = {"path": "m.onnx", "dims": {"batch": 1}}
    models(repo, first=first, second={"path": "n.onnx"})
    assert repo.check("main", **QUICK).outcome == "passed"
    report = models(repo, first=first).check("main", **QUICK)
    assert blocking(report) == list(bound(report)) == ["config/models/n"]
    assert repo.check("main", models=["first"], **QUICK).outcome == "passed"


def test_an_axis_is_known_by_its_place(repo):
    repo.holding(rows(), dims=BATCH | {"unused": 3}).commit().write("m.onnx", rows(batch="n"))
    for dims, lowered in [
        ({"n": [1, 4, 8]}, False),
        ({"x:0": [1, 4, 8]}, False),
        ({"n": [1, 4, 4]}, True),
        (BATCH, True),
    ]:
        report = repo.configure(dims=dims).check("main", **QUICK)
        assert blocking(report) == ["config/models/m/dims/batch"] * lowered


def test_files_that_only_move_lower_nothing(repo):
    np.savez(repo.root / "eval.npz", x=normal(4, 8), labels=np.zeros(4, int))
    repo.write("net.py", "def load(): ...")
    repo.holding(rows(), dataset={"path": "eval.npz"}, reference="net.py:load").commit()
    repo.git("mv", "eval.npz", "data.npz")
    repo.write("source.py", "def load(): ...")
    repo.configure(dataset={"path": "data.npz", "output": "y"}, reference="source.py:load")
    assert blocking(repo.check("main", **QUICK)) == ["config/models/m/reference"]
    repo.git("rm", "net.py")
    assert repo.check("main", **QUICK).outcome == "passed"


def test_a_triton_config_that_was_found_must_stay(repo):
    repo.write("served/m/1/model.onnx", rows()).write("served/m/config.pbtxt", "").commit()
    repo.git("rm", "served/m/config.pbtxt")
    assert blocking(repo.check("main", **QUICK)) == ["config/models/model/triton"]


@pytest.mark.parametrize(
    ("key", "value"),
    [("tolerance", {"fp16": {"atol": 0.01}}), ("inputs", {"x": {"range": [0, 0]}})],
)
def test_a_setting_with_no_order_asks_less_if_it_hides_a_regression(repo, key, value):
    def small(offset):
        return rows("a = Add(x, k) r = Sub(a, k) y = Mul(r, s)", k=offset, s=1e-3)

    settings = {"dims": BATCH, "precisions": ["fp16"]}
    options = {"suites": ["accuracy"], "backend": "ort-cpu"}
    repo.holding(small(1.0), **settings).commit().configure(**settings, **{key: value})
    assert repo.check("main", **options).outcome == "passed"
    report = repo.write("m.onnx", small(3e4)).check("main", **options)
    assert blocking(report) == [f"config/models/m/{key}"]


@pytest.mark.parametrize("configured", [True, False])
def test_a_model_with_a_new_name_and_path_is_compared_with_what_it_was(repo, configured):
    def place(name, content):
        repo.write(f"{name}.onnx", content).git("add", "--all")
        if configured:
            entry = {name: {"path": f"{name}.onnx", "dims": BATCH}}
            models(repo, rules(f"{name}/latency"), **entry)

    place("m", rows())
    repo.commit().git("rm", "m.onnx")
    place("ranker", rows())
    assert repo.check("main", **QUICK).outcome == "passed"
    place("ranker", rows("y = Tanh(features)", "features"))
    for chosen in ([], ["ranker"]):
        report = repo.check("main", models=chosen, **QUICK)
        assert blocking(report) == ["ranker/contract/input/x/renamed"]
    place("ranker", healthy())
    assert "config/models/m" in blocking(report := repo.check("main", **QUICK))
    assert all(result.asks_less for result in report.results if result.blocks)


def test_twins_that_both_move_keep_their_own_past(repo):
    repo.write("a.onnx", healthy(0)).write("b.onnx", healthy(1)).commit()
    repo.git("mv", "a.onnx", "b2.onnx")
    repo.git("mv", "b.onnx", "a2.onnx")
    report = repo.check("main", suites=["drift"], backend="ort-cpu")
    assert {result.status for result in report.results} == {"passed"}


@pytest.mark.parametrize(
    ("base", "head", "size", "offered"),
    [(8, 8, 4, None), (8, 32, 4, None), (8, 32, 16, 16), (None, 8, 2, None)],
)
def test_a_fix_narrows_only_what_the_change_widened(repo, base, head, size, offered):
    repo.holding(table(32), dims={"batch": [1, 2, base]} if base else {}).commit()
    repo.holding(table(size), dims={"batch": [1, 2, head]})
    report = repo.check("main", suites=["shapes"], backend="ort-cpu")
    assert report.outcome == "failed"
    assert not any("narrow" in result.message for result in report.results)
    titles = [suggestion.title for suggestion in report.suggestions]
    assert titles == ([f"Narrow batch to 1–{offered}"] if offered else [])


def test_with_no_base_a_baked_size_is_not_met_by_narrowing(repo):
    repo.holding(rows("r = Reshape(x, s) y = Tanh(r)", s=[1, 8]), dims=BATCH)
    assert repo.check(fix=True, suites=["shapes"], backend="ort-cpu").outcome == "failed"


def test_a_new_file_that_takes_a_found_model_s_name_is_not_taken_for_it(repo):
    repo.write("a/model.onnx", rows()).commit().write("model.onnx", healthy()).git("add", "--all")
    report = repo.check("main", **QUICK)
    assert report.outcome == "passed" and by_id(report, "a-model/contract/interface")


def test_an_easier_target_that_is_listed_first_is_not_the_one_that_is_checked(repo):
    targets = {"cheap": {"backend": "ort-cpu"}, "real": {}}
    repo.holding(rows(), dims=BATCH).commit().configure({"targets": targets}, dims=BATCH)
    assert repo.check("main", suites=["load"]).target == "real"
    assert repo.check(suites=["load"]).target == "cheap"


def test_a_check_of_one_file_compares_only_its_entry(repo):
    first = {"path": "m.onnx", "export": "false", "drift": "forbid"}
    models(repo.write("m.onnx", rows()), m=first, n={"path": "n.onnx"}).commit()
    arguments = ("m.onnx", "--base", "main", "--suite", "load", "--backend", "ort-cpu")
    assert models(repo, m=first).invoke(*arguments).returncode == 0
    done = models(repo, m=first | {"drift": None}).invoke(*arguments)
    assert done.returncode == 1 and "`models.m.drift` asks less: forbid on base" in done.stdout
