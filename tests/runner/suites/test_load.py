import numpy as np
import onnx
import pytest
from onnx import TensorProto

from tests.support.repository import (
    BATCH,
    assert_quiet,
    by_id,
    having,
    healthy,
    model,
    only_failure,
)

WHOLE = healthy().SerializeToString()
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
RELU = "g (float[2] x) => (float[2] y) {y = Relu(x)}"


def short_of_data():
    broken = healthy()
    broken.graph.initializer[0].raw_data = b"1234"
    return broken


def with_external_data(repo, location="m.data"):
    external = healthy()
    onnx.save(external, repo.root / "m.onnx", save_as_external_data=True, location="m.data")
    external.graph.initializer[0].external_data[0].value = location
    return repo.holding(external, dims=BATCH)


def test_each_broken_file_gets_its_cause(repo):
    broken = {
        "pointer": (POINTER, "Git LFS pointer"),
        "empty": (b"", "is empty"),
        "cut": (WHOLE[:300], "truncated"),
        "cut_between_fields": (WHOLE[:-6], "truncated"),
        "page": ("<html>Not found</html>", "no ONNX file"),
        "short": (short_of_data(), "tensor w does not have the data"),
        "dangling": (model("g (float[2] x) => (float[2] y) {[sum] y = Add(x, ghost)}"), "ghost"),
        "cycle": (
            model("g (float[2] x) => (float[2] y) {a = Add(x, y) y = Relu(a)}"),
            "invalid graph",
        ),
        "no_maker": (model("g (float[2] x) => (float[2] lost) {y = Relu(x)}"), "lost"),
        "mixed": (model("g (float[2] x, int64[2] n) => (float[2] y) {[mix] y = Add(x, n)}"), "mix"),
        "ir": (model(RELU, ir=99), "IR version 99"),
        "opset": (model(RELU, opset=40), "opset 40"),
    }
    for name, (content, _) in broken.items():
        repo.write(f"{name}.onnx", content)

    report = repo.commit().check()

    assert report.exit_status == 1
    for name, (_, cause) in broken.items():
        [result] = [result for result in report.results if result.model == name]
        assert (result.status, result.suite) == ("failed", "load"), result.message
        assert result.message.startswith(f"{name}.onnx ")
        assert cause in result.message


def test_another_lfs_pointer_is_not_bases_fault(repo):
    assert repo.holding(POINTER).commit().check("main").exit_status == 3
    assert repo.write("m.onnx", POINTER.replace("00", "11")).check("main").exit_status == 1


def test_what_only_onnxs_checker_dislikes_is_no_fault(repo):
    unsorted = model("g (float[2] x) => (float[] y) {y = Relu(h) h = Neg(x)}")
    assert_quiet(repo.holding(unsorted).check())


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 27, reason="these libraries lack opset 27")
def test_an_opset_beyond_tensorrts_documented_range_is_a_warning(repo):
    report = repo.holding(model(RELU, opset=27)).check()
    assert report.exit_status == 0
    assert "opset 27" in by_id(report, "m/load/opset").message


def test_a_missing_model_fails_even_when_another_suite_was_asked_for(repo):
    failure = only_failure(repo.configure().check(suites=["coverage"]))
    assert failure.message.startswith("m.onnx does not exist")


def test_external_data_is_read_and_its_loss_is_named(repo):
    assert_quiet(with_external_data(repo).check())
    for content, cause in [(b"12", "truncated: it has 2 of"), (POINTER, "Git LFS pointer")]:
        assert cause in only_failure(repo.write("m.data", content).check()).message
    (repo.root / "m.data").unlink()
    assert "external data file m.data, which is missing" in only_failure(repo.check()).message


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_cannot_lie_outside_the_repository(repo, way):
    outside = repo.root.parent / "secret"
    location = {"relative": "../secret", "absolute": str(outside), "link": "link"}[way]
    with_external_data(repo, location)
    (repo.root / "m.data").rename(outside)
    (repo.root / "link").symlink_to(outside)
    assert "outside" in only_failure(repo.check()).message


def test_a_model_cannot_be_a_link_out_of_the_repository(repo):
    (repo.root.parent / "other.onnx").write_bytes(WHOLE)
    (repo.root / "m.onnx").symlink_to(repo.root.parent / "other.onnx")
    assert "outside the repository" in only_failure(repo.configure().check()).message


@pytest.mark.slow
def test_a_model_above_two_gigabytes_is_built_and_run(repo):
    rows, width = 270_000, 1024
    big = model(
        "g (int64[batch] ids) => (float[batch, 1024] y) "
        "{a = Gather(first, ids) b = Gather(second, ids) y = Add(a, b)}"
    )
    with (repo.root / "m.data").open("wb") as data:
        for index, name in enumerate(("first", "second")):
            length = rows * width * 4
            table = big.graph.initializer.add(
                name=name, data_type=TensorProto.FLOAT, dims=[rows, width]
            )
            table.data_location = TensorProto.EXTERNAL
            for key, value in {
                "location": "m.data",
                "offset": index * length,
                "length": length,
            }.items():
                table.external_data.add(key=key, value=str(value))
            # The file is sparse: only each table's last row is written.
            data.seek((index + 1) * length - width * 4)
            data.write(np.ones(width, np.float32).tobytes())
    assert (repo.root / "m.data").stat().st_size > 2**31

    report = repo.holding(big, dims=BATCH).check(suites=["coverage", "shapes"])

    assert_quiet(report)
    assert {result.evidence for result in having(report, "passed")} == {"built", "cpu"}
