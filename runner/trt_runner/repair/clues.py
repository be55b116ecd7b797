"""Reads from a failing check what kind of fault an exported model has, and where it may lie."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from trt_ci.diffs import touched_lines
from trt_ci.results import EVERYWHERE, Location, Result
from trt_runner.backends.task import Task
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.models.correspondence import batch_dimension
from trt_runner.models.facts import ModelFacts, TensorSpec
from trt_runner.models.frames import own_frames
from trt_runner.models.profiles import shape_profiles
from trt_runner.models.tracebacks import raised_in
from trt_runner.models.tracer_warnings import TracerWarning, tracer_warnings
from trt_runner.repair.records import Axis, Clues, File, Symptom
from trt_runner.suites.contract.interface import counterparts
from trt_runner.workspace.side import Side

_MOST_FILES, _LARGEST_FILE = 24, 400_000
_MOST_OUTPUT = 200_000
_DYNAMO = re.compile(r"\[torch\.onnx\] |torch/onnx/_internal/exporter/")
_TRACER = re.compile("TracerWarning|TorchScript-based|torchscript_exporter|torch/onnx/utils")
_DYNAMO_IR_VERSION = 10
"""The tracer writes the oldest version that its opset allows, which is at most 9."""
_EXPORTS = re.compile(r"\bonnx\b.*\bexport\b|\bexport\(|\bto_onnx\(|_export\(|\bonnx\.save")
_SUSPECT = re.compile(r"\.squeeze\(\s*\)|\b(view|reshape|expand|zeros)\([\s(\[]*\d|\b(int|len)\(")
_OPERATOR = re.compile(r"(?:aten::|aten\.|of operator )(\w+)")
_USUAL_PLACES = {"batch": 0, "seq": 1, "len": 1, "token": 1, "height": -2, "width": -1}
_OF_SIZES = ("profile", "folded")


def symptom_of(result: Result) -> Symptom | None:
    """Returns what a result shows, if it is new and an edit could cure it."""
    kind = result.failure.kind if result.failure else ""
    if result.change == "unchanged" or result.asks_less:
        return None
    if result.status == "warned" and result.suite == "shapes":
        if kind == "unused-config":
            return None if result.candidate_fixes else "frozen"
        return "sizes" if result.shape or kind in _OF_SIZES else None
    if result.status == "warned" and result.suite == "contract":
        return "frozen" if result.detail[-1:] == ["frozen"] else None
    if result.status == "warned" and kind == "tracer":
        return "traced" if result.nodes else None
    if not result.blocks:
        return None
    match result.suite:
        case "load" if kind == "export-fails":
            return "export"
        # A script may print its exception and go on, and so leave no file.
        case "load" if kind in ("invalid-graph", "missing-file"):
            return "invalid"
        case "contract" if result.detail[-1:] == ["frozen"]:
            return "frozen"
        case "coverage":
            return "rejected"
        # A -1 takes up a baked batch size, so the model runs and its samples mix.
        case "shapes" if result.shape or kind in (*_OF_SIZES, "samples-mix"):
            return "sizes"
        case "shapes" if result.nodes:
            return "invalid"
        case "parity" if result.failure and kind == "mismatch":
            return "sizes" if 0 < result.failure.extent < EVERYWHERE else "mismatch"
    return None


def warnings_of(side: Side, name: str) -> list[TracerWarning]:
    """Returns the tracer's warnings from a model's export, whether or not that succeeded."""
    if problem := side.problems.get(name):
        return tracer_warnings(problem.finished.output, tuple(side.tree.files))
    return list(export.warnings) if (export := side.exports.get(name)) else []


def text_of(side: Side | None, path: str) -> str:
    """Returns a file's text with the side's patch, or "" if there is no such file.

    Raises ``UnicodeDecodeError``.
    """
    if side and path in side.tree.patch:
        return side.tree.patch[path].decode()
    if side and path in side.tree.files:
        side.tree.contents.need(path)
        with suppress(OSError, OutsideRepositoryError), locate(side.root, path).open("rb") as file:
            return (
                content.decode() if len(content := file.read(_LARGEST_FILE)) < _LARGEST_FILE else ""
            )
    return ""


def gather(
    name: str,
    failures: Sequence[Result],
    sides: tuple[Side, Side | None],
    tasks: tuple[Task | None, Task | None],
) -> tuple[Clues, dict[str, str]]:
    """Returns the clues to a model's failures, and why for each file that cannot be searched.

    ``sides`` and ``tasks`` are head's and base's.
    """
    (head, base), (ours, theirs) = sides, tasks
    model, problem, tracked = head.models[name], head.problems.get(name), tuple(head.tree.files)
    output = problem.finished.output[-_MOST_OUTPUT:] if problem else ""
    nodes = [node for result in failures for node in result.nodes]
    blamed = [warning.location for warning in warnings_of(head, name) if warning.is_own]
    raised = raised_in(output, tracked)
    blamed += [frame for each in raised for frame in each.frames]
    blamed += [frame for node in nodes for frame in own_frames(node.frames, tracked)[-1:]]
    invalid = [result.message for result in failures if symptom_of(result) == "invalid"]
    error = "\n".join([*(each.message for each in raised), *invalid])
    files, unread = _files(head, base, blamed, _OPERATOR.findall(error))
    clues = Clues(
        symptoms=list(dict.fromkeys(filter(None, map(symptom_of, failures)))),
        files=files,
        model_path=model.path,
        command=model.export or "",
        config=File(path=head.file.path, text=head.file.text) if head.file else None,
        output=output,
        error=error,
        by_dynamo=by_dynamo(ours, output),
        base_by_dynamo=by_dynamo(theirs, ""),
        operators=[node.operator for node in nodes],
        axes=_axes(ours, theirs, failures),
        opset=_opset(ours),
        base_opset=_opset(theirs),
    )
    return clues, unread


def by_dynamo(task: Task | None, output: str) -> bool | None:
    """Whether a file, or else an export with this output, went through ``torch.export``."""
    if task:
        return task.facts.ir_version >= _DYNAMO_IR_VERSION
    return True if _DYNAMO.search(output) else False if _TRACER.search(output) else None


def _opset(task: Task | None) -> int | None:
    return task.facts.opsets.get("", task.facts.opsets.get("ai.onnx")) if task else None


def _files(
    head: Side, base: Side | None, blamed: list[Location], operators: list[str]
) -> tuple[list[File], dict[str, str]]:
    """Returns the Python files that were read and are worth parsing, the likeliest first."""
    files, unread = [], {}
    for path in head.tree.files:
        top = head.tree.from_top(path)
        if not path.endswith(".py") or f"path {top}" not in head.inputs or top in head.written:
            continue
        try:
            text = text_of(head, path)
        except UnicodeDecodeError:
            unread[path] = "it is not UTF-8"
            continue
        changed: set[int] = set()
        with suppress(UnicodeDecodeError):
            changed = touched_lines(text_of(base, path), text) if base else set()
        lines = [place.line for place in blamed if place.path == path]
        file = File(path=path, text=text, changed=sorted(changed), blamed=lines)
        is_suspect = _EXPORTS.search(text) or _SUSPECT.search(text) or _has(text, operators)
        if changed or file.blamed or is_suspect:
            files.append(file)
    # In a library, many files speak of exports.
    files.sort(key=lambda file: (not (file.blamed or file.changed), not _EXPORTS.search(file.text)))
    return files[:_MOST_FILES], unread


def _has(text: str, operators: list[str]) -> bool:
    """Whether code names one of PyTorch's operators, as a function or as a module."""
    return any(name.replace("_", "") in text.lower().replace("_", "") for name in operators)


