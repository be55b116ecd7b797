import pytest

from trt_ci.judge import judge
from trt_ci.results import Failure, Node, Result


def result(id, status="passed", kind="", operators=(), **more):
    model, suite, *rest = id.split("/")
    precision = rest[0] if rest and rest[0] in ("fp32", "fp16", "int8") else None
    return Result(
        id=id,
        model=model,
        suite=suite,
        precision=precision,
        status=status,
        evidence=None if status in ("not_run", "skipped") else "built",
        message=f"{id} {status}",
        detail=rest[bool(precision) :],
        own_precision=suite == "coverage" or "outputs" in rest,
        prerequisite=suite == "load",
        failure=Failure(kind=kind) if kind else None,
        nodes=[Node(name=f"{id}{n}", operator=op) for n, op in enumerate(operators)],
        **more,
    )


BUILDS = result("m/coverage/fp32")
DET = result("m/coverage/fp32/Det", "failed", "Det", ["Det"])
UINT8 = result("m/coverage/fp32/uint8", "failed", "uint8", ["Add"])
LOADS = result("m/load/file")
POINTER = result("m/load/file", "failed", "LFS")


def det(**size):
    return DET.but(failure=Failure(kind="Det", **size))


@pytest.mark.parametrize(
    ("base", "head", "changes"),
    [
        ([BUILDS], [BUILDS], ["unchanged"]),
        ([], [BUILDS], ["new"]),
        ([], [DET], ["regressed"]),
        ([BUILDS], [], ["removed"]),
        ([BUILDS], [DET], ["regressed"]),
        ([DET], [BUILDS], ["fixed"]),
        ([DET], [DET, UINT8], ["unchanged", "regressed"]),
        ([DET, UINT8], [DET], ["unchanged", "fixed"]),
        ([UINT8], [UINT8.but(nodes=[Node(name="n", operator="Gather")])], ["regressed"]),
        ([DET], [result("m/coverage/int8/Det", "failed", "Det", ["Det"])], ["unchanged"]),
        ([result("m/accuracy/fp32/outputs")], [result("m/accuracy/int8/outputs")], ["unchanged"]),
        ([DET.but(status="xfailed")], [DET], ["unchanged"]),
        ([DET.but(status="warned")], [DET], ["regressed"]),
        ([det(places=[0])], [det(places=[1])], ["regressed"]),
        ([det(places=[0, 1])], [det(places=[1])], ["unchanged"]),
        ([det(extent=5)], [det(extent=6)], ["regressed"]),
        ([det(extent=5)], [det(extent=4)], ["unchanged"]),
        ([det(errors={"y": 0.02})], [det(errors={"y": 0.025})], ["unchanged"]),
        ([det(errors={"y": 0.02})], [det(errors={"y": 0.9})], ["regressed"]),
        ([det(errors={"y": 0.9})], [det(errors={"z": 0.02})], ["regressed"]),
        ([DET], [result("m/coverage/fp32", "not_run")], ["new"]),
        ([LOADS, BUILDS], [POINTER], ["regressed"]),
        ([POINTER], [LOADS, BUILDS], ["fixed", "new"]),
        ([POINTER], [POINTER.but(failure=Failure(kind="empty"))], ["regressed"]),
    ],
)
def test_changes(base, head, changes):
    assert [judged.change for judged in judge(head, base)] == changes


@pytest.mark.parametrize(
    ("errors", "change"),
    [({"y": 0.03}, "unchanged"), ({"y": 0.7}, "regressed"), ({"y": 0.5, "inf": 0.3}, "regressed")],
)
def test_a_failure_at_other_nodes_is_excused_only_by_a_clearly_larger_one(errors, change):
    head = det(errors=errors).but(nodes=[Node(name="n", operator="Sub")])
    assert judge([head], [det(errors={"y": 0.6, "inf": 0.3})])[0].change == change


def test_what_may_be_intended_passes_only_where_base_has_as_much_of_it():
    noise = DET.but(intended_if_on_base=True)
    assert [(r.status, r.change) for r in judge([noise], [noise])] == [("passed", "unchanged")]
    assert judge([noise.but(nodes=noise.nodes * 2)], [noise])[0].blocks
    assert judge([noise], [])[0].status == "warned"


def test_a_model_that_loads_on_neither_side_is_not_excused():
    [judged] = judge([POINTER], [POINTER])
    assert (judged.status, judged.change) == ("error", "unchanged")
    assert judge([POINTER.but(status="xfailed")], [POINTER])[0].status == "xfailed"


def test_with_no_base_nothing_is_judged_and_any_failure_blocks():
    [judged] = judge([DET], None)
    assert (judged.change, judged.blocks) == (None, True)


def test_a_removed_failure_is_no_failure_and_keeps_bases_outcome():
    [removed] = judge([], [DET])
    assert (removed.status, removed.base.status, removed.blocks) == ("skipped", "failed", False)
