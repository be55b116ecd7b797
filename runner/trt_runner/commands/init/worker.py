"""Runs in a worker: guesses a model's sizes, and narrows them to those that run on the CPU."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from trt_ci.config.schema import Dim
from trt_ci.errors import TrtbotError
from trt_ci.wording import listing
from trt_runner.backends.task import Task
from trt_runner.commands.init.guesses import Guess, guesses
from trt_runner.commands.init.text import Entry
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.onnx.sweep.propagation import Propagation
from trt_runner.models.onnx.walk import attribute
from trt_runner.models.profiles import (
    ShapeProfile,
    Sizes,
    as_config,
    elements,
    label,
    shape_profiles,
)
from trt_runner.models.vectors import any_of, array, vector
from trt_runner.suites.contract.triton.worker import pbtxt
from trt_runner.suites.contract.triton.worker.model import TritonModel
from trt_runner.suites.shapes.worker import plan
from trt_runner.suites.shapes.worker.search import search
from trt_runner.suites.shapes.worker.trial import Trials
from trt_runner.workspace.triton_layout import layout_of

_SEQUENCE = Dim(min=1, opt=64, max=128)
_LIKELY_SIZES = (224, 256, 16, 8, 4, 2, 1, 28, 3, 80, 112, 299, 384, 512, 640, 768, 1024)
_AUDIO_SIZES = (3000, 16_000)
_MOST_GUESSES = 4
_MOST_NARROWINGS, _MOST_FITS = 8, 64
_MOST_WIDTHS, _WIDEST = 16, 4096
_MOST_POSITIONS = 2**20
"""Along all long axes together. A larger image would take gigabytes."""


def fit(task: Task) -> Iterator[Entry]:
    guess = Guess({})
    if task.model.trtexec:
        yield Entry(path=task.model.path, remark="" if task.is_program else _faults(task))
        return
    if task.is_program:
        # A program knows its ranges, and is not loaded, since that could run its code.
        [profile] = shape_profiles(task.facts, task.model)
        untried = listing(profile.guessed)
        remark = untried and f"The program has no max for {untried}, so that is an untried guess."
    else:
        session, guess = _likeliest(ModelSession(task))
        profile, remark = _first_guess(session.profiles[0]), guess.remark
        profile = replace(profile, dims=profile.dims | _served_dims(task, profile))
        try:
            profile, limits = _narrowed(profile, session) if profile.dims else (profile, [])
            left_out = (f"{limit}, so these sizes leave that out." for limit in limits)
            remark = " ".join(filter(None, [remark, *left_out]))
        except (NotRunError, TrtbotError) as reason:
            remark = f"These sizes are unproven: {str(reason).rstrip('.')}."
    settings = [(keys[2:], value) for keys, value in as_config(task.name, profile, profile.dims)]
    settings += [(["dims", name], dim) for name, dim in guess.dims.items() if isinstance(dim, str)]
    yield Entry(path=task.model.path, settings=settings, remark=remark)


def _faults(task: Task) -> str:
    """Returns what fails at the sizes that a trtexec line gives. They are never narrowed."""
    session = ModelSession(task)
    try:
        limits = [each for profile in session.profiles for each in _narrowed(profile, session)[1]]
    except (NotRunError, TrtbotError) as reason:
        return f"Those sizes are unproven: {str(reason).rstrip('.')}."
    return " ".join(f"{limit}, so the check will fail." for limit in dict.fromkeys(limits))


def _likeliest(plain: ModelSession) -> tuple[ModelSession, Guess]:
    """The first guess at the model's kind that it runs with, and a session with those sizes."""
    task = plain.task
    for guess in itertools.islice(guesses(task.facts, _hop(plain)), _MOST_GUESSES):
        session = ModelSession(task.but(model=task.model.model_copy(update={"dims": guess.dims})))
        corners = plan.corners(session.profiles[0])
        with suppress(NotRunError, TrtbotError):
            trials = Trials(session, 0, session.reference, None)
            # Beyond min, where an empty cache makes any formula right.
            if any(not trials.at(sizes) for sizes in corners[1:]):
                return session, guess
        session.close()
    return plain, Guess({})


