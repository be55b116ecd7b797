import pytest

from tests.support.repository import BATCH, by_id, healthy, model, normal, only_failure
from trt_runner.models.facts import ModelFacts, TensorSpec
from trt_runner.suites.contract.grouping import grouped
from trt_runner.suites.contract.interface import breaks


def facts(signature):
    """From ``name:type:dim,dim ... -> ...``."""

    def spec(text):
        name, dtype, dims = text.split(":")
        sizes = [int(d) if d.isdigit() else None if d == "?" else d for d in dims.split(",")]
        return TensorSpec(name=name, dtype=dtype, dims=sizes)

    inputs, outputs = ([spec(text) for text in side.split()] for side in signature.split("->"))
    rest = {"precision": "fp32", "ir_version": 10, "opsets": {}, "metadata": {}, "operators": {}}
    return ModelFacts(inputs=inputs, outputs=outputs, size=1, **rest)


BASE = "a:f:n,s b:i:n,t -> y:f:n,4 z:f:n,found"


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (BASE, []),
        ("a:f:batch,q b:i:batch,k -> y:f:batch,4 z:f:batch,found", []),
        ("a:f:n,s b:i:n,t -> y:f:n,k z:f:n,7", []),
        ("x:f:n,s b:i:n,t -> y:f:n,4 z:f:n,found", ["input/a/renamed"]),
        ("a:f:n,s -> y:f:n,4 z:f:n,found", ["input/b/removed"]),
        ("c:f:n a:f:n,s b:i:n,t -> y:f:n,4 z:f:n,found", ["input/c/added"]),
        ("b:i:n,t a:f:n,s -> y:f:n,4 z:f:n,found", ["inputs/reordered"]),
        ("a:f:n,s b:i:n,t -> z:f:n,found y:f:n,4", ["outputs/reordered"]),
        ("a:f:n,s b:i:n,t -> y:f:n,4", ["output/z/removed"]),
        ("a:f:n,s b:i:n,t -> y:h:n,4 w:f:n,found", ["output/y/retyped", "output/z/renamed"]),
        ("a:f:n,s b:i:n,t -> y:f:n,5 z:f:n,found", ["output/y/reshaped"]),
        ("a:f:n,s b:i:n,t -> y:f:1,4 z:f:n,found", ["output/y/frozen"]),
        ("a:f:1,s b:i:1,t -> y:f:1,4 z:f:1,found", ["input/a/frozen", "input/b/frozen"]),
        ("a:f:n,s b:i:n,s -> y:f:n,4 z:f:n,found", ["dim/s/tied"]),
        ("a:f:s,n b:i:n,t -> y:f:n,4 z:f:n,found", ["input/a/transposed"]),
    ],
)
def test_changes_that_break_callers(head, expected):
    assert ["/".join(found.detail) for found in breaks(facts(BASE), facts(head))] == expected


def test_naming_axes_breaks_nothing_unless_it_ties_them():
    unnamed = facts("a:f:?,?,? b:f:?,4 -> y:f:1")
    assert not list(breaks(unnamed, facts("a:f:n,h,w b:f:n,4 -> y:f:1")))
    [tied] = breaks(unnamed, facts("a:f:n,side,side b:f:n,4 -> y:f:1"))
    assert "share the name side" in tied.message


def test_a_rule_accepts_an_intended_change_and_no_other(repo):
    rule = {"match": "m/contract/input/x/renamed", "action": "xfail", "reason": "Clients are ready"}
    repo.holding(healthy(), {"rules": [rule]}, dims=BATCH).commit()
    head = model("g (float[batch, 16] pixels) => (float[batch, 16] y) {y = Relu(pixels)}")

    report = repo.holding(head, {"rules": [rule]}, dims=BATCH).check("main")

    accepted = by_id(report, "m/contract/input/x/renamed")
    assert (accepted.status, accepted.rule.reason) == ("xfailed", "Clients are ready")
    assert only_failure(report).id == "m/contract/output/y/reshaped"


def test_opset_metadata_operators_and_size_are_shown_without_failing(repo):
    repo.holding(healthy(), dims=BATCH).commit()
    head = model(
        "g (float[batch, 16] x) => (float[batch, 32] y) {y = Concat<axis=1>(x, x)}", opset=20
    )
    head.metadata_props.add(key="license", value="MIT")

    report = repo.write("m.onnx", head).check("main")

    assert report.exit_status == 0
    shown = by_id(report, "m/contract/changes").message
    assert "opset 18 → 20" in shown and "metadata license" in shown
    assert by_id(report, "m/drift/graph").summary == "y: MatMul and Tanh → Concat"
    assert "parameters 512 → 0" in by_id(report, "m/cost/changes").message


def test_a_type_that_tensorrt_changes_silently_fails_with_no_base(repo):
    doubled = model("g (float[2] x) => (double[2] y) {y = Cast<to=11>(x)}")
    failure = only_failure(repo.holding(doubled).check())
    assert "output y is declared as float64" in failure.message
    assert failure.evidence == "built"


