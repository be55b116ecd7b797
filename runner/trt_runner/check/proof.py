"""Decides whether a patch is a repair, and says what that rests on."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from trt_ci.judge import covers
from trt_ci.results import Result
from trt_ci.wording import count, listing
from trt_runner.backends.task import Task
from trt_runner.check.judging import Assessment
from trt_runner.check.trials import NoRepairError, identity
from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.workers.pool import Pool
from trt_runner.repair.clues import files_read, text_of, warnings_of
from trt_runner.repair.records import Agreement, Versions
from trt_runner.workspace.cache import content_digest
from trt_runner.workspace.side import Side

_COMPARE = "trt_runner.repair.worker.answers:compare"


def setbacks(before: Assessment, after: Assessment) -> list[Result]:
    """Returns the results that a patch made worse, with the checks that it kept from running."""
    passed = {result.group for result in before.results if result.status == "passed"}
    passes = {result.group for result in after.results if result.status == "passed"}
    checked = {name for name, model in before.head.items() if model.task}

    def is_worse(new: Result) -> bool:
        if new.status == "not_run":
            return new.group in passed - passes
        # A model that could not be exported has no warnings to go by, and its change may be meant.
        if new.change == "unchanged" or new.status not in ("failed", "error", "warned"):
            return False
        if new.failure and new.failure.kind == "tracer":
            return False  # `new_constants` judges these.
        if new.status == "warned" and new.model not in checked:
            return new.suite in ("load", "parity", "shapes")
        # How head differs from base is the pull request's own doing, and shows at more shapes now.
        if new.suite == "drift" and new.status != "error":
            return new.group in passed and new.status == "failed"
        alike = (old for old in before.results if identity(old) == identity(new))
        return not any(old.status in (new.status, "failed") and covers(old, new) for old in alike)

    return list(filter(is_worse, after.results))


def gone(troubles: Iterable[Result], after: Assessment, statuses: Sequence[str]) -> list[Result]:
    """Returns the troubles that have none of the statuses now, though their check ran again."""
    ran = {r.group for r in after.results if r.status not in ("not_run", "skipped")}
    unasked = {r.group for r in after.results} - ran
    left = {identity(r) for r in after.results if r.status in statuses}
    return [r for r in troubles if identity(r) not in left and r.group not in unasked]


def undoes(head: Side, base: Side | None, texts: dict[str, str]) -> bool:
    """Whether a patch leaves nothing of the pull request in the files that the exports read."""
    if base is None:
        return False
    config = [head.file.path] if head.file else []
    others = (path for path in (*files_read(head), *config) if path not in texts)
    try:
        return all(
            _words(text) == _words(text_of(base, path)) for path, text in texts.items()
        ) and all(
            content_digest(head.root, path) == content_digest(base.root, path) for path in others
        )
    except UnicodeDecodeError:
        return False


def _words(text: str) -> list[str]:
    """Returns Python or YAML without its layout and comments."""
    return re.sub(r"(?<!\S)#.*", "", text).split()


def basis(
    before: Assessment,
    after: Assessment,
    pool: Pool,
    examples: Sequence[list[int]],
    *,
    guess: bool,
) -> str:
    """Returns what the answers of each model that a patch changed were compared with.

    Raises ``NoRepairError`` unless they are the answers that head meant to give.
    """
    assert before.sides and after.sides and before.production and after.production
    head, patched = before.sides.head, after.sides.head
    changed = {
        name: model.task
        for name, model in after.head.items()
        if model.task
        and after.production.head[name].content != before.production.head[name].content
    }
    sentences = []
    for name, task in changed.items():
        own = before.head[name].task
        if own and _interface(own) != _interface(task):
            raise NoRepairError("it changes the model's inputs or outputs")
        meant = task.but(root=head.root, python=head.python.but(observed=None))
        versions = Versions(
            patched=task,
            head=own,
            meant=meant if task.model.reference else None,
            examples=list(examples),
            guess=guess,
        )
        env = patched.worker_env(pool.isolation, "reference")
        if env.readable:
            env = replace(env, readable=(*env.readable, head.root, *head.python_folders))
        with pool.worker(env) as worker:
            [found] = worker.call(_COMPARE, versions, Agreement, time_limit=time_limit())
        if found.objection:
            raise NoRepairError(found.objection)
        if guess and not (found.as_head or found.as_reference):
            raise NoRepairError("head gives no answer to compare it with")
        sentences.append(_agreement(name, found, task))
    if head.config.tests:
        sentences.append("The repository's tests were not run with it.")
    return " ".join(sentences)


def _interface(task: Task) -> object:
    facts = task.facts
    return [[(spec.name, spec.dtype) for spec in specs] for specs in (facts.inputs, facts.outputs)]


def new_constants(name: str, before: Assessment, after: Assessment, *, frees: bool) -> list[str]:
    """Returns the lines at which a patched model's trace may have recorded a wrong constant.

    Such a trace may be right on every input that is tried. If the patch ``frees`` sizes, those of
    head's count too, unless a reference has been compared at the new sizes.
    """
    assert before.sides and after.sides
    head, base = before.sides.head, before.sides.base
    known = {warning.identity for warning in (warnings_of(base, name) if base else [])}
    if head.models[name].reference or not frees:
        known |= {key for w in warnings_of(head, name) for key in (w.place, w.identity)}
    elif not base:
        # Most models check their inputs' sizes.
        known |= {w.place for w in warnings_of(head, name) if "boolean" in w.text}
    return [
        warning.place
        for warning in warnings_of(after.sides.head, name)
        if warning.is_own and known.isdisjoint([warning.place, warning.identity])
        if not warning.code.startswith("assert")
    ]


def _agreement(name: str, found: Agreement, task: Task) -> str:
    witnesses = []
    if found.as_reference:
        witnesses.append(f"as head's `reference` on {count(found.as_reference, 'input')}")
    if found.as_head:
        witnesses.append(f"as head's own file on {count(found.as_head, 'input')}")
    if found.by_sample:
        witnesses.append("in a batch that head cannot take as head does for each sample")
    if witnesses:
        return f"On the CPU, the patched {name} answers {listing(witnesses)}."
    advice = "" if task.model.reference else " Set `reference` to have them compared."
    return (
        f"The patch leaves alone what the Python code of {name} computes. Its answers were not "
        f"compared, since head gives none.{advice}"
    )