def _hop(session: ModelSession) -> int:
    working, hop = session.onnx.working, 1
    for node in working.nodes.values():
        if node.op_type == "STFT" and (step := working.value(node.input[1])) is not None:
            hop *= int(step.item())
        elif (
            node.op_type != "ConvTranspose" and len(strides := attribute(node, "strides", [])) == 1
        ):
            hop *= strides[0]
    return hop


def _first_guess(guessed: ShapeProfile) -> ShapeProfile:
    """As a check would see it in a config. Only an image's sides are held to multiples."""
    sides = {axis for axes in guessed.axes.values() if len(axes) > 3 for axis in axes}
    dims = {
        name: _SEQUENCE if dim.multiple_of > 1 and name not in sides else dim
        for name, dim in guessed.dims.items()
    }
    return replace(guessed, dims=dims, sources={name: ("dims", name) for name in dims})


def _narrowed(profile: ShapeProfile, session: ModelSession) -> tuple[ShapeProfile, list[str]]:
    """Returns the part of the profile that runs, and a clause on each node that narrowed it."""
    trials = Trials(session, 0, session.reference, None)
    weights = session.onnx.working.model.graph.initializer
    widths = list(dict.fromkeys(size for tensor in weights for size in tensor.dims if size))
    candidates = itertools.chain(
        _candidates(profile, widths[:_MOST_WIDTHS]), _fitting(profile, session)
    )
    working = next((sizes for sizes in candidates if not trials.at(sizes)), None)
    if working is None:
        raise NotRunError("the model fails on the CPU at each shape that was tried")
    if working not in plan.corners(profile):
        moved = {name: size for name, size in working.items() if size != profile.dims[name].opt}
        profile = replace(
            profile, dims=profile.dims | {n: _around(size) for n, size in moved.items()}
        )
    limits: list[str] = []
    for _ in range(_MOST_NARROWINGS):
        if (anchor := next((s for s in plan.corners(profile) if not trials.at(s)), None)) is None:
            break
        if not (found := [f for f in search(profile, trials).findings if f.failure.certain]):
            return profile, limits
        if origin := session.graph.origins.get(found[0].failure.tag or ""):
            condition = found[0].condition
            at = f"where {condition.words}" if condition else f"at {label(found[0].cause)}"
            limits.append(f"Node {origin} fails {at}")
        # Where no range can state what works, the dimension keeps one size that does.
        dims = {name: _only(anchor[name]) for name in found[0].cause}
        for name, limit in found[0].limits.items():
            dims[name] = (
                _only(anchor[name]) if limit.examples else limit.narrowed(profile.dims[name])
            )
        profile = replace(profile, dims=profile.dims | dims)
    return replace(profile, dims={name: _only(size) for name, size in working.items()}), limits


def _long_axes(profile: ShapeProfile) -> list[str]:
    """Returns the dimensions that were guessed to be a length, or the side of an image."""
    return [name for name, dim in profile.dims.items() if dim.opt == _SEQUENCE.opt]


