"""Starts and stops runs, and moves their jobs on. The caller holds the subject's lock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import Session, object_session

from trt_bot.scheduling import searches, verdict
from trt_bot.store.tables import Acceptance, Job, Kind, Run, State, Subject
from trt_ci.acceptance import accept, bindable
from trt_ci.config.schema import Target
from trt_ci.report import Report

_REPLACED = "Replaced by a newer run."


@dataclass(frozen=True)
class Start:
    run: Run
    targets: Mapping[str, Target]
    kept: Mapping[str, Job] = field(default_factory=dict)
    """Jobs of the same commit whose reports the new run takes over."""
    accepted: Sequence[Acceptance] = ()


@dataclass(frozen=True)
class Stop:
    reason: str
    retire: bool
    """Whether the stopped runs no longer stand for their commit, so that it may be run anew."""


Decision = Start | Stop | None


def current(session: Session, subject: Subject) -> Sequence[Run]:
    return session.scalars(select(Run).filter_by(subject_id=subject.id, current=True)).all()


def latest(session: Session, subject: Subject) -> Run | None:
    """Returns the run that changed last. A full and a partial one can be under way together."""
    if standing := current(session, subject):
        return max(standing, key=lambda run: (max(job.since for job in run.jobs), run.id))
    newest = select(Run).filter_by(subject_id=subject.id).order_by(Run.id.desc()).limit(1)
    return session.scalar(newest)


def apply(session: Session, subject: Subject, decision: Decision, now: float) -> None:
    match decision:
        case Start(run, targets, kept, accepted):
            if subject.kind == Kind.BASELINE:
                _replace_queued(session, subject, run, now)
            else:
                _replace(current(session, subject), run, now)
            _start(session, subject, run, targets, now)
            for acceptance in accepted:
                session.merge(acceptance)
            for job in run.jobs:
                if (old := kept.get(job.name)) and (report := old.report):
                    job.attempts, job.runner = old.attempts, old.runner
                    final = report.with_search_stopped(_REPLACED)
                    finish(job, final, old.log, now)
        case Stop():
            for run in current(session, subject):
                _stop(run, decision, now)


def move(job: Job, state: State, now: float, problem: str | None = None) -> None:
    job.state, job.since, job.problem = state, now, problem
    job.passed_over_until = 0
    job.due_at = now if state == State.QUEUED else None


def end(job: Job, state: State, now: float, problem: str | None = None) -> None:
    """Ends a job, and queues or ends those that waited for it."""
    move(job, state, now, problem)
    by_name = {other.name: other for other in job.run.jobs}
    for other in job.run.jobs:
        if other.state == State.WAITING and job.name in other.target.needs:
            _settle(other, [by_name[name] for name in other.target.needs], now)


def finish(job: Job, report: Report, log: str, now: float) -> None:
    report = _with_acceptances(job, report)
    job.keep(report, log)
    end(job, State.REPORTED, now, verdict.missing_execution(job.target, report))


def add_repairs(job: Job, report: Report, log: str) -> None:
    """Ends a job's search with the report that has its outcome, unless that moves the verdict."""
    first, report = job.report, _with_acceptances(job, report)
    if first and _judgment(first) != _judgment(report):
        searches.stop(job, "Its report had another verdict.", log)
    else:
        job.keep(report, log)
        job.due_at = None


def _judgment(report: Report) -> object:
    return [(result.id, result.status, result.change) for result in report.results]


def _with_acceptances(job: Job, report: Report) -> Report:
    """Returns the report with the failures accepted that were accepted for this very content.

    A pull request has its own acceptances. A merge group has those of the open pull requests.
    """
    if not (waiting := {(result.id, content) for result, content in bindable(report, job.name)}):
        return report
    session, subject = object_session(job), job.run.subject
    assert session
    whose = select(Subject.id).filter_by(repository_id=subject.repository_id)
    if subject.kind == Kind.PULL:
        whose = whose.filter_by(id=subject.id)
    else:
        whose = whose.where(Subject.newest_pull["state"].as_string() == "open")
    given: Sequence[Acceptance] = session.scalars(
        select(Acceptance).where(
            Acceptance.subject_id.in_(whose), Acceptance.content.in_({c for _, c in waiting})
        )
    ).all()
    return accept(
        report, {a.result_id: a.login for a in given if (a.result_id, a.content) in waiting}
    )


def _settle(job: Job, needed: Sequence[Job], now: float) -> None:
    if failed := [need for need in needed if need.over and not verdict.lets_dependents_run(need)]:
        end(job, State.HELD, now, f"Not run, because it needs {failed[0].name} to pass first.")
    elif all(need.over for need in needed):
        # Another target sees neither the rules for this one, nor what its plugins and variables do.
        run, target = job.run, job.target
        unseen = run.config_changed or target.plugins or target.env
        wanted = unseen or run.has_tests or run.partial or run.selection.fresh
        if not wanted and all(map(verdict.found_no_change, needed)):
            end(job, State.NOT_NEEDED, now)
        else:
            move(job, State.QUEUED, now)


def _replace(older: Sequence[Run], run: Run, now: float) -> None:
    for old in older:
        if old.head_sha != run.head_sha:
            _stop(old, Stop(f"Replaced by the check of {run.head_sha[:7]}.", retire=True), now)
        elif old.partial or not run.partial:
            _stop(old, Stop(_REPLACED, retire=True), now)


def _replace_queued(session: Session, subject: Subject, run: Run, now: float) -> None:
    """Cancels queued baselines. Begun ones go on, or a busy branch would never get one."""
    stop = Stop(f"Replaced by the baseline of {run.head_sha[:7]}.", retire=True)
    queued = select(Job).join(Run).where(Run.subject_id == subject.id, Job.state == State.QUEUED)
    for job in session.scalars(queued).all():
        if any(other.state == State.RUNNING for other in job.run.jobs):
            end(job, State.CANCELLED, now, stop.reason)
        else:
            _stop(job.run, stop, now)


def _stop(run: Run, stop: Stop, now: float) -> None:
    run.current = not stop.retire
    for job in run.jobs:
        searches.stop(job, stop.reason)
        if not job.over:
            move(job, State.CANCELLED, now, stop.reason)


def _start(
    session: Session, subject: Subject, run: Run, targets: Mapping[str, Target], now: float
) -> None:
    run.subject, run.created_at = subject, now
    for position, (name, target) in enumerate(targets.items()):
        job = Job(position=position, name=name, label=target.runs_on)
        job.target_json = target.model_dump(mode="json")
        if run.awaits_approval:
            move(job, State.UNAPPROVED, now, "This commit is from a fork and awaits approval.")
        else:
            move(job, State.WAITING if target.needs else State.QUEUED, now)
        run.jobs.append(job)
    session.add(run)
