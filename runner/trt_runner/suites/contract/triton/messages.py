"""The results about a Triton configuration. Each of Triton's own rules words its problem."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from trt_ci.results import Failure, Location, Result, Suggestion
from trt_ci.wording import listing
from trt_runner.suites.step import Step


@dataclass(frozen=True)
class Problem:
    at: Location
    kind: str
    subject: str
    summary: str
    message: str
    certain: bool = True
    """False where the harm depends on something that the repository does not show."""
    write: tuple[str, str] | None = None
    """A pattern for a field at that line, and the value that should fix it."""


def results(
    step: Step,
    problems: Iterable[Problem],
    edits: Callable[[Problem], Iterable[Suggestion]] = lambda problem: (),
) -> Iterator[Result]:
    """Yields a result for each kind and subject, with the edits that may fix it."""
    first: dict[tuple[str, ...], Problem] = {}
    for problem in sorted(problems, key=lambda problem: not problem.certain):
        first.setdefault((problem.kind, *problem.subject.split()), problem)
    for problem in first.values():
        yield step.result(
            "failed" if problem.certain else "warned",
            "static",
            f"{problem.at.path}:{problem.at.line}: {problem.message}",
            problem.kind,
            *problem.subject.split(),
            summary=f"Triton: {problem.summary}",
            failure=Failure(kind=f"triton-{problem.kind}", subject=problem.subject),
            location=problem.at,
            line_fixes=list(edits(problem)) if problem.certain else [],
        )


def agrees(step: Step, path: str, ensembles: Sequence[str], *, batch_unknown: bool) -> Result:
    sentences = [f"{path} agrees with the model's inputs and outputs."]
    if ensembles:
        sentences.append(f"So does the wiring of {listing(ensembles)}.")
    if batch_unknown:
        sentences.append("`max_batch_size` was not checked, since `dims` gives no batch range.")
    return step.passed("static", " ".join(sentences), summary="Triton config agrees")


def serves_another(step: Step, path: str) -> Result:
    message = f"{path} serves another version or file. To check this one, name it in `triton`."
    return step.result("skipped", None, message, summary="not served by Triton")


def other_backend(step: Step, path: str, backend: str) -> Result:
    return step.not_run(f"{path} is for {backend}, whose tensors need not be the model's")


def absent(step: Step, path: str) -> Result:
    return step.result(
        "error",
        None,
        f"The Triton configuration {path} is not a file of this repository. Correct `triton`.",
        summary="no Triton config",
        config_keys=["models", step.model, "triton"],
    )


def too_large(at: Location) -> Problem:
    message = "The file is over 1 MB, which no model configuration is. Check what `triton` names."
    return Problem(at, "syntax", "", "config too large", message)


def template(at: Location) -> Problem:
    message = (
        "The file is a template, so it was not checked. Fill it in with `prepare`, and name the "
        "result in `triton`."
    )
    return Problem(at, "template", "", "template not checked", message, certain=False)


def malformed(at: Location, reason: str) -> Problem:
    message = f"The file does not parse: {reason}. Triton will not load it."
    return Problem(at, "syntax", "", f"line {at.line} does not parse", message)


def misspelled(at: Location, field: str, meant: str) -> Problem:
    message = f"There is no field `{field}`, so Triton will not load the file. Write `{meant}`."
    return Problem(at, "field", field, f"no field {field}", message)


def unknown_field(at: Location, field: str) -> Problem:
    message = (
        f"The installed schema has no field `{field}` here. Unless your Triton is newer and has "
        "it, it will not load the file."
    )
    return Problem(at, "field", field, f"unknown field {field}", message, certain=False)


def foreign_text(at: Location, text: str) -> Problem:
    what = "a byte order mark" if text == "\ufeff" else ascii(text)
    message = (
        f"Triton's parser rejects {what}, so it will not load the file. Save it as UTF-8 with no "
        "byte order mark, with plain spaces, quotes and digits."
    )
    return Problem(at, "syntax", "", f"line {at.line} does not parse", message)
