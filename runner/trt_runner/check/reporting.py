"""Makes the report of an assessment: its models, its notes, and the line of each result."""

from collections import Counter

from trt_ci.acceptance import accept_all
from trt_ci.errors import TrtbotError
from trt_ci.report import Environment, ModelSummary, Note, OperatorCount, Report
from trt_ci.results import Location, Node, Result, Suggestion
from trt_ci.wording import listing
from trt_runner.backends.trtexec import trtexec_lines
from trt_runner.check.judging import Assessment
from trt_runner.check.production import Production
from trt_runner.check.request import CheckRequest
from trt_runner.check.saving import save_models
from trt_runner.check.tracing import with_traced_lines
from trt_runner.models.frames import own_frames
from trt_runner.suites.suite import Checked
from trt_runner.workspace.side import Side


def report_of(
    found: Assessment, request: CheckRequest, suggestions: list[Suggestion], remarks: list[Note]
) -> Report:
    """Returns the report of head's assessment, once the models are saved if that is asked."""
    sides, production = found.sides, found.production
    report = Report(
        environment=Environment(backend=request.backend or "auto", version=""),
        results=_reported(found),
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


def with_results_of(report: Report, found: Assessment) -> Report:
    """Returns the report with the results as they are after a search for fixes."""
    results = _reported(found)
    return report.but(results=results + report.results[len(results) :])


def _reported(found: Assessment) -> list[Result]:
    results, sides = with_traced_lines(found), found.sides
    results = [_with_location(result, sides.head) if sides else result for result in results]
    return [r.but(candidate_fixes=[], model_fixes=[], line_fixes=[], layers=[]) for r in results]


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
    return [Note(message=message)] if version else []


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
    if result.graph_changes:
        files = tuple(side.tree.files)
        changes = [
            c.but(node=c.node.but(source=source_of(c.node, files), frames=[])) if c.node else c
            for c in result.graph_changes
        ]
        result = result.but(graph_changes=changes)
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
    """Returns a node's innermost frame in the repository."""
    return next(reversed(own_frames(node.frames, files)), None)
