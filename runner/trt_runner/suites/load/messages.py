"""The results of loading a model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from trt_ci.config.schema import Model
from trt_ci.report import Note
from trt_ci.results import Failure, Result
from trt_ci.wording import count, listing
from trt_runner.backends import torch_versions
from trt_runner.backends.task import Task
from trt_runner.suites.load.exceptions import with_exception
from trt_runner.suites.step import Step
from trt_runner.workspace.side import Problem, Side

_FETCH_OWN = "Fetch each side's own files with `prepare`"


def _step(name: str) -> Step:
    return Step(model=name, suite="load")


def loads(task: Task, opset: int) -> Result:
    summary = f"{count(task.facts.node_count, 'node')}, opset {opset}"
    message = f"{task.model.path} is a valid ONNX model: {summary}."
    step = _step(task.name)
    return step.result("passed", "static", message, "file", summary=summary, prerequisite=True)


def program_loads(task: Task) -> Result:
    summary = count(task.facts.node_count, "node")
    message = f"{task.model.path} holds a program from torch.export, of {summary}."
    step = _step(task.name)
    return step.result("passed", "static", message, "file", summary=summary, prerequisite=True)


def no_torch_tensorrt(task: Task, obstacle: str) -> Result:
    message = (
        f"{obstacle}, so {task.model.path} was not compiled. {torch_versions.how_to_install()}"
    )
    summary = "Torch-TensorRT cannot build here"
    return _step(task.name).result("error", None, message, "backend", summary=summary)


def untested_torch_tensorrt(task: Task) -> Result:
    version = task.environment.version
    return _step(task.name).result(
        "warned",
        "static",
        f"trtbot was tested with Torch-TensorRT {listing(torch_versions.TESTED)}, not {version}. "
        f"It uses only its public API here. {torch_versions.how_to_install()}",
        "backend",
        summary=f"Torch-TensorRT {version} is untested",
    )


def program_not_quantized(task: Task) -> Result:
    return _step(task.name).result(
        "error",
        None,
        f"{task.model.path} was not checked in INT8, since trtbot quantizes only ONNX models. "
        "Quantize the model before its export, or take int8 out of `precisions`.",
        "int8",
        summary="INT8 not checked",
        config_keys=["models", task.name, "precisions"],
    )


def other_backend(name: str, path: str, backend: str) -> Result:
    takes = ".pt2 files" if backend == torch_versions.BACKEND else "ONNX models"
    message = (
        f"{path} was not checked, since the backend {backend} takes only {takes}. Use `auto`, "
        f"which takes both, or add a skip rule for {name}/* with `when: {{backend: {backend}}}`."
    )
    return does_not_load(name, Failure(kind="other-backend"), message)


def opset_too_new(task: Task, opset: int) -> Result:
    newest = task.kind.newest_opset
    return _step(task.name).result(
        "warned",
        "static",
        f"{task.model.path} uses opset {opset}, which is newer than {task.kind.title} is known to "
        f"support ({newest}). It may read a changed operator by its older meaning, and will not "
        f"say so. Export with opset {newest} or lower.",
        "opset",
        summary=f"opset {opset} is newer than {newest}",
        failure=Failure(kind="opset"),
    )


def does_not_load(name: str, failure: Failure, message: str, detail: str = "file") -> Result:
    summary = failure.kind.replace("-", " ")
    return _step(name).result(
        "failed", "static", message, detail, summary=summary, failure=failure, prerequisite=True
    )


def _command(problem: Problem) -> str:
    what = {
        "python": f"Installing {problem.command}",
        "prepare": f"The command `prepare: {problem.command}`",
        "export": f"The export `{problem.command}`",
    }
    return what[problem.stage]


def not_produced(name: str, problem: Problem, side: Side) -> Result:
    kind = "install" if problem.stage == "python" else problem.stage
    not_done = partial(_step(name).result, "error", None, prerequisite=True)
    if problem.pointers:
        message = (
            f"The export `{problem.command}` found only a Git LFS pointer in "
            f"{listing(problem.pointers)}. Push the object, or get it with `git lfs pull` or the "
            "Action's input `lfs`."
        )
        return not_done(message, problem.stage, summary="an LFS object is missing")
    message = "\n".join([*side.missing_parts, problem.finished.explained(_command(problem))])
    if problem.finished.out_of_space:
        message = f"The disk is full. Free some space, and run the check again. {message}"
        return not_done(message, problem.stage, summary="the disk is full")
    failure = does_not_load(name, Failure(kind=f"{kind}-fails"), message, problem.stage)
    # What pip raises while it builds a package is no fault of a line in the repository.
    if problem.stage == "python" or not (raised := problem.raised(side.tree)):
        return failure
    opening = [*side.missing_parts, f"{_command(problem)} {problem.finished.problem}."]
    return with_exception(
        failure.but(message="\n".join(opening)), raised, problem.finished, side.tree
    )


def no_base(name: str, cause: Result) -> Result:
    return _step(name).result(
        "error",
        None,
        f"Base's {name} could not be had, so this change to it was not checked. Run the check "
        f"again, or if base cannot be fixed, have an xfail rule for {name}/load/base accepted. "
        f"On base: {cause.message}",
        "base",
        summary=f"base: {cause.summary or 'could not be read'}",
    )


def repaired(name: str, cause: Result) -> Note:
    return Note(
        kind="info",
        message=f"{name} was not compared with base, where it does not load ({cause.summary}). "
        "Any failure counts as new.",
    )


def copied(side: str, names: Sequence[str]) -> Note:
    files = listing(list(dict.fromkeys(names)))
    if side == "base":
        message = (
            f"Base got a copy of {files} from the working tree, where git ignores it, so a change "
            "to that is not seen. Fetch each side's own with `prepare`."
        )
    else:
        message = f"Head needs {files}, which git ignores, and which a runner would therefore lack."
    return Note(kind="info", message=message)


def _unsound(name: str, summary: str, cause: str, cure: str) -> Result:
    message = f"{cause} {cure}, or have an xfail rule for {name}/load/base accepted."
    return _step(name).result("error", None, message, "base", summary=summary)


def base_may_be_head(name: str, names: Sequence[str]) -> Result:
    cause = (
        f"Base got {listing(names)} from the working tree, and its {name} came out as the same "
        "file as head's, so it may be head's work."
    )
    return _unsound(name, "base may be head's work", cause, _FETCH_OWN)


def head_may_be_base(name: str, names: Sequence[str]) -> Result:
    cause = (
        f"Head's export needs {listing(names)}, which it does not make and base's does. The copy "
        "in the working tree may be left from base's code, and a clean checkout has none."
    )
    return _unsound(name, "head may be base's work", cause, "Make the export write it")


def base_has_heads_packages(name: str, changed: Sequence[str]) -> Result:
    cause = (
        f"This change edits {listing(changed)}, but base's {name} was exported with head's "
        "packages and variables, so it excuses no failure and meets no gate."
    )
    cure = "Give each side its own with `python:` and a target's `env`"
    return _unsound(name, "base has head's packages", cause, cure)


def gate_without_base(name: str, gates: Sequence[str], names: Sequence[str]) -> Result:
    cause = (
        f"{listing([f'`{gate}`' for gate in gates])} of {name} could not be checked: base was made "
        f"with head's {listing(names)}, which git ignores, and base's own may have differed."
    )
    return _unsound(name, "base has only head's files", cause, _FETCH_OWN)


def not_written(name: str, model: Model, *, as_before: bool) -> Result:
    """Where base's export did not write it either, it may be meant only for a plugin."""
    return _step(name).result(
        "warned" if as_before else "failed",
        "static",
        f"The export `{model.export}` did not write {model.path}, so the file that was there was "
        "checked in its place. Make the export write it, or correct `path`.",
        "written",
        summary=f"the export did not write {model.path}",
    )


def tracked_differs(name: str, model: Model, what: str, *, edited: bool) -> Result:
    """``edited``: the change brings a new committed file, which nothing has checked."""
    return _step(name).result(
        "failed" if edited else "warned",
        "static",
        f"The committed {model.path} differs in {what} from what `{model.export}` writes, and only "
        "the export's was checked. Commit the export's file, or stop tracking it.",
        "tracked",
        summary=f"the committed file differs in {what}",
    )


def nothing_to_depend_on(name: str, model: Model) -> Result:
    return _step(name).result(
        "warned",
        "static",
        f"The export of {name} is not cached: an entry of `depends_on` "
        f"({listing(model.depends_on)}) matches no file, or another model with that export has no "
        "`depends_on`. Correct it.",
        "depends-on",
        summary="the export is not cached",
    )


def outside_repository(name: str, path: str) -> Result:
    message = f"{path} leads outside the repository. Commit the model itself."
    return does_not_load(name, Failure(kind="outside-repository"), message)


def unreadable(name: str, path: str, error: str) -> Result:
    message = f"{path} could not be read. {error}"
    return _step(name).result("error", None, message, "file", prerequisite=True)
