"""A pull request that touches a repository of seven models, each with a story of its own."""

from pathlib import Path

from tests.support import cases

EXAMPLES = Path(__file__).parents[2] / "examples"
_GENERATED = {
    "encoder": cases.positions_short_of_max,
    "unet": cases.skip_needs_even_size,
    "norm": cases.fp16_norm_overflow,
    "backbone": cases.ok_renamed_nodes,
}
_BASE_CONFIG = """\
models:
  encoder:
    path: encoder.onnx
    dims:
      batch: [1, 2, 4]
      seq: [1, 16, LONGEST]
    precisions: [fp32, fp16]
  digits:
    path: digits.onnx
    dims: {batch: [1, 32, 256]}
    precisions: [fp32, int8]
    dataset: {path: eval.npz, max_drop: 0.01}
  unet:
    path: unet.onnx
    dims: {height: [16, 32, 64], width: [16, 32, 64]}
  norm:
    path: norm.onnx
    dims: {batch: [1, 4, 8]}
    inputs: {x: {range: [-1, 1]}}
    precisions: [fp32, fp16]
  detector:
    path: detector.onnx
    dims: {batch: [1, 4, 8]}
  backbone:
    path: backbone.onnx
    dims: {batch: [1, 4, 8]}
"""
_NEW_MODEL = """\
  volume:
    path: volume.onnx
    dims: {batch: [1, 4, 8]}
"""


def commit_base_and_head(repository):
    """``detector`` fails on both sides, ``backbone`` passes, and the other five regress."""

    def copy(source, name):
        repository.write(name, (EXAMPLES / source).read_bytes())

    repository.write("detector.onnx", cases.topk_over_limit(True))
    copy("digits/eval.npz", "eval.npz")
    copy("torch_source/model.py", "model.py")
    for head in (False, True):
        for name, build in _GENERATED.items():
            repository.write(f"{name}.onnx", build(head))
        copy("digits/int8/bad.onnx" if head else "digits/digits.onnx", "digits.onnx")
        if head:
            copy("torch_source/volume.onnx", "volume.onnx")
        config = _BASE_CONFIG.replace("LONGEST", "64" if head else "32")
        repository.write("trtbot.yml", config + _NEW_MODEL * head).commit()
    return repository