def _axes(head: Task | None, base: Task | None, failures: Sequence[Result]) -> list[Axis]:
    """Returns the axes that are dynamic on either side, or that the config gives a range."""
    if not (task := head or base):
        return []
    facts, profile = task.facts, shape_profiles(task.facts, task.model)[0]
    dims = dict(enumerate(profile.dims))
    failing = {dims.get(place) for r in failures if r.failure for place in r.failure.places}
    wanted = dict(_configured(task))
    for each in filter(None, [base, head]):
        wanted |= _dynamic(each.facts, facts)
    batches = {batch_dimension(shape_profiles(t.facts, t.model)[0]) for t in (task, base or task)}
    positions = {spec.name: position for position, spec in enumerate(facts.inputs)}
    specs = {spec.name: spec for spec in (*facts.outputs, *facts.inputs)}
    return [
        Axis(
            tensor=tensor,
            position=positions.get(tensor),
            index=index,
            name=name,
            frozen_at=size if head and isinstance(size, int) else None,
            fails=tensor in positions and profile.axes[tensor][index] in failing,
            is_batch=name in batches or "batch" in name.lower() or not (index or any(batches)),
        )
        for (tensor, index), name in wanted.items()
        for size in [(specs[tensor].dims or [])[index]]
    ]


def _dynamic(source: ModelFacts, head: ModelFacts) -> dict[tuple[str, int], str]:
    """Returns a name for each axis of head's that is dynamic in ``source``."""
    of_inputs = {dim for spec in source.inputs for dim in spec.dims or []}

    def named(old: TensorSpec, new: TensorSpec) -> dict[tuple[str, int], str]:
        dims = enumerate(old.dims or []) if len(old.dims or []) == len(new.dims or []) else ()
        return {
            (new.name, index): dim or f"{new.name}_{index}"
            for index, dim in dims
            if not isinstance(dim, int) and dim in of_inputs
        }

    pairs = counterparts(source.inputs, head.inputs) + counterparts(source.outputs, head.outputs)
    return {place: name for old, new in pairs for place, name in named(old, new).items()}


def _configured(task: Task) -> Iterator[tuple[tuple[str, int], str]]:
    """Yields the fixed axes that the config means by a key which the model does not have."""
    facts, model = task.facts, task.model
    known = {dim for spec in facts.inputs for dim in spec.dims or []}
    given = model.dims | {key: dim for dims in model.profiles.values() for key, dim in dims.items()}
    varying = (key for key, dim in given.items() if isinstance(dim, str) or dim.min < dim.max)
    for key in (key for key in varying if key not in known):
        tensor, _, place = key.rpartition(":")
        usual = next((at for word, at in _USUAL_PLACES.items() if word in key.lower()), None)
        for spec in (*facts.inputs, *(facts.outputs if usual == 0 else ())):
            dims = spec.dims or []
            if spec.name == tensor and place.isdigit() and int(place) < len(dims):
                yield (tensor, int(place)), f"{tensor}_{place}"
            elif not tensor and usual is not None and len(dims) > (usual if usual >= 0 else 2):
                yield (spec.name, usual % len(dims)), key
