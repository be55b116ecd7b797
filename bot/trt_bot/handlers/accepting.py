"""Someone accepted a pull request's intended changes, by command or by button."""

from trt_bot.github.repository import Pull
from trt_bot.scheduling import runs
from trt_bot.scheduling.subjects import Turn
from trt_bot.store.tables import Acceptance, Run
from trt_ci.acceptance import bindable
from trt_ci.protocol.messages import Selection


def accept(turn: Turn, login: str, pull: Pull, chosen: Selection) -> runs.Start | None:
    """A new run of the same commit, which keeps the reports that are in. None if nothing waits.

    Only what a finished check of the newest commit has shown can be accepted.
    """
    standing = runs.current(turn.session, turn.subject)
    last = next((r for r in standing if r.head_sha == pull.head_sha and not r.partial), None)
    reported = {job.name: job for job in last.jobs if job.report} if last else {}
    given = {
        (result.id, content): Acceptance(
            subject_id=turn.subject.id, result_id=result.id, content=content, login=login
        )
        for job in reported.values()
        if (report := job.report)
        for result, content in bindable(report, job.name)
        if result.model in (chosen.models or [result.model])
        and result.suite in (chosen.suites or [result.suite])
    }
    if not (last and given):
        return None
    run = Run(asked=True)
    commits = ("head_sha", "base_sha", "base_ref", "from_fork", "approved_by")
    for same in (*commits, "config_changed", "has_tests"):
        setattr(run, same, getattr(last, same))
    targets = {job.name: job.target for job in last.jobs}
    return runs.Start(run, targets, kept=reported, accepted=list(given.values()))
