"""Binds an acceptance to the model's content, so that it outlasts the commit but not the model."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from trt_bot.store.tables import Acceptance, Kind, Subject
from trt_ci.acceptance import accept, bindable
from trt_ci.results import Report


def with_acceptances(session: Session, subject: Subject, report: Report, target: str) -> Report:
    """A pull request has its own. A merge group has those of the open pull requests."""
    if not (waiting := {(result.id, content) for result, content in bindable(report, target)}):
        return report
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
