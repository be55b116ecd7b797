import numpy as np
import onnx
import pytest

from tests.support.repository import (
    BATCH,
    assert_quiet,
    by_id,
    having,
    healthy,
    model,
    normal,
    only_failure,
)


def unsupported(repo, content, **settings):
    report = repo.holding(content, **settings).check(suites=["coverage"])
    assert not having(report, "error")
    return {
        r.id.rpartition("/")[2]: [n.name for n in r.nodes] for r in having(report, "failed")
    }, report


def test_a_healthy_model_is_built_and_not_executed(repo):
    report = repo.holding(healthy(), dims=BATCH).check()
    assert_quiet(report)
    built = by_id(report, "m/coverage/fp32")
    assert "2/2 nodes and 2/2 operators" in built.message
    assert built.evidence == "built"
    waiting = by_id(report, "m/accuracy/fp32/engine")
    assert (waiting.status, waiting.evidence, waiting.needs_gpu) == ("not_run", None, True)


def test_parser_and_builder_blockers_come_in_one_run_grouped_by_cause(repo):
    text = """g (float[batch, 8400] x, uint8[4] u, float[2, 2] m)
        => (float[batch, 4000] y, uint8[4] v, float d, float e) {
        [first_det] d = Det(m)
        [brighten] v = Add(u, u)
        s = Mul(x, d)
        [wide] t, i = TopK(s, k1)
        [wider] y, j = TopK(t, k2)
        [second_det] e = Det(m)
    }"""
    found, report = unsupported(repo, model(text, k1=[5000], k2=[4000]), dims=BATCH)
    assert found == {
        "Det": ["first_det", "second_det"],
        "uint8": ["brighten"],
        "topk-limit": ["wide", "wider"],
    }
    assert "false" not in by_id(report, "m/coverage/fp32/Det").message
    assert report.models[0].operators["Det"].unsupported == 2


def test_blockers_in_subgraphs_and_functions_are_named_with_their_place(repo):
    text = """g (bool c, float[2, 2] x, float[5000] s) => (float y, float z) {
        [gate] y = If(c) <
            then_branch = a () => (float p) {[branch_det] p = Det(x)},
            else_branch = b () => (float q) {
                [branch_topk] t, i = TopK(s, k) q = ReduceSum<keepdims=0>(t)
            }>
        [call] z = local.Volume(x)
    }
    <domain: "local", opset_import: ["": 18]> Volume (a) => (b) {[function_det] b = Det(a)}"""
    found, report = unsupported(repo, model(text, domains=', "local": 1', k=[4000]))
    assert found == {"Det": ["branch_det", "function_det"], "topk-limit": ["branch_topk"]}
    message = by_id(report, "m/coverage/fp32/Det").message
    assert "in the If gate" in message
    assert "in the function Volume" in message


def test_a_blocker_behind_a_custom_operator_or_with_no_name_is_found(repo):
    text = """g (float[5000] x, int64[2] at, float[2] add) => (float[4000] y) {
        [fused] h = acme.Fused(x)
        spread = ScatterElements<reduction="add">(h, at, add)
        [best] y, i = TopK(spread, k)
    }"""
    found, report = unsupported(repo, model(text, domains=', "acme": 1', k=[4000]))
    assert found == {"Fused": ["fused"], "scatter-reduction": ["spread"], "topk-limit": ["best"]}
    assert [r.rtx_only for r in having(report, "failed")] == [False, True, False]


def test_an_unsupported_input_type_does_not_hide_other_unsupported(repo):
    text = """g (int16[2] audio, float[2, 2] m) => (float[2] y, float d) {
        y = Cast<to=1>(audio) [det] d = Det(m)
    }"""
    found, report = unsupported(repo, model(text))
    assert found == {"int16-interface": [], "Det": ["det"]}
    assert "audio" in by_id(report, "m/coverage/fp32/int16-interface").message


