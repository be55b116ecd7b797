import pytest

from trt_ci.config.edit import edit_config
from trt_ci.config.file import read_config
from trt_ci.results import ConfigChange

SEQ = ["models", "m", "dims", "seq"]

HEAD = "models:\n    m:\n        path: m.onnx  # the encoder\n"
MAPPED = "models:\n m:\n  path: p\n  dims:\n   seq:\n       min: 2  # low\n       opt: 8\n"
FIRST = "- match: a\n  action: skip\n  reason: one\n"
SECOND = "- {match: b, action: skip, reason: two}\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "keys", "value", "after"),
    [
        (
            HEAD + "        dims:\n            seq: [ 1,128,  600 ] # long\n",
            SEQ,
            [1, 128, 512],
            HEAD + "        dims:\n            seq: [ 1,128,  512 ] # long\n",
        ),
        (
            HEAD
            + "        dims:\n            seq:\n"
            + "            - 1\n            - 8 # usual\n            - 600",
            SEQ,
            [1, 8, 512],
            HEAD
            + "        dims:\n            seq:\n"
            + "            - 1\n            - 8 # usual\n            - 512",
        ),
        (
            HEAD
            + "        dims:\n            seq:\n"
            + "            - 2\n            - 8\n            - 16\n# end\n",
            SEQ,
            {"min": 2, "opt": 8, "max": 16, "multiple_of": 2},
            HEAD
            + "        dims:\n            seq: {min: 2, opt: 8, max: 16, multiple_of: 2}\n# end\n",
        ),
        (
            HEAD + "\n# Targets\ntargets: {}\n",
            SEQ,
            [1, 2, 4],
            HEAD + "        dims:\n            seq: [1, 2, 4]\n\n# Targets\ntargets: {}\n",
        ),
        (
            HEAD + "        dims: # none yet\nrules: []\n",
            SEQ,
            [1, 2, 4],
            HEAD + "        dims: # none yet\n            seq: [1, 2, 4]\nrules: []\n",
        ),
        (
            "models: {m: {path: m.onnx }}\n",
            ["models", "m", "dims", "x:0"],
            [1, 2, 4],
            'models: {m: {path: m.onnx, dims: {"x:0": [1, 2, 4]} }}\n',
        ),
        (
            "models:\n  a: {path: a.onnx, dims: &d {seq: [1, 2, 9]}}\n  m:\n    path: m.onnx\n   "
            " dims: *d\n",
            SEQ,
            [1, 2, 4],
            "models:\n  a: {path: a.onnx, dims: &d {seq: [1, 2, 9]}}\n  m:\n    path: m.onnx\n   "
            " dims: {seq: [1, 2, 4]}\n",
        ),
        (
            "models:\n  a: &a {path: a.onnx, dims: {seq: [1, 2, 9]}}\n  m:\n    path: m.onnx\n   "
            " <<: *a\n",
            ["models", "m", "keep_fp32"],
            ["/a/b", "1e3"],
            "models:\n  a: &a {path: a.onnx, dims: {seq: [1, 2, 9]}}\n"
            '  m:\n    path: m.onnx\n    <<: *a\n    keep_fp32: [/a/b, "1e3"]\n',
        ),
        (f"rules:\n{FIRST}# kept\n{SECOND}", ["rules", 0], None, f"rules:\n# kept\n{SECOND}"),
        (f"rules:\n{FIRST}{HEAD}", ["rules", 0], None, HEAD),
        (
            MAPPED + "       max: 65  # high\n",
            SEQ,
            {"min": 2, "opt": 8, "max": 64, "multiple_of": 2},
            MAPPED + "       max: 64  # high\n       multiple_of: 2\n",
        ),
        (MAPPED + "       max: 65  # high\n", SEQ, [2, 8, 9], MAPPED + "       max: 9  # high\n"),
    ],
    ids=range(12),
)
def test_an_edit_changes_only_its_entry(before, keys, value, after, ending):
    file = read_config(before.replace("\n", ending).encode(), "trtbot.yml")
    assert edit_config(file, ConfigChange(title="", values=[(keys, value)])) == after.replace(
        "\n", ending
    )
