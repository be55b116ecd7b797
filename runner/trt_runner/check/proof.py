"""Decides whether a patch is a repair, and says what that rests on."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from trt_ci.diffs import kept_lines
from trt_ci.judge import covers
from trt_ci.results import Result
from trt_ci.wording import count, listing
from trt_runner.backends.task import Task
from trt_runner.check.judging import Assessment
from trt_runner.check.trials import NoRepairError, identity
from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.workers.pool import Pool
from trt_runner.isolation.workers.process import WorkerEnv
from trt_runner.models.tracer_warnings import TracerWarning
from trt_runner.repair.clues import by_dynamo, text_of, warnings_of
from trt_runner.repair.records import Agreement, Candidate, Versions
from trt_runner.suites.load.tracked import Mismatch, TwoFiles
from trt_runner.workspace.side import Side

_COMPARE = "trt_runner.repair.worker.answers:compare"
_COMPARE_FILES = "trt_runner.suites.load.worker:compare"
_MOST_NAMED_SIZES = 8
_CHECK = re.compile(
    r".*:\s+raise\b|\s*(torch\.)?_assert\("
    # A branch that warns must end there, with no else.
    r"|(?P<own> *).*:\n(?P<inner> +)warnings\.warn\(.*(\n(?P=inner)[ )].*)*"
    r"(?!.|\s*\n(?P=inner)|\s*\n(?P=own)el(se|if)\b)"
)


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
        # `basis` shows that head's code gives these shapes.
        if new.model not in checked and new.detail[:1] + new.detail[-1:] == ["output", "reshaped"]:
            return False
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


def undoes(after: Assessment, texts: dict[str, str], pool: Pool) -> bool:
    """Whether a patch leaves nothing of the pull request in the files it edits, or in any model.

    A change to another file counts by what it does to a model, not by whether an export reads it.
    """
    assert after.sides
    head, base = after.sides.head, after.sides.base
    if base is None or head.models != base.models:
        return False
    try:
        if any(_words(text) != _words(text_of(base, path)) for path, text in texts.items()):
            return False
    except UnicodeDecodeError:
        return False
    env = _seeing(head, base, pool)

    def is_as_on_base(name: str) -> bool:
        new, old = after.head[name].task, after.base[name].task
        if not (new and old):
            return new is old
        files = TwoFiles(committed=old.file, exported=new.file)
        return not pool.ask(env, _COMPARE_FILES, files, Mismatch).what

    return all(map(is_as_on_base, head.models))


def _seeing(side: Side, other: Side, pool: Pool) -> WorkerEnv:
    """Returns the environment of a side's worker that may also read another side."""
    env = side.worker_env(pool.isolation, "reference")
    more = (other.root, *other.python_folders) if env.readable else ()
    return replace(env, readable=(*env.readable, *more))


def _words(text: str) -> list[str]:
    """Returns Python or YAML without its layout and comments."""
    return re.sub(r"(?<!\S)#.*", "", text).split()


def basis(
    before: Assessment,
    after: Assessment,
    pool: Pool,
    examples: Sequence[list[int]],
    edits: Sequence[Candidate],
    *,
    needs_harm: bool,
) -> str:
    """Returns what the answers of each model that a patch changed were compared with.

    Raises ``NoRepairError`` unless they are the answers that head meant to give, and with
    ``needs_harm`` also unless head's own file gives others somewhere.
    """
    assert before.sides and after.sides and before.production and after.production
    head, patched = before.sides.head, after.sides.head
    changed = {
        name: model.task
        for name, model in after.head.items()
        if model.task
        and after.production.head[name].content != before.production.head[name].content
    }
    env, sentences = _seeing(patched, head, pool), []
    if env.readable:
        env = replace(env, writable=(patched.root,))
    edits_code = any(edit.needs_code and not edit.argument for edit in edits)
    for name, task in changed.items():
        own = before.head[name].task
        if own and _interface(own) != _interface(task):
            raise NoRepairError("it changes the model's inputs or outputs")
        # A file from training mode is no witness, and its answers may be random.
        own = None if any(edit.argument == "model" for edit in edits) else own
        meant = task.but(root=head.root, python=head.python.but(observed=None))
        versions = Versions(
            patched=task,
            head=own,
            meant=meant if task.model.reference else None,
            command=head.models[name].export or "",
            examples=list(examples),
            named_sizes=_named_sizes(head, name),
            texts={path: text.decode() for path, text in patched.tree.patch.items() if edits_code},
            guess=any(edit.guess for edit in edits),
            needs_code=any(edit.needs_code for edit in edits),
            needs_file=any(edit.alone or edit.argument == "dynamo" for edit in edits),
        )
        with pool.worker(env) as worker:
            [found] = worker.call(_COMPARE, versions, Agreement, time_limit=time_limit())
        if found.objection:
            raise NoRepairError(found.objection)
        if needs_harm and not found.head_errs:
            raise NoRepairError("head's file is right on every input that was tried")
        sentences.append(_agreement(name, found, task))
    if head.config.tests:
        sentences.append("The repository's tests were not run with it.")
    if needs_harm and not changed:
        raise NoRepairError("it changes no model")
    return " ".join(sentences)


