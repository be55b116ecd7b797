"""Each stand-in, as it is copied and exported, answers as PyTorch does at another size too."""

import re
import subprocess

import numpy as np
import onnxruntime
import pytest

from trt_runner.repair.worker.copying import stand_ins

CASES = [
    "nn.AdaptiveAvgPool1d(4)(x[0])",
    "nn.AdaptiveAvgPool2d((None, 3))(x)",
    "nn.AdaptiveAvgPool2d(12)(x)",
    "nn.AdaptiveAvgPool3d((3, 2, 4))(x[None])",
    "nn.AdaptiveMaxPool1d(3)(x[0])",
    "nn.AdaptiveMaxPool2d((4, None))(x)",
    "nn.RMSNorm(x.shape[-1:], elementwise_affine=False)(x)",
    "nn.ChannelShuffle(2)(x)",
    "nn.MaxUnpool2d(2)(*F.max_pool2d(x[..., :6], 2, return_indices=True))",
    "nn.MaxUnpool2d(2)(*F.max_pool2d(x, 2, return_indices=True), output_size=x.shape)",
    "nn.Fold(x.shape[2:], (3, 2), 2, 1, 2)(F.unfold(x, (3, 2), 2, 1, 2))",
    "torch.Tensor.unfold(x, -2, 3, 2)",
    "F.affine_grid(x[:, 0, :2, :3], x.shape, False)",
    "F.affine_grid(x[:, 0, :3, :4], (x.shape[0], 1, 1, 2, x.shape[3]), True)",
    "torch.inverse(x[..., :3, :3] / 9 + torch.eye(3).flip(0))",
    "torch.cumsum(x > 0, -1)",
    "torch.diff(x, dim=2)",
    "torch.diag_embed(x)",
    "torch.rot90(x, -1, (2, 3))",
    "torch.logaddexp(x * 99, x.flip(1))",
    "torch.deg2rad(x) + torch.rad2deg(x)",
    "torch.count_nonzero(x.relu(), 1)",
    "x[:, :, : min(x.shape[2], 8), : max(x.shape[3] - 9, 2)]",
    "x[:, :, : isqrt(x.shape[2]), : times(x.shape[3], 0.75)]",
    "x[:, :, : isqrt(x.shape[2] / 2.5)]",
    "x[:, :, : int(x[0, 0, 0, 0].sigmoid() * 6 + 1)]",
    "x.sum() * torch.tensor([[x.shape[3], 2]], dtype=torch.float32)",
]
SCRIPT = """
import numpy, torch.nn as nn, torch.nn.functional as F

isqrt = lambda n: (n**0.5).__trunc__()
times = lambda size, factor: int(size * factor)

class Net(nn.Module):
    def forward(self, x):
        return %s

torch.manual_seed(0)
axes = {"x": {0: "n", 2: "h", 3: "w"}}
example = (torch.randn(2, 4, 7, 10),)
torch.onnx.export(
    Net(), example, "m.onnx", input_names=["x"], dynamic_axes=axes, opset_version=13, dynamo=False
)
x = torch.randn(3, 4, 9, 13)
expected = %s
for ours, theirs in zip(Net()(x), expected):
    torch.testing.assert_close(ours, theirs)
same = torch.testing.assert_close
same(exportable_diff(x > 0), (x > 0).diff())
same(exportable_cumsum(x * 1j, 0), (x * 1j).cumsum(0))
one = F.max_pool2d(x[0, :, :8, :12], 2, return_indices=True)
same(exportable_max_unpool2d(*one, 2), F.max_unpool2d(*one, 2))
numpy.savez("answers", *expected, x=x)
"""


def with_stand_in(call):
    names = (f"{prefix}{call[1]}" for prefix in ("Exportable", "traced_", "exportable_"))
    return next((f"{name}(" for name in names if name in stand_ins()), call[0])


@pytest.mark.slow
def test_the_stand_ins_answer_as_pytorch_does(torch_env, tmp_path):
    original = f"[{', '.join(CASES)}]"
    edited = re.sub(r"(?:\w+\.)*(\w+)\((?<!F\.unfold\()", with_stand_in, original)
    code = "\n".join(["import torch", *stand_ins().values()]) + SCRIPT % (edited, original)
    assert all(code.count(f"{name}(") > 1 for name in stand_ins())
    subprocess.run([torch_env / "bin/python", "-c", code], cwd=tmp_path, check=True)
    saved = np.load(tmp_path / "answers.npz")
    answers = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": saved["x"]})
    for index, (case, answer) in enumerate(zip(CASES, answers, strict=True)):
        np.testing.assert_allclose(answer, saved[f"arr_{index}"], 1e-4, 1e-4, err_msg=case)
