"""Routes that only the GitHub Action uses."""

from flask.typing import ResponseReturnValue

from trt_bot.fake_github.labels import label_events
from trt_bot.fake_github.records import Rejected
from trt_bot.fake_github.repository import Repository
from trt_bot.fake_github.rest.context import page, pull_numbered
from trt_bot.fake_github.rest.routing import repository_route


@repository_route("GET", "/issues/<int:number>/events", "issues", "pull_requests")
def list_issue_events(repository: Repository, number: int) -> ResponseReturnValue:
    return list(page(label_events(pull_numbered(repository, number))))


@repository_route("GET", "/pulls/<int:number>/commits", "pull_requests")
def list_pull_commits(repository: Repository, number: int) -> ResponseReturnValue:
    pull = pull_numbered(repository, number)
    listed = repository.bare.git("rev-list", "--reverse", f"{pull.base_sha}..{pull.head_sha}")
    return [{"sha": sha} for sha in page(listed.decode().split())]


@repository_route("GET", "/check-runs/<int:run_id>/annotations", "checks")
def list_annotations(repository: Repository, run_id: int) -> ResponseReturnValue:
    for run in repository.check_runs:
        if run.id == run_id:
            return list(page(run.annotations))
    raise Rejected(404)
