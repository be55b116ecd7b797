"""The Fourier transform, as a MatMul with a table of cosines and sines."""

import numpy as np

from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require

_LONGEST = 4096
_AXIS_AS_INPUT = 20


def replacement(site: Site) -> Outputs:
    op, (x, length, axis), rank = site.op, site.inputs(3), site.rank(site.inputs(1)[0])
    default = -2 if site.opset >= _AXIS_AS_INPUT else 1
    along = (site.attribute("axis", default) if axis is None else site.constant(axis).item()) % rank
    samples, parts = site.static_size(x, along), site.static_size(x, -1)
    inverse, onesided = site.attribute("inverse"), site.attribute("onesided")
    to_real = inverse and onesided
    points = 2 * samples - 2 if to_real else samples
    points = points if length is None else site.constant(length).item()
    require(points <= _LONGEST, f"it has more than {_LONGEST} points")
    bins, times = (
        points // 2 + 1 if onesided and not inverse else points,
        np.arange(samples)[:, None],
    )
    # A longer signal is cut. A shorter one is padded with zeros, which need no rows.
    shares = (times < points) / (points if inverse else 1)
    if to_real:
        # Each frequency but the lowest and the highest stands for its mirror image too.
        shares = shares * (np.sign(points - 2 * times) + (times > 0)).clip(0)
    waves = shares * np.exp((2j if inverse else -2j) * np.pi * times * np.arange(bins) / points)
    table = np.stack([waves, 1j * waves][:parts], axis=1).reshape(-1, bins)
    table = (table.real if to_real else table.view(np.float64)).astype(site.float_type.numpy())
    order = [*range(along), *range(along + 1, rank - 1), along, rank - 1]
    leading = [0] * (rank - 2)
    rows = op.Reshape(op.Transpose(x, perm=order), [*leading, samples * parts])
    spectrum = op.Reshape(op.MatMul(rows, table), [*leading, bins, 1 if to_real else 2])
    return [op.Transpose(spectrum, perm=np.argsort(order).tolist())]


RULE = Rule(
    id="dft",
    title="Write a DFT as a MatMul",
    operators=["DFT"],
    replacement=replacement,
    caveat="Its work grows with the square of its length.",
)
