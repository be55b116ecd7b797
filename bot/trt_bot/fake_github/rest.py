"""The part of GitHub's REST API that the bot uses to check a pull request."""

from __future__ import annotations

import base64
import secrets
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from flask import Blueprint, abort, request
from flask.typing import ResponseReturnValue

from trt_bot.fake_github.repository import (
    CheckRun,
    Comment,
    PullRequest,
    Repository,
    Review,
    ReviewComment,
)
from trt_bot.fake_github.webhooks import Json

if TYPE_CHECKING:
    from trt_bot.fake_github.server import GitHub

T = TypeVar("T")
REPO = "/repos/<owner>/<name>"


def only(found: Iterable[T]) -> T:
    """Returns the first item, or answers with 404."""
    return next(iter(found), None) or abort(404, "Not Found")


class Api:
    """Each route is a method, which takes the repository or the pull request that it lies below."""

    ROUTES = {
        "get_app": "GET /app",
        "get_user": "GET /users/<login>",
        "create_token": "POST /app/installations/<int:installation_id>/access_tokens",
        "list_deliveries": "GET /app/hook/deliveries",
        "redeliver": "POST /app/hook/deliveries/<int:attempt_id>/attempts",
        "get_contents": f"GET {REPO}/contents/<path:path>",
        "get_tree": f"GET {REPO}/git/trees/<path:ref>",
        "get_ref": f"GET {REPO}/git/ref/heads/<path:branch>",
        "create_check_run": f"POST {REPO}/check-runs",
        "update_check_run": f"PATCH {REPO}/check-runs/<int:run_id>",
        "list_check_runs": f"GET {REPO}/commits/<path:ref>/check-runs",
        "get_pull": f"GET {REPO}/pulls/<int:number>",
        "list_files": f"GET {REPO}/pulls/<int:number>/files",
        "create_review": f"POST {REPO}/pulls/<int:number>/reviews",
        "list_review_comments": f"GET {REPO}/pulls/<int:number>/comments",
        "delete_review_comment": f"DELETE {REPO}/pulls/comments/<int:comment_id>",
        "list_comments": f"GET {REPO}/issues/<int:number>/comments",
        "create_comment": f"POST {REPO}/issues/<int:number>/comments",
        "edit_comment": f"PATCH {REPO}/issues/comments/<int:comment_id>",
    }

    def __init__(self, github: GitHub) -> None:
        self.github = github

    def routes(self) -> Blueprint:
        blueprint = Blueprint("rest", __name__)
        for name, route in self.ROUTES.items():
            method, rule = route.split()
            blueprint.add_url_rule(rule, name, partial(self.answer, name), methods=[method])
        return blueprint

    def answer(self, route: str, /, **arguments: Any) -> ResponseReturnValue:
        with self.github.acting():
            if "owner" in arguments:
                found = self.github.find(f"{arguments.pop('owner')}/{arguments.pop('name')}")
                repository = only([found] if found else [])
                if (number := arguments.pop("number", None)) is None:
                    arguments["repository"] = repository
                else:
                    arguments["pull"] = only(p for p in repository.pulls if p.number == number)
            answer: ResponseReturnValue = getattr(self, route)(**arguments)
            return answer

    def get_app(self) -> Json:
        return {"id": self.github.app.id, "slug": self.github.app.slug}

    def get_user(self, login: str) -> Json:
        return self.github.user(login)

    def create_token(self, installation_id: int) -> tuple[Json, int]:
        return {"token": f"ghs_{secrets.token_hex(18)}"}, 201

    def list_deliveries(self) -> list[Json]:
        return [attempt.json() for attempt in reversed(self.github.webhooks.attempts)]

    def redeliver(self, attempt_id: int) -> tuple[Json, int]:
        webhooks = self.github.webhooks
        webhooks.enqueue(only(a.delivery for a in webhooks.attempts if a.id == attempt_id))
        return {}, 202

    def get_contents(self, repository: Repository, path: str) -> Json:
        ref = request.args.get("ref", repository.default_branch)
        if (content := repository.bare.read(ref, path)) is None:
            abort(404, "Not Found")
        return {"encoding": "base64", "content": base64.encodebytes(content).decode()}

    def get_tree(self, repository: Repository, ref: str) -> Json:
        sha = repository.bare.resolve(ref, "tree") or abort(404, "Not Found")
        entries = repository.bare.entries(sha, recursive="recursive" in request.args)
        return {"sha": sha, "tree": entries, "truncated": False}

    def get_ref(self, repository: Repository, branch: str) -> Json:
        sha = repository.branches.get(branch) or abort(404, "Not Found")
        return {"ref": f"refs/heads/{branch}", "object": {"type": "commit", "sha": sha}}

    def create_check_run(self, repository: Repository) -> tuple[Json, int]:
        new = request.get_json(force=True)
        run = CheckRun(self.github.next_id(), new["name"], new["head_sha"])
        self.update_run(repository, run, new)
        repository.check_runs.append(run)
        return self.run_json(repository, run), 201

    def update_check_run(self, repository: Repository, run_id: int) -> Json:
        run = only(run for run in repository.check_runs if run.id == run_id)
        self.update_run(repository, run, request.get_json(force=True))
        return self.run_json(repository, run)

    def update_run(self, repository: Repository, run: CheckRun, update: Json) -> None:
        for name in update.keys() & {"name", "details_url", "external_id", "actions"}:
            setattr(run, name, update[name])
        if output := update.get("output"):
            run.title, run.summary = output["title"], output["summary"]
            run.text = output.get("text", "")
            run.annotations += output.get("annotations", [])
        # The status comes last: whoever sees it from another thread must see the output too.
        run.conclusion = update.get("conclusion", run.conclusion)
        run.status = "completed" if run.conclusion else update.get("status", run.status)

    def run_json(self, repository: Repository, run: CheckRun) -> Json:
        fields = ("id", "name", "head_sha", "status", "conclusion", "external_id")
        return {name: getattr(run, name) for name in fields}

    def list_check_runs(self, repository: Repository, ref: str) -> Json:
        runs = [run for run in reversed(repository.check_runs) if run.head_sha == ref]
        runs = [run for run in runs if request.args.get("check_name", run.name) == run.name]
        return {"check_runs": [self.run_json(repository, run) for run in runs]}

    def get_pull(self, pull: PullRequest) -> Json:
        return pull.json()

    def list_files(self, pull: PullRequest) -> list[Json]:
        return pull.repository.bare.changes(pull.base_sha, pull.head_sha)

    def create_review(self, pull: PullRequest) -> Json:
        github, new = self.github, request.get_json(force=True)
        sha = new.get("commit_id") or pull.head_sha
        review = Review(github.next_id(), github.app.login, new["body"], sha)
        for draft in new["comments"]:
            content = {key: draft.get(key) for key in ("body", "path", "line", "start_line")}
            posted = ReviewComment(github.next_id(), review.id, review.author, sha, **content)
            pull.review_comments.append(posted)
        pull.reviews.append(review)
        return {"id": review.id}

    def list_review_comments(self, pull: PullRequest) -> list[Json]:
        return [
            self.comment_json(pull.repository, posted)
            | {"line": lines[-1] if lines else None, "in_reply_to_id": posted.in_reply_to}
            for posted in pull.review_comments
            for lines in [pull.current_lines(posted)]
        ]

    def delete_review_comment(self, repository: Repository, comment_id: int) -> tuple[str, int]:
        pull, posted = only(
            (p, c) for p in repository.pulls for c in p.review_comments if c.id == comment_id
        )
        pull.review_comments.remove(posted)
        return "", 204

    def list_comments(self, pull: PullRequest) -> list[Json]:
        return [self.comment_json(pull.repository, posted) for posted in pull.comments]

    def create_comment(self, pull: PullRequest) -> tuple[Json, int]:
        posted = pull.comment(request.get_json(force=True)["body"], by=self.github.app.login)
        return self.comment_json(pull.repository, posted), 201

    def edit_comment(self, repository: Repository, comment_id: int) -> Json:
        pull, posted = self.find_comment(repository, comment_id)
        pull.edit_comment(posted, request.get_json(force=True)["body"])
        return self.comment_json(repository, posted)

    def find_comment(self, repository: Repository, comment_id: int) -> tuple[PullRequest, Comment]:
        return only((p, c) for p in repository.pulls for c in p.comments if c.id == comment_id)

    def comment_json(self, repository: Repository, posted: Comment | ReviewComment) -> Json:
        kind = "issues" if isinstance(posted, Comment) else "pulls"
        url, user = f"{repository.api_url}/{kind}/comments/{posted.id}", self.github.user
        return {"id": posted.id, "body": posted.body, "user": user(posted.author), "url": url}
