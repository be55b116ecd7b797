"""``python export_public.py NAME FILE`` exports a public model. It runs in PyTorch's Python."""

import sys

import torch
import transformers


class Outputs(torch.nn.Module):
    def __init__(self, net: torch.nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.net(x)[0]


def main(name: str, file: str) -> None:
    """The names matter: an output called ``logits`` has its top classes compared too."""
    batch = {0: "batch"}
    if name == "resnet50":
        net = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
        example, given, made = torch.rand(2, 3, 224, 224), "image", "logits"
        how = {"dynamo": False, "opset_version": 18, "dynamic_axes": {given: batch, made: batch}}
    else:
        net = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
        example, given, made = torch.randn(2, 80, 3000), "input_features", "hidden"
        how = {"opset_version": 20, "dynamic_shapes": (batch,)}
    torch.onnx.export(
        Outputs(net).eval(), (example,), file, input_names=[given], output_names=[made], **how
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
