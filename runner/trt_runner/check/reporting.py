"""Makes the report of an assessment: its models, its notes, and the line of each result."""

import functools
import re
from collections import Counter, defaultdict

from trt_ci.acceptance import accept_all
from trt_ci.errors import TrtbotError
from trt_ci.results import (
    Environment,
    Location,
    ModelSummary,
    Node,
    Note,
    OperatorCount,
    Report,
    Result,
    Suggestion,
)
from trt_ci.wording import listing
from trt_runner.backends.trtexec import trtexec_lines
from trt_runner.check.judging import Assessment
from trt_runner.check.production import Production
from trt_runner.check.request import CheckRequest
from trt_runner.check.saving import save_models
from trt_runner.suites.suite import Checked
from trt_runner.workspace.side import Side

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/|.*/lib/python[\d.]*/", re.I)


def report_of(
    found: Assessment, request: CheckRequest, suggestions: list[Suggestion], remarks: list[Note]
) -> Report:
    """Returns the report of head's assessment, once the models are saved if that is asked."""
    sides, production = found.sides, found.production
    results = [_with_location(r, sides.head) if sides else r for r in found.results]
    report = Report(
        environment=Environment(backend=request.backend or "auto", version=""),
        results=[result.but(candidate_fixes=[], line_fixes=[]) for result in results],
        suggestions=suggestions,
        notes=[*(sides.notes if sides else []), *remarks],
        target=sides.target_name if sides else request.target_name,
        head=request.head.commit,
        base=request.base.commit if request.base else None,
    )
    if not production:
        return report
    context = production.context
    models = [_summary(name, model, production) for name, model in found.head.items()]
    notes = report.notes + production.notes() + _second_backend(models)
    report = report.but(environment=context.environment, models=models, notes=notes)
    if request.save:
        tasks = [model.task for model in found.head.values() if model.task]
        report = save_models(report, tasks, request.save, context)
    watches = (model.watch for model in production.head.values() if model.watch)
    if changed := [name for watch in watches for name in watch.changed()]:
        raise TrtbotError(f"{listing(changed)} changed during the check. Run it again.")
    is_new = {one.key for one in found.head.values()} - {one.key for one in found.base.values()}
    if context.head.target.gpu and is_new:
        return _requiring_execution(report, partial_run=bool(request.selection.suites))
    return report


def _summary(name: str, model: Checked, production: Production) -> ModelSummary:
    """Returns the report's entry for one of head's models."""
    task, context = model.task, production.context
    failures = (r for r in model.results if r.suite == "coverage" and r.status == "failed")
    rejected = Counter(node.operator for result in failures for node in result.nodes)
    counts = task.facts.operators.items() if task else ()
    return ModelSummary(
        name=name,
        path=context.head.models[name].path,
        changed=name not in production.base or production.base[name].key != model.key,
        content=production.change_of(name),
        operators={op: OperatorCount(nodes=n, unsupported=rejected[op]) for op, n in counts},
        environment=task.environment if task and task.environment != context.environment else None,
        trtexec=trtexec_lines(task) if task else {},
    )


def _second_backend(models: list[ModelSummary]) -> list[Note]:
    """Returns a note that names the other backend, since a report names only one."""
    if not (others := {model.name: model.environment for model in models if model.environment}):
        return []
    version = next(iter(others.values())).version
    message = f"Torch-TensorRT {version} is the backend of {listing(list(others))}."
    return [Note(kind="info", message=message)] if version else []


def _requiring_execution(report: Report, *, partial_run: bool) -> Report:
    """Adds an error to a report that would pass although nothing was executed on the GPU."""
    executed = (result for result in report.results if result.evidence == "executed")
    passes = accept_all(report, "anyone").outcome == "passed"
    if not passes or any(result.model or partial_run for result in executed):
        return report
    message = (
        f"The target {report.target} has `gpu: true`, and nothing was executed on the GPU. "
        "Run the shapes or accuracy suite on it."
    )
    idle = Result(
        id="gpu", model="", suite="accuracy", status="error", evidence=None, message=message
    )
    return report.but(results=[*report.results, idle])


def _with_location(result: Result, side: Side) -> Result:
    """Returns the result placed at its node's source line, or else at its entry in the config."""
    if any(node.frames for node in result.nodes):
        files = tuple(side.tree.files)
        nodes = [node.but(source=source_of(node, files), frames=[]) for node in result.nodes]
        result = result.but(nodes=nodes)
    if result.status not in ("failed", "warned", "error", "xfailed"):
        return result
    if source := next((node.source for node in result.nodes if node.source), None):
        where = f"{source.path}:{source.line}"
        return result.but(
            location=source,
            message=f"{result.message} It comes from {where}.",
            summary=result.summary and f"{result.summary}, from {where}",
        )
    if result.location and result.location.path in side.tree.files:
        return result
    keys = result.config_keys
    if not keys and result.model in side.config.models:
        keys = ["models", result.model]
    if not (side.file and keys):
        return result
    return result.but(location=Location(path=side.file.path, line=side.file.line_of(*keys)))


def source_of(node: Node, files: tuple[str, ...]) -> Location | None:
    """Returns a node's innermost frame in the repository, whichever machine recorded its path."""
    for frame in reversed(node.frames):
        recorded = "/" + frame.path.replace("\\", "/").removeprefix("./")
        namesakes = _by_name(files).get(recorded.rpartition("/")[2], [])
        if installed := _INSTALLED.match(recorded):
            # Only the repository's own package, installed, counts: torch's linear.py does not.
            inside = recorded[installed.end() - 1 :]
            matches = [f for f in namesakes if inside.count("/") > 1 and f"/{f}".endswith(inside)]
        else:
            matches = [f for f in namesakes if recorded.endswith(f"/{f}")]
            # A relative path starts wherever the export was run.
            matches = matches or [f for f in namesakes if f"/{f}".endswith(recorded)]
        if matches:
            return Location(path=max(matches, key=len), line=frame.line)
    return None


@functools.lru_cache(maxsize=1)
def _by_name(files: tuple[str, ...]) -> dict[str, list[str]]:
    by_name = defaultdict(list)
    for path in files:
        by_name[path.rpartition("/")[2]].append(path)
    return by_name
