"""Code that a repair copies into a repository, in place of calls that do not export.

trtbot only reads this file, and drops its annotations. ``exportable_f`` computes what PyTorch's
``f`` does, and ``ExportableM`` what its module ``M`` does. ``traced_f`` is Python's ``f`` for
sizes, which are tensors in a trace. One that is slower than the original, or takes fewer kinds of
input, leaves it to that outside an export.
"""

from typing import Any

import torch


def traced_max(a: Any, b: Any) -> Any:
    """max() that a trace follows."""
    larger = a > b
    return torch.where(larger, a, b) if torch.is_tensor(larger) else max(a, b)


def traced_min(a: Any, b: Any) -> Any:
    """min() that a trace follows."""
    smaller = a < b
    return torch.where(smaller, a, b) if torch.is_tensor(smaller) else min(a, b)


def traced_int(value: Any) -> Any:
    """int() that a trace follows."""
    return value.long() if torch.jit.is_tracing() and torch.is_tensor(value) else int(value)


def traced_isqrt(n: Any) -> Any:
    """int(sqrt(n)) that a trace follows. The half keeps a square's root from rounding down."""
    return (n.long() + 0.5).sqrt().long() if torch.is_tensor(n) else int(n**0.5)


def traced_times(size: Any, factor: Any) -> Any:
    """int(size * factor) that a trace follows, if integers can give it exactly."""
    if torch.is_tensor(size) and not torch.is_tensor(factor) and factor * 256 % 1 == 0:
        return size * int(factor * 256) // 256
    return int(size * factor)


def traced_tensor(data: Any, dtype: Any = None, device: Any = None) -> Any:
    """torch.tensor() that a trace follows."""
    if not torch.jit.is_tracing():
        return torch.tensor(data, dtype=dtype, device=device)
    if isinstance(data, (list, tuple)):
        return torch.stack([traced_tensor(each, dtype, device) for each in data])
    return (data if torch.is_tensor(data) else torch.full((), data)).to(device=device, dtype=dtype)


def adaptive_windows(x: Any, axis: Any, size: Any) -> Any:
    """Which places of an axis each output of an adaptive pooling covers."""
    n = x.shape[axis]
    window, place = torch.arange(size, device=x.device)[:, None], torch.arange(n, device=x.device)
    return ((place + 1) * size > window * n) & (place * size < (window + 1) * n)


def average_along(x: Any, axis: Any, size: Any) -> Any:
    """Adaptive average pooling of one axis."""
    if size is None:
        return x
    weights = adaptive_windows(x, axis, size).to(x.dtype)
    weights = weights / weights.sum(1, keepdim=True)
    return (x.transpose(axis, -1) @ weights.t()).transpose(axis, -1)


def maximum_along(x: Any, axis: Any, size: Any) -> Any:
    """Adaptive max pooling of one axis."""
    if size is None:
        return x
    rows = x.transpose(axis, -1).unsqueeze(-2)
    rows = torch.where(adaptive_windows(x, axis, size), rows, float("-inf"))
    return rows.max(-1)[0].transpose(axis, -1)


def per_axis(value: Any, axes: Any) -> Any:
    return value if isinstance(value, (list, tuple)) else [value] * axes


def exportable_adaptive_avg_pool1d(x: Any, output_size: Any) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return torch.nn.functional.adaptive_avg_pool1d(x, output_size)
    return average_along(x, -1, *per_axis(output_size, 1))


def exportable_adaptive_avg_pool2d(x: Any, output_size: Any) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return torch.nn.functional.adaptive_avg_pool2d(x, output_size)
    height, width = per_axis(output_size, 2)
    return average_along(average_along(x, -1, width), -2, height)


def exportable_adaptive_avg_pool3d(x: Any, output_size: Any) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return torch.nn.functional.adaptive_avg_pool3d(x, output_size)
    depth, height, width = per_axis(output_size, 3)
    return average_along(average_along(average_along(x, -1, width), -2, height), -3, depth)


