import pytest

from tests.support.repository import BATCH, by_id, healthy, model, normal, only_failure
from trt_runner.models.facts import ModelFacts, TensorSpec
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
    for change in ("opset 18 → 20", "metadata license", "Concat +1", "MatMul -1"):
        assert change in shown
    assert "parameters 512 → 0" in by_id(report, "m/cost/changes").message


def test_a_type_that_tensorrt_changes_silently_fails_with_no_base(repo):
    doubled = model("g (float[2] x) => (double[2] y) {y = Cast<to=11>(x)}")
    failure = only_failure(repo.holding(doubled).check())
    assert "output y is declared as float64" in failure.message
    assert failure.evidence == "built"


def test_a_width_behind_a_name_fails_and_a_shorter_table_warns(repo):
    text = "g (int64[batch] ids) => (float[batch, width] y) {y = Gather(table, ids)}"
    repo.holding(model(text, table=normal(100, 4)), dims=BATCH).commit()
    report = repo.write("m.onnx", model(text, table=normal(50, 5))).check(
        "main", suites=["contract"]
    )
    assert "from 4 to 5" in only_failure(report).message
    assert "from 100 to 50 rows" in by_id(report, "m/contract/input/ids/table").message


@pytest.mark.slow
def test_accept_passes_a_changed_interface_but_no_model_that_cannot_run(repo):
    repo.holding(healthy(), dims=BATCH).commit()
    renamed = "g (float[batch, 16] pixels) => (float[batch, 16] y) {y = %s(pixels)}"
    repo.write("m.onnx", model(renamed % "Relu"))
    refused = repo.command("--base", "main")
    assert refused.returncode == 1 and "--accept accepts m/contract/" in refused.stdout

    accepted = repo.command("--base", "main", "--accept")
    assert accepted.returncode == 0
    assert "ACCEPTED m/contract/input/x/renamed" in accepted.stdout
    assert "no regression, but 2 accepted changes" in accepted.stdout

    repo.write("m.onnx", model(renamed % "my.Unknown", domains=', "my": 1'))
    assert repo.command("--base", "main", "--accept").returncode == 1