def test_a_numbered_series_changes_as_one():
    series = " ".join(f"hidden.{layer}:f:n,8" for layer in range(4))
    base, head = facts("x:f:n,8 -> y:f:n"), facts(f"x:f:n,8 -> y:f:n {series} a1:f:n a2:f:n")
    found = list(grouped(breaks(base, head), base, head))

    assert [change.detail[1] for change in found] == ["hidden.*", "a1", "a2"]
    assert "hidden.1, hidden.2 and hidden.3 were added" in found[0].message


def upscaler(declared, scale=2.0):
    text = f'g (float[batch, 3, h, w] x) => (float[{declared}] y) {{ y = Resize(x, "", scales) }}'
    return model(text, scales=[1.0, 1.0, scale, scale])


def classes(declared, real):
    text = f"g (float[batch, 8] x) => (float[{declared}] y) {{ y = MatMul(x, w) }}"
    return model(text, w=normal(8, real))


def kept_rows(declared, width=4):
    text = f"""g (float[9, 8] x) => (float[{declared}] y) {{ b = MatMul(x, w)
        s = ReduceMax<keepdims = 0>(x, axis) c = Greater(s, least)
        y = Compress<axis = 0>(b, c) }}"""
    return model(text, w=normal(8, width), axis=[1], least=0.5)


@pytest.mark.parametrize(
    ("base", "head", "change"),
    [
        (upscaler("batch, 3, h, w"), upscaler("1, 3, 64, 64"), None),
        (upscaler("batch, 3, 64, 64"), upscaler("batch, 3, 96, 96"), None),
        (classes("batch, 10", 12), classes("batch, 12", 12), None),
        (kept_rows("3, 4"), kept_rows("7, 4"), None),
        (upscaler("batch, 3, h, w"), upscaler("batch, 3, h, w", 3.0), "to [2, 3, 192, 192]"),
        (classes("batch, 10", 10), classes("batch, 10", 12), "from [2, 10] to [2, 12] at batch=2"),
        (classes("batch, 10", 10), classes("batch, 12", 12), "to float32[batch, 12]"),
        (kept_rows("3, 4"), kept_rows("3, 4", 5), "from [?, 4] to [?, 5]"),
    ],
    ids=[
        *("traced", "traced anew", "corrected", "traced count"),
        *("behind reused names", "behind a stale size", "as declared", "beside a count"),
    ],
)
def test_an_outputs_real_shape_counts_and_not_its_declaration(repo, base, head, change):
    repo.holding(base).commit().write("m.onnx", head)
    report = repo.check("main", suites=["contract"], backend="ort-cpu")
    if change:
        failure = only_failure(report)
        assert failure.id == "m/contract/output/y/reshaped" and change in failure.message
    else:
        assert by_id(report, "m/contract/interface").status == "passed"


def test_retraining_spends_no_step_on_shapes(repo):
    repo.holding(healthy(), dims=BATCH).commit().write("m.onnx", healthy(seed=1))
    assert repo.check("main", suites=["contract"]).exit_status == 0
    assert "head: m/contract/output" not in repo.steps


def test_a_width_behind_a_name_fails_and_a_shorter_table_warns(repo):
    text = "g (int64[batch] ids) => (float[batch, width] y) {y = Gather(table, ids)}"
    repo.holding(model(text, table=normal(100, 4)), dims=BATCH).commit()
    report = repo.write("m.onnx", model(text, table=normal(50, 5))).check(
        "main", suites=["contract"]
    )
    assert "from 4 to 5" in only_failure(report).message
    assert "from 100 to 50 rows" in by_id(report, "m/contract/input/ids/table").message


def test_accept_passes_a_changed_interface_but_no_model_that_cannot_run(repo):
    repo.holding(healthy(), dims=BATCH).commit()
    renamed = "g (float[batch, 16] pixels) => (float[batch, 16] y) {y = %s(pixels)}"
    repo.write("m.onnx", model(renamed % "Relu"))
    refused = repo.invoke("--base", "main")
    assert refused.returncode == 1 and "--accept" in refused.stdout

    accepted = repo.invoke("--base", "main", "--accept")
    assert accepted.returncode == 0
    assert "ACCEPTED m/contract/input/x/renamed" in accepted.stdout
    assert "no regression, but 2 accepted changes" in accepted.stdout

    repo.write("m.onnx", model(renamed % "my.Unknown", domains=', "my": 1'))
    assert repo.invoke("--base", "main", "--accept").returncode == 1


def test_an_output_that_newly_declares_the_examples_batch_size_warns(repo):
    text = "g (float[batch, 4] x) => (float[%s, 4] y) {y = Tanh(x)}"
    repo.holding(model(text % "batch"), dims=BATCH).commit().write("m.onnx", model(text % 1))
    report = repo.check("main", suites=["contract"], backend="ort-cpu")
    assert report.exit_status == 0
    assert by_id(report, "m/contract/output/y/frozen").status == "warned"