def exportable_adaptive_max_pool1d(x: Any, output_size: Any) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return torch.nn.functional.adaptive_max_pool1d(x, output_size)
    return maximum_along(x, -1, *per_axis(output_size, 1))


def exportable_adaptive_max_pool2d(x: Any, output_size: Any) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return torch.nn.functional.adaptive_max_pool2d(x, output_size)
    height, width = per_axis(output_size, 2)
    return maximum_along(maximum_along(x, -1, width), -2, height)


class ExportableAdaptiveAvgPool1d(torch.nn.AdaptiveAvgPool1d):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return exportable_adaptive_avg_pool1d(x, self.output_size)


class ExportableAdaptiveAvgPool2d(torch.nn.AdaptiveAvgPool2d):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return exportable_adaptive_avg_pool2d(x, self.output_size)


class ExportableAdaptiveAvgPool3d(torch.nn.AdaptiveAvgPool3d):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return exportable_adaptive_avg_pool3d(x, self.output_size)


class ExportableAdaptiveMaxPool1d(torch.nn.AdaptiveMaxPool1d):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return exportable_adaptive_max_pool1d(x, self.output_size)


class ExportableAdaptiveMaxPool2d(torch.nn.AdaptiveMaxPool2d):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return exportable_adaptive_max_pool2d(x, self.output_size)