def _named_sizes(side: Side, name: str) -> list[int]:
    code = " ".join(warning.code for warning in warnings_of(side, name) if warning.is_own)
    numbers = re.findall(r"\b\d{1,9}\b", code)
    return list(dict.fromkeys(map(int, numbers)))[:_MOST_NAMED_SIZES]


def _interface(task: Task) -> object:
    facts = task.facts
    return [[(spec.name, spec.dtype) for spec in specs] for specs in (facts.inputs, facts.outputs)]


def new_constants(
    name: str, before: Assessment, after: Assessment, edits: Sequence[Candidate], *, frees: bool
) -> list[str]:
    """Returns the lines at which a patched model's trace may have recorded a wrong constant.

    Such a trace may be right on every input that is tried. If the patch ``frees`` sizes, those of
    head's count too, unless a reference has been compared at the new sizes.
    """
    assert before.sides and after.sides
    head, base, patched = before.sides.head, before.sides.base, after.sides.head
    known = {warning.identity for warning in (warnings_of(base, name) if base else [])}
    if head.models[name].reference or not frees:
        known |= {key for w in warnings_of(head, name) for key in _keys(w, head, patched)}
    warnings = [w for w in warnings_of(patched, name) if not _only_raises(patched, w)]
    if any(edit.freezes for edit in edits):
        # Head's code has then been compared at the profile's ends, where a size that varies shows.
        own = {w.identity for w in warnings if "integer" in w.text and "int(" in w.code}
        known |= own - {warning.identity for warning in warnings_of(head, name)}
    if (task := after.head[name].task) and by_dynamo(task, ""):
        # That exporter also keeps one side of a branch on a size, and does not warn of it.
        branches = (w for w in warnings_of(head, name) if "boolean" in w.text)
        branches = (w for w in branches if not _only_raises(head, w))
        warnings += [w for w in branches if w.code in text_of(patched, w.location.path)]
    return [
        warning.place
        for warning in warnings
        if warning.is_own and known.isdisjoint([warning.place, warning.identity])
        if not warning.code.startswith("assert")
    ]


def _keys(warning: TracerWarning, head: Side, patched: Side) -> list[str]:
    """Returns the identity of one of head's warnings, and its place once a patch is made."""
    path, line = warning.location.path, warning.location.line
    if path in patched.tree.patch:
        kept = kept_lines(text_of(head, path), text_of(patched, path))
        below = min((old for old in kept if old >= line), default=0)
        line += kept[below] - below
    return [warning.identity, f"{path}:{line}"]


def _only_raises(side: Side, warning: TracerWarning) -> bool:
    """Whether a warning is about a check of the inputs' sizes, which most models have."""
    with suppress(UnicodeDecodeError):
        lines = text_of(side, warning.location.path).splitlines()[warning.location.line - 1 :]
        return "boolean" in warning.text and bool(_CHECK.match("\n".join(lines)))
    return False


def _agreement(name: str, found: Agreement, task: Task) -> str:
    code = "head's `reference`" if task.model.reference else "the module that head exports"
    counts = {code: found.as_code, "head's own file": found.as_head}
    witnesses = [f"as {who} on {count(n, 'input')}" for who, n in counts.items() if n]
    if found.by_sample:
        witnesses.append("in a batch that head cannot take as head does for each sample")
    wrong = f" Head's file is wrong {found.head_errs}." if found.head_errs else ""
    return f"On the CPU, the patched {name} answers {listing(witnesses)}.{wrong}"
