"""The ``trtexec`` line that builds a saved model as trtbot built it, and the names of its files."""

import hashlib
import re
import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath

from trt_ci.vocabulary import Precision
from trt_runner.backends.releases import Release, deployed_release
from trt_runner.backends.task import Task
from trt_runner.models.graph import KEPT_PREFIX
from trt_runner.models.profiles import shape_profiles

_LONGEST_STEM = 100


def saved_name(task: Task, precision: Precision, suffix: str = "onnx") -> str:
    return f"{_file_name(task.name)}.{precision}.{suffix}"


def saved_plugins(task: Task) -> dict[str, str]:
    """The name of each plugin library's copy, by its path in the repository."""
    paths = task.target.plugins
    return {
        path: f"plugin{n}-{_file_name(PurePosixPath(path).name)}" for n, path in enumerate(paths)
    }


def trtexec_lines(task: Task) -> dict[str, str]:
    """By precision, for a shell in the folder that ``--save`` fills."""
    return {
        precision: _line(task, precision) for precision in task.precisions if not task.is_program
    }


def _line(task: Task, precision: Precision) -> str:
    """A comment where no line can do it."""
    release = deployed_release(task.target)
    old = release if release and not release.has_strong_typing else None
    try:
        shapes = list(_shapes(task, old))
        typing = _flags_of_eight(task, precision, old) if old else _typing(task, precision)
    except ValueError as error:
        return f"# {saved_name(task, precision)}: {error}"
    load = "--plugins" if release == Release(8, 5) else "--staticPlugins"
    line = shlex.join(
        [
            "trtexec",
            f"--onnx={saved_name(task, precision)}",
            f"--saveEngine={saved_name(task, precision, 'plan')}",
            *typing,
            "--noTF32",
            *(f"{load}=./{name}" for name in saved_plugins(task).values()),
            *shapes,
        ]
    )
    if old and "--fp16" in typing and task.model.keep_fp32:
        line += "  # For keep_fp32, add --precisionConstraints=obey and --layerPrecisions=NAME:fp32"
    return line


def _typing(task: Task, precision: Precision) -> list[str]:
    flags = [f"--{flag}" for flag in task.precision_flags(precision)]
    if flags and task.model.keep_fp32:
        kept = f"{KEPT_PREFIX}*:fp32"
        flags += ["--precisionConstraints=obey", f"--layerPrecisions={kept}"]
        flags += [f"--layerOutputTypes={kept}"]
    return flags or ["--stronglyTyped"]


def _flags_of_eight(task: Task, precision: Precision, release: Release) -> list[str]:
    """TensorRT 8 uses a reduced precision only with its flag, whatever types the file has."""
    reduced = sorted({precision, *task.facts.mixed} - {"fp32"})
    if lacking := [each for each in reduced if each not in ("fp16", "int8")]:
        raise ValueError(f"TensorRT {release} has no {lacking[0].upper()}.")
    return [f"--{each}" for each in reduced]


def _shapes(task: Task, old: Release | None) -> Iterator[str]:
    profiles = shape_profiles(task.facts, task.model)
    if old and len(profiles) > 1:
        raise ValueError(f"trtexec {old} takes one optimization profile. Build it with the API.")
    for index, profile in enumerate(each.for_builder() for each in profiles):
        # For a shape input, trtexec takes the values in place of the shape.
        if not (bounds := {**profile.shapes, **profile.values}):
            continue
        if len(profiles) > 1:
            yield f"--profile={index}"
        for place, corner in enumerate(("min", "opt", "max")):
            entries = (
                f"{_binding(task, name)}:{'x'.join(map(str, sizes[place]))}"
                for name, sizes in bounds.items()
            )
            yield f"--{corner}Shapes={','.join(entries)}"


def _binding(task: Task, name: str) -> str:
    """trtexec splits at commas and single quotes, and has no way to escape either."""
    if re.search("[,']", name) or not name.isprintable():
        raise ValueError(f"trtexec cannot take the input name {name!a}. Rename that input.")
    # The parser renames an input that is also an output.
    if any(spec.name == name for spec in task.facts.outputs):
        name = f"__{name}"
    return f"'{name}'" if ":" in name else name


def _file_name(name: str) -> str:
    """Never a path, an option or a hidden file, and different for different names."""
    safe = re.sub(r"[^A-Za-z0-9_.-]|^[.-]", "_", name)[:_LONGEST_STEM]
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return name if safe == name else f"{safe}-{digest}"