def exportable_rms_norm(x: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return torch.nn.functional.rms_norm(x, normalized_shape, weight, eps)
    square = x.float().pow(2).mean(list(range(-len(normalized_shape), 0)), keepdim=True)
    x = (x * torch.rsqrt(square + (torch.finfo(x.dtype).eps if eps is None else eps))).to(x.dtype)
    return x if weight is None else x * weight


class ExportableRMSNorm(torch.nn.RMSNorm):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return exportable_rms_norm(x, self.normalized_shape, self.weight, self.eps)


def exportable_channel_shuffle(x: Any, groups: Any) -> Any:
    return x.reshape(x.shape[0], groups, x.shape[1] // groups, -1).transpose(1, 2).reshape(x.shape)


class ExportableChannelShuffle(torch.nn.ChannelShuffle):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return exportable_channel_shuffle(x, self.groups)


def exportable_max_unpool2d(
    x: Any,
    indices: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
) -> Any:
    if not torch.onnx.is_in_onnx_export():
        window = kernel_size, stride, padding
        return torch.nn.functional.max_unpool2d(x, indices, *window, output_size)
    k, s, p = (per_axis(each, 2) for each in (kernel_size, stride or kernel_size, padding))
    usual = [(x.shape[2 + i] - 1) * s[i] - 2 * p[i] + k[i] for i in (0, 1)]
    height, width = usual if output_size is None else output_size[-2:]
    flat = x.new_zeros(x.shape[0], x.shape[1], height * width)
    flat = flat.scatter(2, indices.flatten(2), x.flatten(2))
    return flat.reshape(x.shape[0], x.shape[1], height, width)


class ExportableMaxUnpool2d(torch.nn.MaxUnpool2d):  # type: ignore[misc]
    def forward(self, x: Any, indices: Any, output_size: Any = None) -> Any:
        window = self.kernel_size, self.stride, self.padding
        return exportable_max_unpool2d(x, indices, *window, output_size=output_size)


def exportable_fold(
    x: Any, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Any:
    """Folds with a transposed convolution that puts each value at its place in the window."""
    if not torch.onnx.is_in_onnx_export():
        return torch.nn.functional.fold(x, output_size, kernel_size, dilation, padding, stride)
    n, k, d, p, s = (per_axis(v, 2) for v in (output_size, kernel_size, dilation, padding, stride))
    blocks = [(n[i] + 2 * p[i] - d[i] * (k[i] - 1) - 1) // s[i] + 1 for i in (0, 1)]
    places = torch.arange(k[0] * k[1], device=x.device)
    kernel = (places[:, None] == places).to(x.dtype).reshape(k[0] * k[1], 1, *k)
    y = x.reshape(-1, k[0] * k[1], *blocks)
    y = torch.nn.functional.conv_transpose2d(y, kernel, stride=s, dilation=d)
    y = torch.nn.functional.pad(y, (0, s[1], 0, s[0]))
    return y[..., p[0] : p[0] + n[0], p[1] : p[1] + n[1]].reshape(x.shape[0], -1, *n)


class ExportableFold(torch.nn.Fold):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        window = self.kernel_size, self.dilation, self.padding, self.stride
        return exportable_fold(x, self.output_size, *window)


def exportable_unfold(x: Any, dimension: Any, size: Any, step: Any) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return x.unfold(dimension, size, step)
    axis = dimension % x.dim()
    starts = torch.arange(0, x.shape[axis] - size + 1, step, device=x.device)
    places = starts[:, None] + torch.arange(size, device=x.device)
    windows = x.index_select(axis, places.flatten())
    windows = windows.reshape(*x.shape[:axis], -1, size, *x.shape[axis + 1 :])
    return windows.permute(*(i for i in range(x.dim() + 1) if i != axis + 1), axis + 1)


def exportable_affine_grid(theta: Any, size: Any, align_corners: Any = None) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return torch.nn.functional.affine_grid(theta, size, align_corners)
    grid = theta[..., -1].reshape(theta.shape[0], *[1] * (len(size) - 2), -1)
    for axis, n in enumerate(reversed(size[2:])):
        steps = 2 * torch.arange(n, device=theta.device).to(theta.dtype) + 1 - n
        steps = steps / (steps.max().clamp(min=1) if align_corners else n)
        along = theta[..., axis].reshape(theta.shape[0], *[1] * (len(size) - 2), -1)
        grid = grid + steps.reshape(-1, *[1] * (axis + 1)) * along
    return grid


def exportable_inverse(x: Any) -> Any:
    """Inverts by Gauss-Jordan elimination with pivoting, for matrices of the example's size."""
    if not torch.onnx.is_in_onnx_export():
        return torch.linalg.inv(x)
    n = int(x.shape[-1])
    rows = torch.arange(n, device=x.device)[:, None]
    both = torch.cat([x, (rows == rows.t()).to(x.dtype).expand_as(x)], -1)
    unused, pivots = torch.ones_like(x[..., :1]), []
    for k in range(n):
        column = both[..., k : k + 1]
        pivot = (rows == (column.abs() * unused).argmax(-2, keepdim=True)).to(x.dtype)
        row = (both * pivot).sum(-2, keepdim=True)
        row = row / row[..., k : k + 1]
        both = (both - column * row) * (1 - pivot) + row * pivot
        unused = unused - pivot
        pivots.append(pivot)
    return torch.cat(pivots, -1).transpose(-1, -2) @ both[..., n:]


def exportable_cumsum(x: Any, dim: Any, dtype: Any = None) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return x.cumsum(dim, dtype=dtype)
    return x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64)).cumsum(dim)


def exportable_diff(x: Any, *, dim: Any = -1) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return x.diff(dim=dim)
    x = x.transpose(dim, -1)
    return (x[..., 1:] - x[..., :-1]).transpose(dim, -1)


def exportable_diag_embed(x: Any) -> Any:
    places = torch.arange(x.shape[-1], device=x.device)
    return torch.where(places[:, None] == places, x.unsqueeze(-1), x.new_zeros(()))


def exportable_rot90(x: Any, k: Any = 1, dims: Any = (0, 1)) -> Any:
    for _ in range(k % 4):
        x = x.flip(dims[1]).transpose(*dims)
    return x


def exportable_logaddexp(x: Any, other: Any) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return torch.logaddexp(x, other)
    gap = torch.where(x == other, torch.zeros_like(x), (x - other).abs())
    return torch.max(x, other) + torch.log1p(torch.exp(-gap))


def exportable_deg2rad(x: Any) -> Any:
    return x * (torch.pi / 180)


def exportable_rad2deg(x: Any) -> Any:
    return x * (180 / torch.pi)


def exportable_count_nonzero(x: Any, dim: Any = None) -> Any:
    return (x != 0).long().sum(dim)
