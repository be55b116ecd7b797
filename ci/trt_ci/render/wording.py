"""The words for verdicts, statuses and evidence, so that every format says the same."""

from collections.abc import Callable, Iterable, Sequence

from trt_ci.render.digest import digest, passes, unbuilt_models
from trt_ci.render.escape import visible
from trt_ci.results import AppliedRule, Environment, Outcome, Report, Result, Suggestion
from trt_ci.vocabulary import Evidence, Status
from trt_ci.wording import count, listing

STATUS_WORDS: dict[Status, str] = {
    "failed": "failed",
    "error": "error",
    "warned": "warning",
    "xfailed": "expected failure",
    "passed": "passed",
    "skipped": "skipped",
    "not_run": "not run",
}
OUTCOME_ICONS: dict[Outcome, str] = {
    "passed": "✅",
    "failed": "❌",
    "invalid_config": "❌",
    "incomplete": "❗",
}
RTX_ONLY = "This holds for TensorRT-RTX; standard TensorRT may accept it."

_BACKEND_NAMES = {
    "tensorrt": "TensorRT",
    "tensorrt-rtx": "TensorRT-RTX",
    "ort-tensorrt": "ONNX Runtime (TensorRT provider)",
    "torch-tensorrt": "Torch-TensorRT",
    "ort-cuda": "ONNX Runtime (CUDA)",
    "ort-cpu": "ONNX Runtime (CPU)",
}
_TRIALS: dict[Evidence, str] = {
    "static": "by reading the files",
    "cpu": "by running on the CPU",
    "built": "by building the engine",
    "executed": "by running the engine",
}


def status_word(result: Result) -> str:
    return "accepted" if result.accepted_by else STATUS_WORDS[result.status]


def tally(number: int, status: Status) -> str:
    words = STATUS_WORDS[status]
    is_noun = status in ("error", "warned", "xfailed")
    return count(number, words) if is_noun else f"{number:,} {words}"


def listed(names: Iterable[str], most: int) -> str:
    return listing(list(dict.fromkeys(names)), most)


def product(reports: Iterable[Report]) -> str:
    """What the verdict is about. TensorRT is named only where it took part."""
    backends = {report.environment.backend for report in reports if report.environment.version}
    if any("tensorrt" in backend for backend in backends):
        return "TensorRT"
    return "ONNX Runtime" if backends & _BACKEND_NAMES.keys() else "trtbot"


def machine(environment: Environment) -> str:
    if not environment.version:
        return ", ".join(filter(None, ["no backend was started", environment.gpu]))
    name = _BACKEND_NAMES.get(environment.backend, environment.backend)
    return f"{name} {environment.version}, {environment.gpu or 'no GPU'}"


def evidence(result: Result, environment: Environment) -> str:
    if result.evidence is None:
        return ""
    if result.estimate:
        return "CPU estimate"
    on_cpu = result.evidence == "cpu" or environment.backend == "ort-cpu"
    return "CPU" if on_cpu and result.evidence != "static" else result.evidence


def basis(report: Report) -> str:
    """The highest rung of evidence under a pass. Tests on a GPU do not speak for the models."""
    passed = list(passes(report.results))
    of_models = [result for result in passed if result.model] or passed
    rungs = {evidence(result, report.environment) for result in of_models}
    unbuilt = len(unbuilt_models(report.results))
    but = f"; {count(unbuilt, 'model')} not built" if unbuilt else ""
    if "executed" in rungs:
        return f"executed on a GPU{but}"
    if "built" in rungs:
        return f"built, not executed{but}"
    if rungs & {"CPU", "CPU estimate"}:
        return "CPU only, no engine built" if report.environment.version else "CPU only"
    return "files read, no engine built" if rungs else "no check passed"


def verdict(report: Report, name: Callable[[str], str] = visible) -> str:
    """One line, such as "2 regressions in encoder". ``name`` escapes text from outside."""
    if report.outcome == "invalid_config":
        return "the config is invalid"
    if report.outcome == "failed":
        blocking = [result for result in report.results if result.blocks]
        if all(result.asks_less for result in blocking):
            return f"checks less than base in {count(len(blocking), 'place')}"
        noun = "regression" if compared(report) else "failure"
        return count(len(blocking), noun) + _place(blocking, name)
    if report.outcome == "incomplete":
        errors = [result for result in report.results if result.status == "error"]
        return f"{count(len(errors), 'check')} could not be done{_place(errors, name)}"
    if not report.results:
        return "no models to check"
    known = sum(result.status == "failed" for result in report.results)
    opening = "no regression" if compared(report) else "passed"
    buts = [f"{count(known, 'failure')} as on base" if known else "", differences([report])]
    remainder = f", but {listing(list(filter(None, buts)))}" if any(buts) else ""
    return f"{opening}{remainder} ({basis(report)})"


def differences(reports: Iterable[Report]) -> str:
    """So that a pass with other outputs never reads like one with the same. Empty for none."""
    digests = list(map(digest, reports))
    changes = {result.id for shelves in digests for result in shelves.to_review}
    accepted = {result.id for shelves in digests for result in shelves.accepted}
    parts = [count(len(accepted), "accepted change")] if accepted else []
    parts += [f"{count(len(changes), 'change')} to review"] if changes else []
    return listing(parts) if parts else ""


def compared(report: Report) -> bool:
    return report.base is not None or any(result.change for result in report.results)


def check_title(result: Result) -> str:
    """Returns the suite and precision as a title, such as "accuracy, INT8"."""
    if result.asks_less and result.suite == "load":
        return "config"
    return result.suite + (f", {result.precision.upper()}" if result.precision else "")


def work_for_a_gpu(results: Sequence[Result]) -> str:
    return ", ".join(dict.fromkeys(result.summary or result.suite for result in results))


def no_gpu(results: Sequence[Result]) -> str:
    return f"Not run, no GPU available: {work_for_a_gpu(results)}."


def case_suites(report: Report) -> str:
    """The title of the line that counts the cases."""
    return listed((r.suite for r in report.results if r.role == "case"), 3).capitalize()


def full_message(result: Result) -> str:
    """The message, with the source line and the limits of an RTX verdict if it leaves them out."""
    parts = [result.message.rstrip()]
    source = next((node.source for node in result.nodes if node.source), None)
    if source and f"{source.path}:{source.line}" not in result.message:
        parts.append(f"It comes from {source.path}:{source.line}.")
    if result.rtx_only and "RTX" not in result.message:
        parts.append(RTX_ONLY)
    return " ".join(parts)


def rule(applied: AppliedRule) -> str:
    return f"Rule: {applied.reason} {applied.link or ''}".rstrip()


def trial(suggestion: Suggestion) -> str:
    """What a suggestion rests on. Empty for a formatter's, which claims nothing."""
    if not suggestion.verified:
        return "This change was not verified."
    if not suggestion.fixes:
        return ""
    how = f" {_TRIALS[suggestion.evidence]}" if suggestion.evidence else ""
    return f"Verified{how}: it fixes {listed(suggestion.fixes, 3)} and breaks no other check."


def _place(results: Sequence[Result], name: Callable[[str], str]) -> str:
    models = list(dict.fromkeys(result.model for result in results))
    if "" in models:
        cases = all(result.role in ("case", "test") for result in results)
        return f" in {listed((result.suite for result in results), 2)}" if cases else ""
    if len(models) > 2:
        return f" in {count(len(models), 'model')}"
    return " in " + " and ".join(map(name, models))
