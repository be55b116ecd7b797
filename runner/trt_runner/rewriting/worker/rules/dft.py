"""The Fourier transform of a real signal, as a MatMul with a table of cosines and sines."""

import numpy as np

from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require

_LONGEST = 4096
_AXIS_AS_INPUT = 20


def replacement(site: Site) -> Outputs:
    op, (x, length, axis) = site.op, site.inputs(3)
    shape, default = site.shape(x), -2 if site.opset >= _AXIS_AS_INPUT else 1
    along = site.attribute("axis", default) if axis is None else site.constant(axis).item()
    require(shape[-1] == 1 and not site.attribute("inverse"), "it is inverse or complex")
    require(along in (-2, len(shape) - 2), "it is not along the signal's last axis")
    samples = site.static_size(x, -2)
    points = samples if length is None else site.constant(length).item()
    require(points <= _LONGEST, f"it has more than {_LONGEST} points")
    bins = points // 2 + 1 if site.attribute("onesided") else points
    times = np.arange(samples)[:, None]
    # A longer signal is cut. A shorter one is padded with zeros, which need no rows.
    waves = np.exp(-2j * np.pi * times * np.arange(bins) / points) * (times < points)
    table = waves.view(np.float64).astype(site.float_type.numpy())
    spectrum = op.MatMul(op.Squeeze(x, axes=[-1]), table)
    return [op.Reshape(spectrum, [0] * (len(shape) - 2) + [bins, 2])]


RULE = Rule(
    id="dft",
    title="Write a DFT as a MatMul",
    operators=["DFT"],
    replacement=replacement,
    caveat="Its work grows with the square of its length.",
)
