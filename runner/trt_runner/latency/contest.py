"""Settles what base and head race at, and repeats a race that head loses."""

from dataclasses import replace

from trt_ci.results import Result
from trt_ci.vocabulary import Precision
from trt_runner.cache import file_digest
from trt_runner.latency.race import Entrant, Finish, Race
from trt_runner.latency.verdict import is_slower, worded
from trt_runner.space import Sizes, Space, spaces
from trt_runner.suites.base import Step, Task
from trt_runner.venue import Venue, surroundings, time_limit
from trt_runner.workers.channel import NotRunError
from trt_runner.workers.worker import WorkerError


def timed(step: Step, head: Task, base: Task | None, venue: Venue) -> Result:
    race = _race(head, base, step.precision or "fp32")
    try:
        runs = [_run(step, race, venue)]
        if is_slower(runs[0]):
            runs.append(_run(step, race, venue))
    except NotRunError as reason:
        return step.not_run(str(reason))
    except WorkerError as error:
        return step.result("error", None, str(error), summary="could not be checked")
    hidden = venue.request.hide_rtx_timings and venue.environment.backend == "tensorrt-rtx"
    result = worded(step, race.head, runs, hidden=hidden)
    if venue.base and not result.base:
        remark = "Base cannot be run at this size, or with these plugins and variables, to compare."
        new = step.model not in venue.base.models
        return result if new else result.but(message=f"{result.message} {remark}")
    return result


def _run(step: Step, race: Race, venue: Venue) -> Finish:
    """In a process of its own, so that one unlucky build or memory layout does not repeat."""
    venue.progress(f"timing {step.id}")
    roots = tuple(entrant.task.root for entrant in (race.base, race.head) if entrant)
    where = surroundings(venue.request, venue.head, "engine")
    with venue.pool.worker(replace(where, readable=roots, role="latency")) as worker:
        try:
            [finish] = worker.call(
                "trt_runner.latency.timing:run", race, Finish, time_limit=time_limit()
            )
        finally:
            worker.close()
    return finish


def _race(head: Task, base: Task | None, precision: Precision) -> Race:
    """At the first profile's opt sizes: head's, or base's if only those suit both."""
    ours = spaces(head.facts, head.model)[0]
    entrant = Entrant(task=head, precision=precision, sizes=ours.corner("opt"))
    if base is None or _own_code(base) != _own_code(head):
        return Race(head=entrant)
    theirs = spaces(base.facts, base.model)[0]
    derived = base.facts.precision == "fp32" and precision != head.facts.precision
    # A file that the change quantises, or stops quantising, races the file as it was.
    before = precision if derived or precision in base.precisions else base.facts.precision
    for sizes in (
        theirs.corner("opt") | ours.corner("opt"),
        ours.corner("opt") | theirs.corner("opt"),
    ):
        if _allows(ours, sizes) and _allows(theirs, sizes):
            return Race(
                head=entrant.but(sizes={name: sizes[name] for name in ours.dims}),
                base=Entrant(task=base, precision=before, sizes={n: sizes[n] for n in theirs.dims}),
            )
    return Race(head=entrant)


def _allows(space: Space, sizes: Sizes) -> bool:
    return all(
        dim.min <= sizes[name] <= dim.max and sizes[name] % dim.multiple_of == 0
        for name, dim in space.dims.items()
    )


def _own_code(task: Task) -> object:
    """One process can have only one side's."""
    return task.target.env, [file_digest(task.root / plugin) for plugin in task.target.plugins]