def test_a_verdict_that_holds_only_for_rtx_says_so_and_the_slow_shape_is_warned_of(repo):
    text = (
        "g (float[1, 9, 4] b, float[1, 1, 9] s) => (int64[n, 3] y) {[nms] y = "
        "NonMaxSuppression(b, s, k)}"
    )
    _, report = unsupported(repo, model(text, k=[5]))
    failure = only_failure(report)
    assert failure.rtx_only
    assert "standard TensorRT supports it" in failure.message
    [warning] = having(report, "warned")
    assert "nms (NonMaxSuppression)" in warning.message
    assert "10.0 to 10.7" in warning.message


def test_roi_align_is_not_failed_for_want_of_a_gpu(repo):
    text = (
        "g (float[1, 1, 9, 9] x, float[2, 4] r, int64[2] i) => (float[2, 1, 1, 1] y) {[pool] y = "
        "RoiAlign(x, r, i)}"
    )
    found, report = unsupported(repo, model(text))
    assert found == {}
    assert by_id(report, "m/coverage/fp32/RoiAlign").status == "not_run"
    assert not having(report, "passed")


@pytest.mark.slow
def test_a_reproducer_is_one_node_without_weights_and_its_command_shows_the_fault(repo):
    text = """g (float[batch, 64] x) => (float[batch] y) {
        h = MatMul(x, secret) m = Reshape(h, shape) [volume] d = Det(m) y = Relu(d)
    }"""
    repo.holding(model(text, secret=normal(64, 16), shape=[-1, 4, 4]), dims=BATCH)
    repo.command("--reproducers", "out")
    reproducer = only_failure(repo.check()).reproducer
    cut = onnx.load(repo.root / "out" / reproducer.file_name)
    assert [node.name for node in cut.graph.node] == ["volume"]
    assert not cut.graph.initializer
    onnx.checker.check_model(cut)

    (repo.root / "out" / reproducer.file_name).rename(repo.root / reproducer.file_name)
    again = repo.command(*reproducer.command.split()[2:])
    assert again.returncode == 1
    assert "volume (Det)" in again.stdout


def test_the_same_failure_under_new_names_is_unchanged_and_a_second_one_is_not(repo):
    def with_dets(*names):
        nodes = " ".join(f"[{name}] {name}_out = Det(x)" for name in names)
        return model(
            "g (float[2, 2] x) => (float y) "
            f"{{{nodes} y = Sum({', '.join(f'{n}_out' for n in names)})}}"
        )

    repo.holding(with_dets("old")).commit()
    renamed = repo.write("m.onnx", with_dets("node_0")).check("main")
    assert (renamed.exit_status, only_failure(renamed).change) == (0, "unchanged")
    doubled = repo.write("m.onnx", with_dets("old", "more")).check("main")
    assert (doubled.exit_status, only_failure(doubled).change) == (1, "regressed")
    fixed = model("g (float[2, 2] x) => (float y) {y = ReduceSum<keepdims=0>(x)}")
    assert by_id(repo.write("m.onnx", fixed).check("main"), "m/coverage/fp32").change == "fixed"


def test_onnx_runtimes_own_quantizer_gets_plain_causes(repo):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": normal(4, 16).astype(np.float32)}])

        def get_next(self):
            return next(self.feeds, None)

    text = "g (float[batch, 16] x) => (float[batch, 8] y) {[dense] y = Gemm(x, w, b)}"
    repo.write("float.onnx", model(text, w=normal(16, 8), b=normal(8)))
    quantization.quantize_static(repo.root / "float.onnx", repo.root / "q.onnx", Reader())
    found, _ = unsupported(repo, (repo.root / "q.onnx").read_bytes(), dims=BATCH)
    assert set(found) == {"zero-point", "int32-bias"}


def test_ort_cpu_names_the_node_it_cannot_run_and_is_never_called_tensorrt(repo):
    custom = model(
        "g (float[2] x) => (float[2] y) {h = Relu(x) [fused] y = acme.Fused(h)}",
        domains=', "acme": 1',
    )
    report = repo.holding(custom).check(backend="ort-cpu")
    failure = only_failure(report)
    assert ([node.name for node in failure.nodes], failure.evidence) == (["fused"], "cpu")
    assert not any("TensorRT" in result.message for result in report.results)
