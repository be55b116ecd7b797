"""Seeded inputs that are valid and never degenerate.

A batch of images or of long sequences starts with the samples of any smaller one, so that their
outputs can be used again.
"""

import math
import zlib
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes  # noqa: F401 - teaches NumPy the names of bfloat16 and the like
import numpy as np
from numpy.typing import NDArray

from trt_ci.config.schema import Input, Model
from trt_ci.errors import TrtbotError
from trt_ci.wording import file_size
from trt_runner.backends.worker.backend import Tensors
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.domains import HIDING_SCORE, Domain, counted_axis
from trt_runner.models.facts import TensorSpec
from trt_runner.models.profiles import ShapeProfile, Sizes, label, values_of

MAX_FEED_BYTES = 2_000_000_000
_LONG_ROW = 16
"""It holds both ends of a range and still varies, so the first row need not depend on the rest."""


@dataclass(frozen=True)
class Style:
    """How to fill the inputs that neither the config nor the graph says anything about."""

    floats: tuple[float, float] = (-1, 1)
    integers: tuple[int, int] = (1, 9)
    one_hides: bool = False
    """A mask marks the padding, as in PyTorch's own attention."""


STYLES = (
    Style(),
    Style(integers=(0, 1)),
    Style(floats=(0.05, 0.95)),
    Style(one_hides=True),
    Style(floats=(1, 2), integers=(1, 1)),
)
"""In turn, until the model takes one. A logarithm, say, is healthy and wants positive numbers."""


@dataclass(frozen=True)
class Guess:
    """The values that an input is assumed to take."""

    name: str
    kind: Literal["mask", "inverted mask", "index", "length", "narrowed", "usual"]
    low: float
    high: float
    evidence: str = ""


@dataclass(frozen=True)
class Generator:
    model: Model
    domains: dict[str, Domain]
    samples: Tensors
    style: Style = STYLES[0]

    @staticmethod
    def require_room(profile: ShapeProfile, sizes: Sizes) -> None:
        total = sum(
            math.prod(profile.shape_of(s, sizes)) * dtype_of(s).itemsize for s in profile.inputs
        )
        if total > MAX_FEED_BYTES:
            raise TrtbotError(
                f"The inputs at {label(sizes)} would take {file_size(total)}, and the limit is "
                f"{file_size(MAX_FEED_BYTES)}. Lower the largest sizes in `dims`."
            )

    def feed(self, profile: ShapeProfile, sizes: Sizes, seed: int = 0) -> Tensors:
        self.require_room(profile, sizes)
        feed = {}
        for spec in profile.inputs:
            values = np.asarray(self._values(spec, profile, sizes, seed))
            shape = profile.shape_of(spec, sizes)
            feed[spec.name] = values.astype(dtype_of(spec), copy=False).reshape(shape)
        return feed

    def guesses(self, profile: ShapeProfile, sizes: Sizes) -> list[Guess]:
        """Returns what is assumed of each input that neither the config nor a sample describes."""
        guesses = (self._guess(spec, profile, sizes) for spec in profile.inputs)
        return [guess for guess in guesses if guess]

    def stated_range(self, name: str) -> tuple[float, float] | None:
        """Returns an input's ``range`` in the config."""
        return self.model.inputs.get(name, Input()).range

    def _guess(self, spec: TensorSpec, profile: ShapeProfile, sizes: Sizes) -> Guess | None:
        name, domain, style = spec.name, self.domains[spec.name], self.style
        given = self.stated_range(name)
        if domain.is_added and not given:
            return Guess(name, "mask", HIDING_SCORE, 0, f"{domain.evidence} as an additive one")
        if domain.is_mask and not domain.is_added and given in (None, (0, 1)):
            inverted = domain.one_hides or (style.one_hides and not given)
            return Guess(name, "inverted mask" if inverted else "mask", 0, 1, domain.evidence)
        if given or spec.is_shape:
            return None
        if domain.tables:
            return Guess(name, "index", *domain.index_range(sizes))
        if domain.is_length:
            at = counted_axis(spec, domain, profile)
            longest = profile.size_of(profile.axes[at[0]][at[1]], sizes) if at else 1
            return Guess(name, "length", 1, longest or 1, domain.evidence)
        if name in self.samples and self.samples[name].size:
            return None
        if spec.dtype in ("uint8", "int8") and style == STYLES[0]:
            return Guess(name, "usual", np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
        ends, usual = (s.integers if "int" in spec.dtype else s.floats for s in (style, STYLES[0]))
        return Guess(name, "usual" if ends == usual else "narrowed", *ends)

    def _values(self, spec: TensorSpec, profile: ShapeProfile, sizes: Sizes, seed: int) -> Any:
        shape, guess = profile.shape_of(spec, sizes), self._guess(spec, profile, sizes)
        rng = np.random.default_rng([zlib.crc32(spec.name.encode()), seed])
        if spec.is_shape:
            return values_of(spec, sizes)
        if math.prod(shape) == 0:
            return np.empty(shape)
        if guess and guess.kind in ("mask", "inverted mask"):
            return self.domains[spec.name].marks(_mask(shape, rng) ^ (guess.kind != "mask"))
        ends = (guess.low, guess.high) if guess else self.stated_range(spec.name)
        if ends is None:
            sample = self.samples[spec.name]
            start = int(rng.integers(len(sample))) if sample.ndim else 0
            return np.resize(np.roll(sample, start, axis=0) if sample.ndim else sample, shape)
        low, high = ends
        if "int" not in spec.dtype and not (guess and guess.kind == "index"):
            return _floats(shape, low, high, rng)
        # A lone value cannot reach both ends, and the high one is where tables run out.
        lone = math.prod(shape) == 1 and seed == 0
        return _integers(shape, math.floor(high) if lone else low, high, rng)


def dtype_of(spec: TensorSpec) -> np.dtype[Any]:
    try:
        return np.dtype(spec.dtype)
    except TypeError:
        raise NotRunError(
            f"trtbot cannot make values for {spec.name}, which is a {spec.dtype}"
        ) from None


def _floats(
    shape: tuple[int, ...], low: float, high: float, rng: np.random.Generator
) -> NDArray[Any]:
    return np.asarray(low + (high - low) * rng.random(shape, dtype=np.float32))


def _integers(
    shape: tuple[int, ...], low: float, high: float, rng: np.random.Generator
) -> NDArray[Any]:
    """Returns integers among which both ends of the range appear, with no row all zero."""
    first, last = math.ceil(low), max(math.ceil(low), math.floor(high))
    size, width = math.prod(shape), shape[-1] if shape else 1
    if size == 1:
        return rng.integers(first, last, 1, endpoint=True)
    low_at, high_at = rng.choice(width if width >= _LONG_ROW else size, 2, replace=False)
    rows = rng.integers(first, last, size, endpoint=True).reshape(-1, width)
    rows.flat[low_at], rows.flat[high_at] = first, last
    if width > 1:
        rows[~rows.any(axis=1), 0] = last
    return rows


def _mask(shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[np.bool_]:
    """Rows padded on the right. None is empty, the first has padding and the second has none."""
    width = shape[-1] if shape else 1
    lengths = rng.integers(1, width, math.prod(shape) // width, endpoint=True)
    lengths[0] = min(lengths[0], max(1, width - 1))
    lengths[1:2] = width
    return np.asarray(np.arange(width) < lengths[:, None])
