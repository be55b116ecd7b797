"""A target that names the standard TensorRT that it deploys to."""

from importlib.util import find_spec
from pathlib import Path

import onnx
import pytest

from tests.support.repository import BATCH, by_id, having, healthy, model, normal, only_failure
from trt_ci.config.file import read_config
from trt_ci.config.schema import Target
from trt_ci.errors import ConfigError
from trt_ci.report import Environment
from trt_ci.rules import skips_all
from trt_runner.backends.releases import Release
from trt_runner.suites.coverage.suite import other_version

NORM = "g (float[batch, 4] x) => (float[batch, 4] y) {[norm] y = RMSNormalization(x, gain)}"
NMS = """g (float[batch, 9, 4] b, float[batch, 1, 9] s, float[2, 2] m) => (float y) {
    p = Sigmoid(s) [nms] kept = NonMaxSuppression(b, p, most) f = Cast<to=1>(kept)
    top = ReduceMax<keepdims=0>(f) [last] d = %s(m) y = Add(top, d)
}"""


def detector(plugin="EfficientNMS_TRT", seed=0):
    text = f"""g (float[batch, 64, 8] x) => (int32[batch, 1] count, float[batch, 10, 4] boxes,
        float[batch, 10] scores, int32[batch, 10] classes) {{
        rows = MatMul(x, w) xywh, logits = Split<axis=2>(rows, widths) p = Sigmoid(logits)
        [nms] count, boxes, scores, classes = TRT.{plugin}<max_output_boxes=10>(xywh, p)
    }}"""
    return model(text, domains=', "TRT": 1', w=normal(8, 6, seed=seed), widths=[4, 2])


def check_on(repo, version, content, base=None, suites=("coverage",)):
    top = {"targets": {"device": {"tensorrt": version}}}
    return repo.holding(content, top, dims=BATCH).check(base, suites=list(suites))


def target_of(version):
    text = f"targets:\n  device:\n    tensorrt: {version}\n"
    return read_config(text.encode(), "trtbot.yml").config.targets["device"]


@pytest.mark.parametrize(
    "written", ["8.5", "10.3", "10.16", "11.0", '"10.10"', '"10.1"', "10.3.0.26"]
)
def test_a_version_is_read_as_written(written):
    assert target_of(written).tensorrt == written.strip('"')


@pytest.mark.parametrize(
    ("written", "advice"),
    [("10.10", '"10.1" or "10.10"'), ("10", '"10.3"'), ("8.4", "8.5, 8.6 and"), ("10.x", '"10.3"')],
)
def test_an_ambiguous_or_old_version_is_rejected_with_its_line(written, advice):
    with pytest.raises(ConfigError, match=f"trtbot.yml:3: targets.device.tensorrt: .*{advice}"):
        target_of(written)


def test_the_version_travels_as_it_was_written():
    assert Target.model_validate_json(target_of('"10.10"').model_dump_json()).tensorrt == "10.10"


def test_an_operator_fails_until_the_first_version_that_has_it(repo):
    norm = model(NORM, 23, gain=normal(4))
    report = check_on(repo, "10.3", norm)
    failure = only_failure(report)
    assert (failure.id, failure.evidence) == ("m/coverage/fp32/RMSNormalization", "static")
    assert all(words in failure.message for words in ("NVIDIA's doc", "node norm", "is 10.15"))
    assert not having(report, "passed")
    assert by_id(check_on(repo, "10.15", norm), "m/coverage/fp32").evidence == "built"


@pytest.mark.parametrize(
    ("version", "release"), [("10.3.0.26", (10, 3)), ("11", (11, 0)), ("11.1rc2", (11, 1))]
)
def test_a_backends_version_needs_no_minor_part(version, release):
    assert Release.of(version) == release


