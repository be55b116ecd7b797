import shutil
from pathlib import Path

import pytest

from tests.support.forks.redirection import HARMLESS_PATH
from tests.support.repository import Repository, assert_quiet, by_id, only_failure

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path)


def with_example(repo, name):
    shutil.copytree(EXAMPLES / name, repo.root, dirs_exist_ok=True)
    return repo.commit()


def test_a_bad_quantization_of_the_digits_classifier_shows_as_a_drop(repo):
    report = with_example(repo, "digits").check()
    assert_quiet(report)
    assert by_id(report, "digits/accuracy/int8/dataset").metrics["score"] > 0.95

    shutil.copy(repo.root / "int8/good.onnx", repo.root / "digits.onnx")
    assert repo.check("main").exit_status == 0

    shutil.copy(repo.root / "int8/bad.onnx", repo.root / "digits.onnx")
    failure = only_failure(repo.check("main"))
    assert (failure.id, failure.change) == ("digits/accuracy/int8/dataset", "regressed")
    assert failure.metrics["score"] < 0.9
    assert (
        failure.base.metrics["score"]
        == by_id(report, "digits/accuracy/fp32/dataset").metrics["score"]
    )


def test_an_unsupported_node_of_a_torch_export_is_mapped_to_its_line(repo):
    report = with_example(repo, "torch_source").check(backend="tensorrt-rtx", suites=["coverage"])

    place = only_failure(report).location
    assert "linalg.det" in (repo.root / place.path).read_text().splitlines()[place.line - 1]


def test_the_pytorch_repository_is_checked_with_each_sides_own_code_and_weights(
    repo, monkeypatch, torch_env
):
    """With PyTorch at hand and the package importable, in place of a minute's install."""
    monkeypatch.setenv("VIRTUAL_ENV", str(torch_env))
    monkeypatch.setenv("PYTHONPATH", str(repo.root / "src"))
    monkeypatch.setenv(HARMLESS_PATH, "1")
    config = (EXAMPLES / "pytorch/trtbot.yml").read_text().partition("\n")[2]
    with_example(repo, "pytorch").write("trtbot.yml", config).commit()

    report = repo.write("README.md", "Hello").check("main")
    assert_quiet(report)
    assert not report.newsworthy and "head: exporting" not in repo.steps

    code = (repo.root / "src/encoder/model.py").read_text()
    repo.write("src/encoder/model.py", code.replace("LONGEST = 64", "LONGEST = 32"))
    failure = only_failure(repo.check("main", suites=["shapes"]))
    assert (failure.change, failure.location.path) == ("regressed", "src/encoder/model.py")
    assert "It fails where seq is above 32" in failure.message


def test_a_pull_request_splits_one_engine_into_two(repo, monkeypatch, torch_env):
    monkeypatch.setenv("VIRTUAL_ENV", str(torch_env))
    with_example(repo, "torch_tensorrt").git("apply", "split.patch")

    failure = only_failure(repo.check("main", suites=["coverage"]))
    assert (failure.change, failure.location.path) == ("regressed", "model.py")
    assert (failure.base.metrics["partitions"], failure.metrics["partitions"]) == (1, 2)
    assert "lgamma" in failure.message
    assert "lgamma" in (repo.root / "model.py").read_text().splitlines()[failure.location.line - 1]
