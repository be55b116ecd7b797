import numpy as np
import pytest

from tests.support.repository import Repository, assert_quiet, healthy, invoke, model, normal
from trt_runner.commands.init.deployment import tensorrt_versions
from trt_runner.workspace.side import find_config
from trt_runner.workspace.tree import Tree

IMAGE = "g (float[batch, 3, height, width] x)"
HEALTHY = {
    "table.onnx": model(
        """g (float[batch, seq, 4] x) => (float[batch, seq, 4] y) {
            n = Shape<start=1, end=2>(x) rows = Slice(table, zero, n, zero) y = Add(x, rows)}""",
        table=normal(48, 4),
        zero=np.array([0]),
    ),
    "blocks.onnx": model(
        f"{IMAGE} => (float[batch, 12288, h, w] y) {{y = SpaceToDepth<blocksize=64>(x)}}"
    ),
    "fixed.onnx": model(
        f"{IMAGE} => (float[batch, 2] y) {{f = Flatten(x) y = MatMul(f, w)}}",
        w=normal(3 * 28 * 28, 2, std=0.02),
    ),
    "features.onnx": model(
        "g (float[batch, features] x) => (float[batch, 4] y) {y = MatMul(x, w)}", w=normal(10, 4)
    ),
    "expand.onnx": model(
        "g (float[1, 5] x, int64[2] size) => (float[rows, 5] y) {y = Expand(x, size)}"
    ),
    "reshape.onnx": model(
        "g (float[2, 3, 7] x, int64[2] size) => (float[a, b] y) {y = Reshape(x, size)}"
    ),
    "a/# yes: [é] 🙂.onnx": model('g (float[?, 4] "in: 0") => (float[?, 4] y) {y = Tanh("in: 0")}'),
    "null.onnx": model("g (float[2] x) => (float[2] y) {y = Tanh(x)}"),
}


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path)


def init(repo):
    return invoke("init", cwd=repo.root)


@pytest.mark.slow
def test_the_config_passes_as_written(repo):
    for path, content in HEALTHY.items():
        repo.write(path, content)
    assert init(repo.commit()).returncode == 0

    file = find_config(repo.root)
    models = file.config.models
    assert {entry.path for entry in models.values()} == set(HEALTHY)
    assert (models["table"].dims["seq"].min, models["table"].dims["seq"].max) == (1, 48)
    assert models["blocks"].dims["height"].multiple_of == 64
    assert models["fixed"].dims["width"].max == 28
    assert "# Takes x: float32[batch, seq, 4]" in file.text
    assert "(Add) fails where seq is above 48, so these sizes leave that out." in file.text
    assert_quiet(repo.check())


@pytest.mark.slow
def test_sides_that_are_dynamic_only_in_name_get_the_traced_size(repo):
    text = f"""{IMAGE} => (float[batch, 3, 1600] y) {{
        p = MaxPool<kernel_shape=[8, 8], strides=[8, 8]>(x) y = Reshape(p, traced) }}"""
    assert init(repo.write("m.onnx", model(text, traced=[0, 3, 1600])).commit()).returncode == 0
    dims = find_config(repo.root).config.models["m"].dims
    assert dims["height"].opt == dims["width"].opt == 320
    assert repo.check(suites=["shapes"]).outcome == "passed"


@pytest.mark.slow
def test_a_kv_cache_and_audio_get_sizes_that_someone_would_use(repo):
    decoder = """g (float[batch, seq, 4] x, float[batch, total] attention_mask,
        float[batch, past, 4] past_key) => (float[batch, total, 4] y) {
        keys = Concat<axis=1>(past_key, x) m = Unsqueeze(attention_mask, last) y = Mul(keys, m)}"""
    speech = """g (float[batch, n] x) => (float[batch, 2, frames] y) {
        mono = Unsqueeze(x, one) y = Conv<strides=[160]>(mono, w)}"""
    repo.write("decoder.onnx", model(decoder, last=[2]))
    repo.write("speech.onnx", model(speech, one=[1], w=normal(2, 1, 400)))
    assert init(repo.commit()).returncode == 0

    models = find_config(repo.root).config.models
    dims = models["decoder"].dims
    assert (dims["total"], dims["past"].min, dims["seq"].opt) == ("past + seq", 0, 1)
    assert (models["speech"].dims["n"].min, models["speech"].dims["n"].max) == (16_000, 160_000)
    assert_quiet(repo.check(suites=["coverage", "shapes"]))


def test_an_untracked_model_is_found_and_one_that_is_broken_is_explained(repo):
    repo.write(".github/keep", "").write("m.onnx", healthy()).write("cut.onnx", b"")
    done = init(repo.write(".gitignore", "*.yml"))

    file = find_config(repo.root)
    assert (done.returncode, file.path) == (0, ".github/trtbot.yml")
    assert set(file.config.models) == {"m", "cut"} and "cut.onnx is empty" in done.stderr
    assert "git add -f .github/trtbot.yml" in done.stderr


def test_a_config_is_never_overwritten(repo):
    done = init(repo.write("m.onnx", healthy()).write("trtbot.yaml", "# mine"))

    assert done.returncode == 2 and "trtbot.yaml is there already" in done.stderr
    assert [path.read_text() for path in repo.root.glob("trtbot.*")] == ["# mine"]


def test_with_no_model_nothing_is_written(repo):
    done = init(repo)
    assert (
        done.returncode == 2
        and "no .onnx or .pt2 file" in done.stderr
        and not find_config(repo.root)
    )


