"""The pull requests that the release was recorded on. Each is the files of base, then of head.

The recorder imports this under the release, so it uses nothing of trtbot's.
"""

import io

import numpy as np
import onnx
from onnx import numpy_helper


def _model(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {text}')
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    for node in model.graph.node:
        if node.name == "shortlist":
            trace = 'File "ranker.py", line 2, in rank'
            node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    return model.SerializeToString()


def _normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.25, shape).astype(np.float32)


def dense(output="y", seed=0):
    text = f"g (float[batch, 8] x) => (float[batch, 4] {output}) {{ {output} = MatMul(x, w) }}"
    return _model(text, w=_normal(8, 4, seed=seed))


def _determinant():
    return _model("g (float[2, 3, 3] x) => (float[2] y) { [volume] y = Det(x) }")


def _nonzero():
    return _model("g (float[4] x) => (int64[1, n] y) { [find] y = NonZero(x) }")


def _ranker(shortlist):
    text = f"""g (float[1, 8000] x) => (float[1] y)
        <int64[1] k = {{{shortlist}}}, int64[1] a = {{1}}> {{
        [shortlist] kept, places = TopK(x, k)
        [pool] y = ReduceMean<keepdims = 0>(kept, a) }}"""
    return _model(text)


def _encoder():
    text = """g (float[1, seq, 4] x) => (float[1, seq, 4] y) <int64[1] zero = {0}> {
        [length] n = Shape<start = 1, end = 2>(x)
        [first_positions] p = Slice(positions, zero, n, zero)
        [add_positions] y = Add(x, p) }"""
    return _model(text, positions=_normal(16, 4))


def _labelled():
    x, file = _normal(200, 8, seed=7), io.BytesIO()
    np.savez(file, x=x, labels=(x @ _normal(8, 4)).argmax(1))
    return file.getvalue()


_REGRESSIONS = """\
models:
  encoder:
    path: encoder.onnx
    dims:
      seq: [1, 8, {longest}]
    probes: 4
    precisions: [{precisions}]
  ranker:
    path: ranker.onnx
  head:
    path: head.onnx
    dims: {{batch: [1, 2, 4]}}
    probes: 3
  volume:
    path: volume.onnx
rules:
  - match: volume/coverage
    action: xfail
    reason: A plugin supplies Det
    link: https://example.com/plugins/det
"""

_SCORES = """\
models:
  classifier:
    path: classifier.onnx
    dims: {batch: [1, 16, 64]}
    probes: 3
    precisions: [fp32, fp16]
    dataset: {path: eval.npz}
  repaired: {path: repaired.onnx}
  untouched: {path: untouched.onnx, dims: {batch: 2}}
  sparse: {path: sparse.onnx}
formatters:
  - {name: spaces, run: "sed -i 's/=/ = /' train.py"}
"""

_TWO_TARGETS = """\
models:
  m: {path: m.onnx, dims: {batch: [1, 2, 4]}, probes: 3}
suites: [load, contract, coverage, shapes, accuracy, latency]
targets:
  quick: {runs_on: cpu, backend: ort-cpu, env: {OMP_NUM_THREADS: "1"}}
  l4: {runs_on: l4, backend: tensorrt, gpu: true, needs: quick}
"""

ONE_MODEL = "models:\n  m: {path: m.onnx, dims: {batch: [1, 2, 4]}, probes: 3}\n"

PULLS = {
    "regressions": (
        {
            "trtbot.yml": _REGRESSIONS.format(longest=16, precisions="fp32, fp16"),
            "encoder.onnx": _encoder(),
            "ranker.onnx": _ranker(1000),
            "ranker.py": "def rank(x):\n    return x.topk(1000).values.mean(1)\n",
            "head.onnx": dense(),
            "volume.onnx": _determinant(),
        },
        {
            "trtbot.yml": _REGRESSIONS.format(longest=32, precisions="fp32"),
            "ranker.onnx": _ranker(5000),
            "ranker.py": "def rank(x):\n    return x.topk(5000).values.mean(1)\n",
            "head.onnx": dense("logits"),
        },
    ),
    "scores": (
        {
            "trtbot.yml": _SCORES,
            "classifier.onnx": dense(),
            "eval.npz": _labelled(),
            "repaired.onnx": _ranker(5000),
            "untouched.onnx": dense(seed=3),
            "sparse.onnx": _nonzero(),
        },
        {"classifier.onnx": dense(seed=1), "repaired.onnx": _ranker(10), "train.py": "seed=1\n"},
    ),
    "conformance": (
        {"README.md": "A backend\n"},
        {"trtbot.yml": 'conformance: {match: "test_[dt][eo][tp]_[2k]*"}\n'},
    ),
    "invalid-config": (
        {"trtbot.yml": ONE_MODEL, "m.onnx": dense()},
        {"trtbot.yml": ONE_MODEL.replace("probes", "probe")},
    ),
    "two-targets": ({"trtbot.yml": _TWO_TARGETS, "m.onnx": dense()}, {"m.onnx": dense(seed=1)}),
    "from-a-fork": ({"trtbot.yml": ONE_MODEL, "m.onnx": dense()}, {"m.onnx": dense(seed=1)}),
}

_JUNIT = "echo '<testsuite><testcase name=\"loads\">{}</testcase></testsuite>' > out.xml\n"

LATER_PULLS = {
    "accepted": ({"trtbot.yml": ONE_MODEL, "m.onnx": dense()}, {"m.onnx": dense("logits")}),
    "own-tests": (
        {
            "trtbot.yml": "tests: {own: {run: sh test.sh, junit: out.xml}}\n",
            "test.sh": _JUNIT.format(""),
        },
        {"test.sh": _JUNIT.format("<failure>The plugin does not load</failure>")},
    ),
}
"""What the first release could not do."""


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
