"""What a search for a repair must not cost its user."""

import shutil
from pathlib import Path
from unittest import mock

import onnx

from tests.support.repository import BATCH, model, normal
from trt_runner.check.local import LocalCheck

PIXELS = """g (uint8[batch, 4, 4, 3] x) => (float[batch, 3, 4, 4] y)
    { t = Transpose<perm = [0, 3, 1, 2]>(x) c = Cast<to = 1>(t) y = Mul(c, w) }"""


def test_the_rewrite_of_a_lone_file_is_tried_without_copying_its_folder(tmp_path):
    home, scratch = tmp_path / "home", tmp_path / "scratch"
    (home / "photos").mkdir(parents=True)
    scratch.mkdir()
    for name in ("notes.txt", "photos/cat.jpg"):
        (home / name).write_text("private")
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(model(PIXELS, w=normal(4)), home / "m.onnx", **external)
    with mock.patch("shutil.copy2", wraps=shutil.copy2) as copy:
        report = LocalCheck(home / "m.onnx", None, scratch, id, suites=["coverage"]).run()
    assert [each.path for each in report.rewrites] == ["m.onnx"]
    assert {Path(call.args[0]).name for call in copy.call_args_list} == {"m.onnx", "weights"}


def test_a_search_that_fails_leaves_the_verdict(repo):
    repo.holding(model(PIXELS, w=normal(4)), dims=BATCH, precisions=["fp32"]).commit()
    full = OSError(28, "No space left on device")
    with mock.patch("trt_runner.check.rewrites.rewritten", side_effect=full):
        report = repo.check(suites=["coverage"])
    assert (report.outcome, report.searching) == ("failed", False)
    assert "did not finish. [Errno 28] No space left" in report.notes[-1].message