@pytest.mark.parametrize(
    ("precision", "rule", "node"),
    [
        ("fp16", "GRU-half", 's, y = GRU<hidden_size = 4>(x, w, w, "", "", x)'),
        ("bf16", "InstanceNormalization-bf16", "y = InstanceNormalization(x, gain, gain)"),
    ],
)
def test_the_rules_see_a_node_in_the_precision_that_it_is_converted_to(repo, precision, rule, node):
    text = f"g (float[1, 2, 4] x) => (float[1, 2, 4] y) {{[inner] {node}}}"
    net = model(text, w=normal(1, 12, 4), gain=normal(2))

    def check(weakly_typed=False, **settings):
        top = {"targets": {"device": {"tensorrt": "10.3", "weakly_typed": weakly_typed}}}
        return repo.holding(net, top, precisions=[precision], **settings).check(suites=["coverage"])

    failure = only_failure(check())
    assert (failure.failure.kind, [node.name for node in failure.nodes]) == (rule, ["inner"])
    assert check(keep_fp32=["inner"]).outcome == check(weakly_typed=True).outcome == "passed"


def test_a_gap_of_rtx_does_not_fail_and_the_rest_is_built(repo):
    healthy = model(NMS % "ReduceSum<keepdims=0>", most=[5])
    report = check_on(repo, "10.3", healthy)
    assert report.exit_status == 0
    documented = by_id(report, "m/coverage/fp32/NonMaxSuppression")
    assert (documented.status, documented.evidence) == ("passed", "static")
    rest = by_id(report, "m/coverage/fp32")
    assert (rest.evidence, rest.summary) == ("built", "5/6 nodes built")

    behind = only_failure(check_on(repo, "10.3", model(NMS % "Det", most=[5])))
    assert [node.name for node in behind.nodes] == ["last"]


def test_retraining_a_detector_that_ends_in_a_stock_plugin_passes(repo):
    top = {"targets": {"device": {"tensorrt": "10.16"}}}
    repo.holding(detector(), top, dims=BATCH).commit()
    report = repo.write("m.onnx", detector(seed=1)).check("main")
    assert (report.exit_status, having(report, "failed")) == (0, [])
    assert "deprecated from 10.12" in by_id(report, "m/coverage/fp32/EfficientNMS_TRT").message


def test_a_stock_plugin_fails_once_removed_and_is_a_warning_where_nothing_is_known(repo):
    failure = only_failure(check_on(repo, "11.0", detector("BatchedNMSDynamic_TRT")))
    assert "11.0 removed it" in failure.message
    assert not failure.rtx_only
    report = check_on(repo, "12.0", detector())
    assert by_id(report, "m/coverage/fp32/EfficientNMS_TRT").status == "warned"
    assert report.exit_status == 0


def test_without_the_key_a_gap_of_rtx_fails_and_suggests_it(repo):
    failure = only_failure(repo.holding(detector(), dims=BATCH).check(suites=["coverage"]))
    assert failure.rtx_only
    assert "`tensorrt: " in failure.message


def test_a_silently_wrong_engine_fails_with_its_cause_and_source(repo):
    text = """g (float[batch, 2, 4, 4] x, float[batch, 4, 4, 2] grid) => (float[batch, 2, 4, 4] y) {
        [warp] y = GridSample<mode="linear">(x, grid)}"""
    failure = only_failure(check_on(repo, "11.1", model(text, 20)))
    assert failure.id == "m/coverage/fp32/GridSample-mode"
    expected = ("node warp", "nearest pixel", "opset 19", "onnxOpImporters.cpp at 8.5")
    assert all(words in failure.message for words in expected)
    assert by_id(check_on(repo, "11.5", model(text, 20)), failure.id).status == "warned"
    assert check_on(repo, None, model(text, 20)).exit_status == 0


def test_a_fault_that_rtx_shares_fails_without_the_key(repo):
    text = "g (float[batch, 4, 4] x) => (float[batch, 4, 4] y) {y = Trilu(x)}"
    failure = only_failure(check_on(repo, None, model(text)))
    assert failure.summary.startswith("TensorRT-RTX 1.7 silently miscomputes Trilu")


def test_a_limit_of_an_operator_that_rtx_lacks_is_the_only_word_on_its_node(repo):
    text = "g (uint8[batch, 8] x) => (int64[2, found] y) {y = NonZero(x)}"
    report = check_on(repo, "10.3", model(text))
    assert only_failure(report).id == "m/coverage/fp32/NonZero-uint8"
    assert not having(report, "passed")


