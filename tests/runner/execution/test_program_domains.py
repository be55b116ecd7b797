"""What a program's graph tells of its inputs."""

import subprocess

from trt_runner.models.pt2.graph import ProgramGraph

EXPORT = """import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(9, 4)
    def forward(self, mel, valid, image, scaled, ids, pad, score_mask):
        frames = mel[:, :, ::2]
        real = torch.arange(frames.shape[2])[None, None] < (valid[:, None, None] + 1) // 2
        words = self.table(ids) * (ids != 1)[..., None]
        scores = (words.sum(-1) + pad * -1e4).softmax(-1), (words.sum(-1) + score_mask).softmax(-1)
        return frames * real, image / 255, scaled * 255 / 255, words, scores
image, ids = torch.rand(2, 3, 4, 4), torch.ones(2, 5, dtype=torch.long)
masks = torch.rand(2, 5), torch.rand(2, 5)
example = torch.rand(2, 20, 12), torch.tensor([12, 5]), image, image.clone(), ids, *masks
shapes = {2: torch.export.Dim.AUTO}, *[None] * 6
torch.export.save(torch.export.export(Net(), example, dynamic_shapes=shapes), "m.pt2")"""


def test_lengths_pixels_masks_and_padding_tokens_are_known_by_their_use(tmp_path, torch_env):
    subprocess.run([torch_env / "bin/python", "-c", EXPORT], cwd=tmp_path, check=True)
    graph = ProgramGraph(tmp_path / "m.pt2")
    _, valid, image, scaled, ids, pad, score_mask = (
        graph.domain(graph.interface.spec(name, name)) for name in graph.program.inputs
    )
    assert valid.is_length and valid.usage.positions() == "mel:2"
    assert image.usage.scales_pixels() and not scaled.usage.scales_pixels()
    assert ids.usage.padding_token() == 1
    assert pad.one_hides and score_mask.is_added
