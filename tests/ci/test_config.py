import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trt_ci.config.file import models_found, read_config
from trt_ci.errors import ConfigError

CLEAN = """\
models:
  encoder:
    path: modèles/encoder.onnx
    export: python tools/export.py
    dims:
      batch: [1, 4, 8]
    inputs:
      input_ids: {range: [0, 30521]}
    precisions: [fp32, fp16]
    tolerance: {fp16: {rtol: 0.001, atol: 0.01}}
    dataset: {path: data/eval.npz, labels: y, metric: top1, max_drop: 0.003}
targets:
  quick: {runs_on: cpu, backend: tensorrt-rtx}
  l4: {runs_on: l4, backend: tensorrt, gpu: true, needs: quick}
rules:
  - match: encoder/accuracy/int8*
    when: {tensorrt: ">=10,<10.8"}
    action: xfail
    reason: INT8 attention loses accuracy before 10.8
formatters:
  - {name: ruff, run: ruff format .}
"""


def read(content):
    return read_config(content.encode() if isinstance(content, str) else content, "trtbot.yml")


def refusal(content):
    with pytest.raises(ConfigError) as caught:
        read(content)
    return str(caught.value)


def upper(text, *words):
    for word in words:
        text = text.replace(word, word.upper())
    return text


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("  ", "\xa0\xa0"),
        "---\n" + CLEAN.rstrip(),
        upper(CLEAN, "fp32", "fp16", "top1", "tensorrt-rtx", "xfail", "true", "cpu"),
        CLEAN.replace("gpu: true", "gpu: yes"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("modèles/", ".\\modèles\\"),
        CLEAN.replace("[1, 4, 8]", "{min: 1, opt: 4, max: 8}"),
        CLEAN + "suites:\n# - load\n",
    ],
    ids=range(13),
)
def test_a_config_as_people_save_it_reads_like_a_clean_one(saved):
    assert read(saved).config == read(CLEAN).config


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "precisions",
            "precisons",
            ":9: models.encoder.precisons: unknown key 'precisons'. Did you mean 'precisions'?",
        ),
        ("[1, 4, 8]", "[8, 4, 1]", ":6: models.encoder.dims.batch: min, opt and max must not"),
        ("[1, 4, 8]", "[1, 8]", ":6: models.encoder.dims.batch: give three sizes"),
        ("fp32, fp16", "fp32, fp8", ":9: models.encoder.precisions.1: input should be 'fp32'"),
        ("modèles/", "../", ":3: models.encoder.path: '../encoder.onnx' leaves the repository"),
        ("modèles/", "C:\\", "leaves the repository"),
        ("modèles/encoder.onnx", '"models\\base.onnx"', ":3: a backslash in double quotes"),
        ("modèles/encoder.onnx", '"models\\new.onnx"', ":3: models.encoder.path: a backslash"),
        ("    export", "\texport", ":4: YAML does not allow tabs"),
        ("needs: quick", "needs: quack", ":12: targets: l4 needs 'quack', which is not a target"),
        ("cpu, ", "cpu, needs: l4, ", "these need each other"),
        ("l4: {", "quick: {", ":14: 'quick' is given twice"),
        ("match: encoder", "match: *", "put a value that starts with * in quotes"),
        (">=10,<10.8", "ten", ":17: rules.0.when.tensorrt: 'ten' is no version range"),
        (
            "    reason: INT8 attention loses accuracy before 10.8\n",
            "",
            ":16: rules.0.reason: this is required",
        ),
    ],
)
def test_a_mistake_gets_its_line_and_cause(old, new, expected):
    assert expected in refusal(CLEAN.replace(old, new))


def test_limits_give_a_clear_refusal():
    bomb = "a0: &a0 [x, x]\n" + "".join(
        f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(20)
    )
    assert "aliases expand to more than" in refusal(bomb)
    assert "nest more than" in refusal("a: &a [*a]")
    assert "nest more than" in refusal("a: " + "[" * 600 + "]" * 600)
    assert "at most 256 KiB" in refusal("#" * 300_000)
    assert ":3: this line is not valid UTF-8" in refusal(CLEAN.encode("cp1252"))


def test_anchors_and_merge_keys_work():
    shared = "models:\n  a: &a {path: a.onnx, probes: 5}\n  b: {<<: *a, path: b.onnx}\n"
    assert read(shared).config.models["b"].model_dump(exclude_defaults=True) == {
        "path": "b.onnx",
        "probes": 5,
    }


@given(
    st.integers(0, len(CLEAN)),
    st.integers(0, 12),
    st.text("[]{}:,&*!|>'\"%@-? \n\t\\0a", max_size=4),
)
def test_any_slip_of_the_keyboard_is_read_or_refused_with_a_line(at, deleted, typed):
    try:
        assert read(CLEAN[:at] + typed + CLEAN[at + deleted :]).config.all_targets()
    except ConfigError as error:
        assert str(error).startswith(f"trtbot.yml:{error.line}: ")


def test_models_found_get_distinct_names():
    found = models_found(["a/model.onnx", "b/model.onnx", "Voice.ONNX", "notes.txt"])
    assert {name: model.path for name, model in found.items()} == {
        "Voice": "Voice.ONNX",
        "a-model": "a/model.onnx",
        "b-model": "b/model.onnx",
    }


def test_python_takes_a_project_and_a_version_that_yaml_reads_as_a_number():
    text = "python: {project: ./pyproject.toml, extras: export, version: 3.10}"
    python = read(text).config.python
    assert (python.project, python.extras, python.version) == (".", ["export"], "3.10")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("requirements: []", "give `requirements`, `project`, `packages` or `version`"),
        ("packages: [--index-url=x]", "'--index-url=x' is no package"),
        ("packages: ops-1-py3-none-any.whl", "is a file; use `requirements`"),
        ("packages: ['ops.tar.gz[gpu]']", "is a file; use `requirements`"),
        ("requirements: r.txt, groups: dev", "add `project: .`"),
        ("project: ..", "leaves the repository"),
        ("project: ., extras: 'a,b'", "[export, test]"),
        ("version: ./python", "is no Python version"),
    ],
)
def test_a_python_that_cannot_be_made_is_refused(keys, expected):
    assert expected in refusal(f"python: {{{keys}}}")