@pytest.mark.parametrize(
    ("name", "text", "versions", "remark"),
    [
        ("requirements.txt", "tensorrt-cu12==10.10.0.31\ntorch-tensorrt==2.7.0", ["10.10"], ""),
        ("requirements/gpu.in", "tensorrt>=10.0\n# tensorrt==10.1\ntensorrt-rtx==1.7", [], ""),
        ("pyproject.toml", 'dependencies = ["TensorRT ~= 10.8.0", "tensorrt~=10.2"]', ["10.8"], ""),
        ("Dockerfile", "FROM nvcr.io/nvidia/tritonserver:24.08-py3", ["10.3"], ""),
        (
            "Dockerfile",
            "ARG TRT_VERSION=25.06\nFROM nvcr.io/nvidia/tensorrt:${TRT_VERSION}-py3",
            ["10.11"],
            "",
        ),
        ("a/Dockerfile.orin", "FROM nvcr.io/nvidia/l4t-tensorrt:r10.3.0-runtime", ["10.3"], ""),
        (
            "gpu.dockerfile",
            "FROM nvcr.io/nvidia/pytorch:24.05-py3\nRUN apt install libnvinfer10=10.9.0.34-1",
            ["10.9"],
            "",
        ),
        ("Dockerfile", "FROM nvcr.io/nvidia/tritonserver:24.10-trtllm-python-py3", [], ""),
        ("compose.yaml", "image: nvcr.io/nvidia/tensorrt:23.10-py3", [], "23.10 image"),
        ("requirements.txt", "tensorrt==8.4.1", [], "names TensorRT 8.4"),
        ("Dockerfile", "FROM nvcr.io/nvidia/l4t-tensorrt:r8.5.2-runtime", ["8.5"], ""),
        ("README.md", "pip install tensorrt==10.0", [], ""),
    ],
)
def test_the_deployed_version_is_found(repo, name, text, versions, remark):
    found, remarks = tensorrt_versions(Tree(root=repo.write(name, text).root, files=[name]))
    assert list(found) == versions
    assert [remark in each for each in remarks] == ([True] if remark else [])


@pytest.mark.slow
@pytest.mark.parametrize("path", ["served/net/1/model.onnx", "build/net.onnx"])
def test_sizes_come_from_tritons_config_and_targets_from_dockerfiles(repo, path):
    config = """platform: "tensorrt_plan" max_batch_size: 12
        input { name: "x" data_type: TYPE_FP32 dims: [3, 40, -1] }
        output { name: "y" data_type: TYPE_FP32 dims: [3, -1, -1] }
        dynamic_batching { preferred_batch_size: [2, 6] }"""
    repo.write(path, model(f"{IMAGE} => (float[batch, 3, height, width] y) {{y = Relu(x)}}"))
    repo.write("served/net/config.pbtxt", config).write("requirements.txt", "tensorrt==10.10.0")
    repo.write("Dockerfile", "FROM nvcr.io/nvidia/tritonserver:24.08-py3")
    assert init(repo.commit()).returncode == 0

    config = find_config(repo.root).config
    [entry] = config.models.values()
    assert (entry.dims["batch"].opt, entry.dims["batch"].max) == (6, 12)
    assert (entry.dims["height"].min, entry.dims["height"].max) == (40, 40)
    assert [target.tensorrt for target in config.targets.values()] == ["10.3", "10.10"]
    report = repo.check(suites=["contract"])
    assert [r.status for r in report.results if r.detail == ["triton"]] == ["passed"]


LINE = "trtexec --onnx=%s --fp16 --minShapes=x:1x16 --optShapes=x:2x16 --maxShapes=x:%sx16"
BAKED = model(
    "g (float[batch, 16] x) => (float[1, 16] y) {[to_rows] y = Reshape(x, shape)}", shape=[1, 16]
)


def drafted(repo, content, **files):
    for name, text in files.items():
        repo.write(name, text)
    done = init(repo.write("m.onnx", content).commit())
    assert done.returncode == 0
    return find_config(repo.root).config.models["m"], done.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("deploy/build.sh", "MOST=12\n" + LINE % ("$1", "${MOST}")),
        ("Makefile", "m.plan: m.onnx\n\t" + LINE % ("$<", 12)),
    ],
)
def test_a_build_script_is_named(repo, name, text):
    entry, said = drafted(repo, healthy(), **{name: text, "README.md": f"`{LINE % ('m.onnx', 3)}`"})
    assert (entry.trtexec, entry.dims) == (name, {}) and f"those of {name}:2" in said


def test_a_readmes_trtexec_line_is_copied(repo):
    readme = f"It's easy:\n\n```sh\n$ {LINE % ('out/m.onnx', 12)}\n```\n"
    entry, said = drafted(repo, healthy(), **{"README.md": readme})
    assert (entry.trtexec, entry.dims["batch"].max) == (None, 12) and "README.md:4" in said
    assert entry.precisions == ["fp32", "fp16"]


@pytest.mark.parametrize(
    ("line", "remark"),
    [
        (LINE % ("m.onnx", "$1"), "build.sh:1: the value of $1"),
        ("trtexec --onnx=$1 --shapes=images:1x3", "there is no input images"),
    ],
)
def test_a_line_that_cannot_be_used_is_only_mentioned(repo, line, remark):
    entry, said = drafted(repo, healthy(), **{"build.sh": line})
    assert entry.trtexec is None and entry.dims["batch"].max > 1 and remark in said


@pytest.mark.parametrize("script", ["", LINE % ("m.onnx", 12)])
def test_a_baked_batch_is_named_with_its_node(repo, script):
    entry, said = drafted(repo, BAKED, **{"build.sh": script})
    assert "to_rows" in said and ("the check will fail" in said) == bool(script)
    assert entry.trtexec if script else entry.dims["batch"].max == 1
