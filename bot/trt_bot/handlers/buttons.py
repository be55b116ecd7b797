"""Someone pressed a check's re-run, approve or accept button."""

from trt_bot.events import ACCEPT_BUTTON, APPROVE_BUTTON, CheckClicked, SuiteClicked
from trt_bot.handlers import accepting, pulls
from trt_bot.handlers.repository_config import plan
from trt_bot.scheduling import pull_state, runs
from trt_bot.scheduling.subjects import Turn
from trt_bot.store.tables import Job, Kind, Run
from trt_ci.protocol.messages import Selection


def check_clicked(turn: Turn, event: CheckClicked) -> runs.Decision:
    job = turn.session.get(Job, event.job_id)
    if not job or not turn.api.can_write(event.login):
        return None
    if event.button == ACCEPT_BUTTON:
        pull = pull_state.read(turn) if turn.subject.kind == Kind.PULL else None
        if not (pull and pull.state == "open" and pull.head_sha == job.run.head_sha):
            return None
        return accepting.accept(turn, event.login, pull, Selection())
    if event.button != APPROVE_BUTTON:
        return _again(turn, job.run.head_sha, Run(selection_json=job.run.selection_json))
    # The button stands for the commit that its check is on, whatever was pushed since.
    standing = runs.current(turn.session, turn.subject)
    if any(run.approved_by and not run.partial for run in standing):
        return None
    return _again(turn, job.run.head_sha, Run(approved_by=event.login))


def suite_clicked(turn: Turn, event: SuiteClicked) -> runs.Decision:
    return _again(turn, event.head_sha, Run()) if turn.api.can_write(event.login) else None


def _again(turn: Turn, sha: str, run: Run) -> runs.Decision:
    if turn.subject.kind == Kind.PULL:
        pull = pull_state.read(turn)
        still_head = pull.state == "open" and pull.head_sha == sha
        return pulls.start(turn, pull, run) if still_head else None
    for last in runs.current(turn.session, turn.subject):
        run.head_sha, run.base_sha, run.base_ref = last.head_sha, last.base_sha, last.base_ref
        run.from_fork, run.approved_by = last.from_fork, last.approved_by
        return plan(turn.api, run)
    return None
