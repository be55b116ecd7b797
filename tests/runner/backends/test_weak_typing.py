"""A target with ``weakly_typed``. Only TensorRT 10, which needs a GPU, has precision flags."""

from importlib import metadata

import pytest

from tests.support.gpu import lacking_for_gpu, without_gpu
from tests.support.repository import BATCH, assert_quiet, by_id, healthy, model
from trt_ci.report import Environment
from trt_runner.backends.gpu import find_gpu
from trt_runner.suites.coverage.release_messages import not_weakly_typed

NOT_WEAK = "coverage/weakly-typed"


def weak(**settings):
    return {"targets": {"t": {"weakly_typed": True, **settings}}}


@without_gpu
def test_with_no_gpu_the_conversion_is_checked_and_the_report_says_what_was_not(repo):
    report = repo.holding(healthy(), weak(tensorrt="10.3"), dims=BATCH, precisions="fp16").check()

    assert_quiet(report)
    assert by_id(report, NOT_WEAK).needs_gpu
    assert by_id(report, "m/accuracy/fp16/build").status == "passed"


def test_a_version_without_the_flags_is_a_mistake_in_the_config(repo):
    report = repo.holding(healthy(), weak(tensorrt="11.0")).check()
    assert report.outcome == "invalid_config"
    assert "TensorRT 11.0 has no precision flags" in report.results[0].message


@pytest.mark.parametrize(("backend", "version"), [("tensorrt", "11.1.0"), ("tensorrt-rtx", "1.7")])
def test_a_gpu_whose_library_lacks_the_flags_warns(backend, version):
    environment = Environment(backend=backend, version=version, gpu="L4")
    result = not_weakly_typed(environment)
    assert not environment.has_precision_flags
    assert (result.id, result.status) == (NOT_WEAK, "warned") and version in result.message


@pytest.mark.gpu
def test_tensorrt_10_builds_with_the_flag_and_obeys_keep_fp32(repo):
    versions = [each.version for each in metadata.distributions(name="tensorrt")]
    if not (find_gpu() and versions):
        lacking_for_gpu("a weakly typed build needs a GPU and standard TensorRT")
    if not versions[0].startswith("10."):
        pytest.skip(f"TensorRT {versions[0]} has no precision flags")
    text = """g (float[batch, 64] x) => (float[batch, 64] y) {
        [up] big = Mul(x, gain) [square] s = Mul(big, big) [root] r = Sqrt(s) y = Div(r, gain)
    }"""
    target = weak(backend="tensorrt", gpu=True)
    settings = {"dims": BATCH, "precisions": "fp16", "keep_fp32": ["square", "root"]}
    report = repo.holding(model(text, gain=1000.0), target, **settings).check()

    assert_quiet(report)
    assert by_id(report, "m/accuracy/fp16/engine").evidence == "executed"
    assert NOT_WEAK not in [result.id for result in report.results]
