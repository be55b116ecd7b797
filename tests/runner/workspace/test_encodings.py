"""Configs and requirements files as Windows saves them."""

from functools import partial

import pytest

from trt_ci.config.file import read_config
from trt_ci.config.schema import Python
from trt_ci.diffs import suggestions_between
from trt_runner.check.local import change_files, edited
from trt_runner.workspace.python.recipe import Recipe
from trt_runner.workspace.tree import Tree
from trt_runner.workspace.watch import stamp


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_the_first_line_of_a_config_is_fixed(tmp_path, mark, encoding):
    text, path = "models: {m: {path: é.onnx, probes: 5}}\r\n", tmp_path / "trtbot.yml"
    path.write_bytes((mark + text).encode(encoding))
    assert read_config(path.read_bytes(), path.name).text == text
    fixed = text.replace("5", "7")
    change = partial(edited, path.name, suggestions_between(path.name, text, fixed))
    assert change_files(tmp_path, {path.name: change}, {path.name: stamp(path)})
    # Python writes a marked UTF-16 file in the machine's byte order.
    saved_as = "utf-16-le" if mark and encoding == "utf-16-be" else encoding
    assert path.read_bytes() == (mark + fixed).encode(saved_as)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_an_environments_key_covers_the_files_that_requirements_include(tmp_path, encoding):
    (tmp_path / "requirements.txt").write_bytes("-r more.txt\r\n# é\r\n".encode(encoding))
    (tmp_path / "more.txt").write_text("numpy")
    found = Recipe(Python(requirements=["requirements.txt"]), Tree(root=tmp_path, files=[]))
    assert "more.txt" in found.files.digests and found.requirements.lines == ["numpy"]
