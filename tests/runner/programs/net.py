"""Run with PyTorch: exports each program of the tests into the folders base/ and head/.

The tests also commit this file as net.py, which holds their references and their source lines.
"""

from pathlib import Path

import torch
from torch.export import Dim

BATCH = Dim("batch", min=1, max=4)


class Dense(torch.nn.Module):
    def __init__(self, middle=lambda x: x):
        super().__init__()
        torch.manual_seed(0)
        self.project, self.middle = torch.nn.Linear(8, 8), middle

    def forward(self, x):
        return self.project(self.middle(self.project(x))).mean(1)


class Tokens(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.classify = torch.nn.Embedding(50, 8), torch.nn.Linear(8, 3)

    @torch.no_grad()
    def forward(self, ids, mask):
        x = self.words(ids + 2)
        scores = (x @ x.mT).masked_fill(mask[:, None] == 0, torch.finfo(torch.float32).min)
        logits = self.classify((scores.softmax(-1) @ x).reshape(ids.shape[0], -1, 8).mean(1))
        return {"logits": logits, "best": logits.topk(1)[1]}


def tokens():
    return Tokens().eval()


# torch.export records only the lines of functions that are named forward.
class OneGamma(torch.nn.Module):
    def forward(self, x):
        return torch.lgamma(x.abs() + 1)


class TwoGammas(OneGamma):
    def forward(self, x):
        x = super().forward(x)
        return torch.digamma(x.abs() + 1)  # the new fallback


class NineAxes(torch.nn.Module):
    def forward(self, x):
        x = x.reshape(-1, 2, 2, 2, 2, 2, 2, 2, 1)  # no converter survives
        return x.relu().reshape(-1, 16, 8)


class Overflowing(torch.nn.Module):
    def forward(self, x):
        return (x * 300 * 3000) / 900 / 1000  # beyond FP16


class Gain(torch.nn.Module):
    def __init__(self, value):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(value))

    def forward(self, x):
        return x * self.gain


class Cached(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, 2, 6, 8))

    def forward(self, x, key):
        self.keys[:, :, 3:4] = key
        return torch.erfc(x * self.keys.sum())


class Decaying(torch.nn.Module):
    """Its first call is the same for any ``rate``."""

    def __init__(self, rate=0.9):
        super().__init__()
        self.rate = rate
        self.register_buffer("state", torch.ones(2, 8))

    def forward(self, x):
        y = x * self.state[0]
        self.state[0].mul_(self.rate)
        return y


def decaying():
    return Decaying().eval()


class Appending(torch.nn.Module):
    """It keeps each call's input, and has room for eight."""

    def __init__(self, step=1):
        super().__init__()
        self.step = step
        self.register_buffer("rows", torch.zeros(8, 8))
        self.register_buffer("position", torch.zeros(1, dtype=torch.long))

    def forward(self, x):
        self.rows.index_copy_(0, self.position, x)
        self.position += self.step
        return self.rows.sum(0)


class Attending(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words = torch.nn.Embedding(50, 8)

    def forward(self, ids, kept=None):
        x = self.words(ids)
        keys = x if kept is None else torch.cat([kept, x], 1)
        places = torch.arange(keys.shape[1])
        future = places > (torch.arange(x.shape[1]) + keys.shape[1] - x.shape[1])[:, None]
        y = (x @ keys.mT).masked_fill(future, -1e4).softmax(-1) @ keys
        return {"y": y} if kept is None else {"y": y, "keys": keys}


class Flattened(torch.nn.Module):
    def forward(self, x):
        x = x.relu().flatten(0, 1)
        x = torch.cond(x.sum() > 0, lambda x: x.sin().cos(), lambda x: x.cos(), (x,))
        return torch.erfc(x).relu()  # the second engine reads this


class Wrapped(Dense):
    def forward(self, x, scale):
        return (super().forward(x),)


class Nested(torch.nn.Module):
    def forward(self, x, scale, mask, past):
        return x * scale + past["k"][0] * mask


def save(path, model, inputs=None, shapes=({0: BATCH},), **keywords):
    inputs = inputs or (torch.randn(2, 16, 8),)
    program = torch.export.export(model.eval(), inputs, keywords, dynamic_shapes=shapes)
    torch.export.save(program, path)


if __name__ == "__main__":
    for example, side in enumerate(("base", "head")):
        Path(side).mkdir()
        save(f"{side}/dense.pt2", Dense(), (torch.full((2, 16, 8), float(example)),))
        save(f"{side}/gain.pt2", Gain(2.5 + example))
    save("head/relu.pt2", Dense(torch.relu))
    save("base/gamma.pt2", Dense(OneGamma()))
    save("head/gamma.pt2", Dense(TwoGammas()))
    save("head/broken.pt2", Dense(NineAxes()))
    save("head/overflow.pt2", Dense(Overflowing()))
    save("head/narrow.pt2", Dense(), shapes=({0: Dim("batch", min=1, max=3)},))
    save("head/derived.pt2", Dense(), shapes=({0: Dim.AUTO, 1: 4 * Dim("n", min=1, max=8)},))
    may_be_empty = {0: Dim("past", min=0, max=4)}, {}
    save("head/cached.pt2", Cached(), (torch.ones(2, 8), torch.ones(1, 2, 1, 8)), may_be_empty)
    save("head/flattened.pt2", Flattened(), shapes=({0: Dim.AUTO},))
    save("head/wrapped.pt2", Wrapped(), (torch.ones(2, 16, 8), 2.0), ({0: BATCH}, None))
    x, key, mask = (torch.ones(2) for _ in range(3))
    save("head/nested.pt2", Nested(), (x, 2.0), None, past={"k": [key]}, mask=mask)
    for name, rate in (("base/decaying", 0.9), ("head/decaying", -5.0), ("head/growing", 30.0)):
        save(f"{name}.pt2", Decaying(rate), (torch.ones(2, 8),))
    decomposed = torch.export.load("base/decaying.pt2").run_decompositions()
    torch.export.save(decomposed, "head/decomposed.pt2")
    for side, step in (("base", 1), ("head", 2)):
        save(f"{side}/appending.pt2", Appending(step), (torch.ones(1, 8),), None)
    ids, seq = torch.ones(1, 3, dtype=torch.long), {1: Dim("seq", min=1, max=8)}
    save("base/attending.pt2", Attending(), (ids,), (seq,))
    past = {1: Dim("past", min=0, max=8)}
    save("head/attending.pt2", Attending(), (ids, torch.ones(1, 4, 8)), (seq, past))
    both = {0: BATCH, 1: Dim("seq", min=1, max=12)}
    ids = torch.ones(2, 6, dtype=torch.long)
    save("head/tokens.pt2", Tokens(), (ids, ids.clone()), (both, both))
