"""A model with one operator that TensorRT lacks. Running this file exports it."""

import torch
from torch import nn


class Volume(nn.Module):
    """Predicts three vectors, and the volume that they span."""

    def __init__(self):
        super().__init__()
        self.vectors = nn.Linear(16, 9)

    def forward(self, features):
        matrix = torch.tanh(self.vectors(features)).reshape(-1, 3, 3)
        return torch.linalg.det(matrix).abs()


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.onnx.export(
        Volume().eval(),
        (torch.randn(4, 16),),
        "volume.onnx",
        dynamo=True,
        dynamic_shapes=({0: "batch"},),
        output_names=["volume"],
        external_data=False,
    )