def _candidates(profile: ShapeProfile, widths: list[int]) -> Iterator[Sizes]:
    """``widths`` are the weights' sizes. An axis that is dynamic only in name must match one."""
    usual = profile.corner("opt")
    yield from (usual, profile.corner("min"), profile.corner("max"))
    long = _long_axes(profile)
    channels = [name for name, dim in profile.dims.items() if dim.min == dim.max]
    for width, name in itertools.product(widths, [*channels, *reversed(long)]):
        if width <= _WIDEST:
            yield usual | {name: width}
    likely = (_SEQUENCE.opt, *_LIKELY_SIZES, *_AUDIO_SIZES, *widths)
    for size, batch, depth in itertools.product(likely, (2, 1), (3, 1)):
        sizes = dict.fromkeys(usual, batch) | dict.fromkeys(long, size)
        sizes |= dict.fromkeys(channels, depth)
        if size ** len(long) <= _MOST_POSITIONS:
            yield sizes
            yield from _with_likely_shapes(profile, sizes)
    # An unnamed axis may count samples, as that of a recurrent state does.
    for size, name in itertools.product(likely, long if len(long) > 1 else []):
        yield dict.fromkeys(usual, 1) | dict.fromkeys(channels, 3) | {name: size}
    yield from (dict.fromkeys(usual, size) for size in _LIKELY_SIZES if size <= 16)


def _fitting(profile: ShapeProfile, session: ModelSession) -> Iterator[Sizes]:
    """Yields the roundest sides or lengths at which the sweep finds that all shapes fit.

    A file may declare them dynamic, and have those of its trace baked in.
    """
    if not (long := _long_axes(profile)):
        return
    longest = min(_WIDEST, int(_MOST_POSITIONS ** (1 / len(long))))
    every, least = np.arange(longest, 0, -1), profile.corner("min")
    swept = least | dict.fromkeys(long, vector(every))
    found = Propagation(session.onnx.working, profile.shapes(swept), profile.values(swept), {})
    misfits = any_of(each.where for each in found.suspects if each.kind == "misfit")
    # Where most sizes fit, the failure has another cause.
    if len(fits := every[~np.broadcast_to(array(misfits), every.shape)]) <= _MOST_FITS:
        for size in sorted(fits.tolist(), key=lambda size: -math.gcd(size, 32))[:_MOST_GUESSES]:
            yield least | dict.fromkeys(long, size)


def _with_likely_shapes(profile: ShapeProfile, sizes: Sizes) -> Iterator[Sizes]:
    """Shape inputs usually resize or reshape the first of the other inputs."""
    data = next((spec for spec in profile.inputs if not spec.is_shape), None)
    shape = profile.shape_of(data, sizes) if data else ()
    same, flat = dict(sizes), dict(sizes)
    for names in (elements(spec) for spec in profile.inputs if spec.is_shape):
        padded = (1,) * len(names) + shape
        same |= zip(names, padded[-len(names) :], strict=True)
        rest = math.prod(shape[len(names) - 1 :])
        flat |= zip(names, (*(*shape, *padded)[: len(names) - 1], rest), strict=True)
    yield from (same, flat)


def _around(size: int) -> Dim:
    return Dim(min=size, opt=size, max=2 * size, multiple_of=math.gcd(size, 32) if size > 32 else 1)


def _only(size: int) -> Dim:
    return Dim(min=size, opt=size, max=size)


def _served_dims(task: Task, profile: ShapeProfile) -> dict[str, Dim]:
    """Returns the batch range of the model's Triton config, and each dynamic axis that it fixes."""
    layout = layout_of(task)
    if not layout or (file := pbtxt.read(task.root, layout.config)).config is None:
        return {}
    served, most = TritonModel(file, task=task, layout=layout), file.config.max_batch_size
    dims: dict[str, Dim] = {}
    preferred = max(file.config.dynamic_batching.preferred_batch_size, default=most)
    for entry in served.listed:
        if entry.direction != "input" or not entry.plain:
            continue
        wanted = [Dim(min=n, opt=n, max=n) if n > 0 else None for n in entry.shape]
        if served.batches:
            usual = min(max(preferred, 1), most)
            wanted.insert(0, Dim(min=1, opt=usual, max=most) if most > 0 else None)
        if len(axes := profile.axes.get(entry.name, [])) == len(wanted):
            pairs = zip(axes, wanted, strict=True)
            dims |= {a: dim for a, dim in pairs if dim and isinstance(a, str) and a in profile.dims}
    return dims
