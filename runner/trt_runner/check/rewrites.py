"""Has a worker rewrite a failing graph, and verifies the result for a committed model."""

import shlex
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from trt_ci.report import Rewrite
from trt_ci.results import Result
from trt_ci.wording import listing
from trt_runner.backends.task import Task
from trt_runner.check.judging import Assessment
from trt_runner.check.proof import gone, setbacks
from trt_runner.check.sides import Sides
from trt_runner.check.trials import NoRepairError, Search, Trial, evidence_for
from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.paths import inside
from trt_runner.isolation.workers.pool import Pool
from trt_runner.isolation.workers.process import WorkerError
from trt_runner.repair.clues import symptom_of
from trt_runner.rewriting.records import REWRITE, RewriteCall, Rewritten
from trt_runner.workspace.side import Side


def rewritten(side: Side, task: Task, pool: Pool) -> Rewritten | None:
    """Returns a rewrite of the model that builds and answers alike, if there is one."""
    if task.is_program:
        return None
    parent = pool.scratch / "rewrites"
    parent.mkdir(exist_ok=True)
    call = RewriteCall(task=task, folder=Path(tempfile.mkdtemp(dir=parent)))
    env = side.worker_env(pool.isolation, "engine")
    try:
        with pool.worker(replace(env, writable=(parent,)) if env.readable else env) as worker:
            [found] = worker.call(REWRITE, call, Rewritten, time_limit=time_limit())
    except WorkerError:
        return None
    return found if found.applied and found.file and inside(call.folder, found.file) else None


def title_of(found: Rewritten) -> str:
    titles = [rule.title[:1].lower() + rule.title[1:] for rule in found.applied]
    return f"Rewrite the graph: {listing(titles, 3)}"


def cost_of(found: Rewritten) -> str:
    return " ".join(dict.fromkeys(rule.caveat for rule in found.applied if rule.caveat))


def verified_rewrites(search: Search, keep_in: Path | None) -> Iterator[Rewrite]:
    """Yields a rewrite for each committed model that it cures. ``keep_in`` gets the new files."""
    if not (found := search.found).sides:
        return

    def verify(file: Path, offer: Rewrite, after: Assessment) -> tuple[Path, Rewrite]:
        cured = gone((r for r in found.results if r.blocks), after, ("failed",))
        if setbacks(found, after) or not any(result.id in offer.fixes for result in cured):
            raise NoRepairError("the failure stays, or another appears")
        return file, offer.but(evidence=evidence_for(cured, after), fixes=[r.id for r in cured])

    head, done = found.sides.head, set[str]()
    for name, model in found.head.items():
        path = head.models[name].path
        made = head.models[name].export or head.tree.from_top(path) in head.written
        if made or path in done or not (model.task and path in head.tree.files):
            continue
        blocking = [r for r in found.results if r.model == name and r.blocks]
        trials = (
            Trial(offer.title, {path: file.read_bytes()}, partial(verify, file, offer))
            for file, offer in _candidates(found.sides, model.task, blocking, search)
        )
        for file, offer in search.verified(trials):
            if keep_in:
                (keep_in / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, keep_in / path)
            done.add(path)
            yield offer
            break


def _candidates(
    sides: Sides, task: Task, blocking: list[Result], search: Search
) -> Iterator[tuple[Path, Rewrite]]:
    """Yields each new file to try for a model, with its offer and the failures that it is for."""
    head, path, pool, progress = sides.head, task.model.path, search.pool, search.progress
    if failures := [result.id for result in blocking if symptom_of(result)]:
        progress(f"repairing {task.name}: rewriting the graph")
        if (new := rewritten(head, task, pool)) and new.file:
            version = ["--tensorrt", head.target.tensorrt] if head.target.tensorrt else []
            word = f"./{path}" if path.startswith("-") else path
            command = shlex.join(["trtbot", "rewrite", word, "-o", word, *version])
            offer = Rewrite(path=path, title=title_of(new), command=command, fixes=failures)
            yield new.file, offer.but(cost=cost_of(new), basis=new.basis[-1])
    commit = sides.base.tree.commit if sides.base else None
    command = shlex.join(["trtbot", "check", *(["--base", commit] if commit else []), "--fix"])
    for change in dict.fromkeys(change for result in blocking for change in result.model_fixes):
        if inside(pool.scratch, file := Path(change.file)):
            progress(f"verifying a fix: {change.title}")
            fixes = [result.id for result in blocking if change in result.model_fixes]
            offer = Rewrite(path=path, title=change.title, command=command, fixes=fixes)
            yield file, offer.but(cost=change.cost)
