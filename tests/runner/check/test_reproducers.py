from tests.bot.story import FAILS, UNSUPPORTED
from trt_ci.results import Reproducer
from trt_runner.check.saving import save_reproducers


def test_no_file_is_replaced_and_no_link_followed(tmp_path):
    (tmp_path / "m-Det.onnx").write_text("the user's")
    (tmp_path / "m-Det-2.onnx").symlink_to(tmp_path / "elsewhere")
    reproducer = Reproducer(file_name="m-Det.onnx", command="trtbot check m-Det.onnx", content=b"m")
    report = FAILS.but(results=[UNSUPPORTED.but(reproducer=reproducer)])
    for _again in range(2):
        saved = save_reproducers(report, tmp_path).results[0].reproducer
        assert (saved.file_name, saved.command) == ("m-Det-3.onnx", "trtbot check m-Det-3.onnx")
    files = {path.name: path.read_text() for path in tmp_path.iterdir() if path.exists()}
    assert files == {"m-Det.onnx": "the user's", "m-Det-3.onnx": "m"}