def test_the_parser_settles_a_shape_that_onnx_cannot_infer(repo):
    text = """g (float[batch, 1, 4] x, float[2, 1, 4] fixed) => (float[a, b] y) {
        s = Shape(%s) same = Abs(s) r = Reshape(%s, same) y = Squeeze(r)}"""
    assert check_on(repo, "10.3", model(text % ("fixed", "fixed"))).exit_status == 0
    report = check_on(repo, "10.3", model(text % ("x", "x")))
    assert by_id(report, "m/coverage/fp32/Squeeze-dynamic-shape").status == "failed"


def test_a_precision_that_the_version_lacks_fails(repo):
    top = {"targets": {"device": {"tensorrt": "8.6"}}}
    repo.holding(healthy(), top, dims=BATCH, precisions=["fp16", "bf16"])
    failure = only_failure(repo.check(suites=["coverage"]))
    assert "8.6 does not support BF16, used by the model's `precisions`" in failure.message


def test_a_plugin_of_another_version_fails(repo):
    net = detector()
    net.graph.node[-1].attribute.append(onnx.helper.make_attribute("plugin_version", "7"))
    report = check_on(repo, "10.3", net)
    assert only_failure(report).id == "m/coverage/fp32/EfficientNMS_TRT-version"


@pytest.mark.parametrize(("named", "status"), [(b"RMSNormalization\0", "warned"), (b"", "failed")])
def test_a_missing_operator_may_be_in_the_targets_own_plugin(repo, named, status):
    (repo.root / "own.so").write_bytes(Path(find_spec("_ctypes").origin).read_bytes() + named)
    top = {"targets": {"device": {"tensorrt": "10.3", "plugins": "own.so"}}}
    repo.holding(model(NORM, 23, gain=normal(4)), top, dims=BATCH)
    report = repo.check(suites=["coverage"])
    assert by_id(report, "m/coverage/fp32/RMSNormalization").status == status


@pytest.mark.parametrize("weakly_typed", [False, True])
def test_a_limit_of_strong_typing_warns_unless_the_target_types_weakly(repo, weakly_typed):
    text = "g (float16[batch, 4] x) => (float16[batch, 4] y) {y = Pow(x, power)}"
    top = {"targets": {"device": {"tensorrt": "10.3", "weakly_typed": weakly_typed}}}
    report = repo.holding(model(text, power=2.0), top, dims=BATCH).check(suites=["coverage"])
    assert len(having(report, "warned")) == (not weakly_typed)


def test_rules_see_the_targets_version():
    text = 'rules: [{match: m, action: skip, reason: Old, when: {tensorrt: ">=10,<10.8"}}]'
    rules = read_config(text.encode(), "trtbot.yml").config.rules
    rtx = Environment(backend="tensorrt-rtx", version="1.7.1")
    held = [
        skips_all(rules, "m", None, rtx.but(target_tensorrt=v)) for v in ("10.3", "10.10", None)
    ]
    assert held == [True, False, False]


def test_a_rule_for_the_targets_version_excuses_its_failure(repo):
    rule = {"match": "m/coverage", "action": "xfail", "reason": "Old", "when": {"tensorrt": ">=10"}}
    top = {"targets": {"device": {"tensorrt": "10.3"}}, "rules": [rule]}
    repo.holding(model(NORM, 23, gain=normal(4)), top, dims=BATCH)
    report = repo.check(suites=["coverage"])
    assert by_id(report, "m/coverage/fp32/RMSNormalization").status == "xfailed"


def test_a_gpu_runner_with_another_version_says_so():
    runner = Environment(backend="tensorrt", version="10.16.0.72", gpu="NVIDIA L4")
    [warning] = other_version(Target(tensorrt="10.1"), runner)
    assert "deploys to TensorRT 10.1, but" in warning.message
    assert "TensorRT 10.16.0.72" in warning.message
    assert not list(other_version(Target(tensorrt="10.16"), runner))
    assert not list(other_version(Target(), runner))


@pytest.mark.parametrize(("before", "change"), [("10.16", "regressed"), (None, "unchanged")])
def test_moving_to_an_older_version_is_a_regression_and_naming_one_is_not(repo, before, change):
    def deployed_on(version):
        top = {"targets": {"device": {"tensorrt": version}}}
        return repo.holding(model(NORM, 23, gain=normal(4)), top, dims=BATCH)

    deployed_on(before).commit()
    report = deployed_on("10.3").check("main", suites=["coverage"])
    assert by_id(report, "m/coverage/fp32/RMSNormalization").change == change
