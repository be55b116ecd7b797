"""The JSON in which GitHub describes things, in answers and in webhooks."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING

from trt_bot.fake_github.records import CheckRun, Comment, Json, Review, ReviewComment

if TYPE_CHECKING:
    from trt_bot.fake_github.app import App
    from trt_bot.fake_github.bare import Change
    from trt_bot.fake_github.pull import PullRequest
    from trt_bot.fake_github.repository import Repository


def user(login: str) -> Json:
    kind = "Bot" if login.endswith("[bot]") else "User"
    return {"login": login, "id": zlib.crc32(login.encode()), "type": kind}


def author(registered: App, login: str) -> Json:
    return user(login) | ({"id": registered.user_id} if login == registered.login else {})


def app(registered: App) -> Json:
    return {
        "id": registered.id,
        "client_id": registered.client_id,
        "slug": registered.slug,
        "name": registered.slug,
        "permissions": registered.permissions,
        "events": registered.events,
    }


def repository(repo: Repository) -> Json:
    return {
        "id": repo.id,
        "name": repo.name,
        "full_name": repo.full_name,
        "owner": user(repo.owner),
        "private": repo.private,
        "fork": repo.parent is not None,
        "default_branch": repo.default_branch,
        "url": repo.api_url,
        "html_url": repo.html_url,
        "clone_url": repo.clone_url,
    }


def pull_request(pull: PullRequest) -> Json:
    def side(repo: Repository, ref: str, sha: str) -> Json:
        return {
            "label": f"{repo.owner}:{ref}",
            "ref": ref,
            "sha": sha,
            "user": user(repo.owner),
            "repo": None if repo.deleted else repository(repo),
        }

    return {
        "id": pull.id,
        "number": pull.number,
        "title": pull.title,
        "body": None,
        "state": pull.state,
        "draft": pull.draft,
        "merged": False,
        "labels": pull.labels,
        "user": user(pull.author),
        "author_association": "CONTRIBUTOR",
        "updated_at": pull.updated_at,
        "url": pull.api_url,
        "issue_url": pull.issue_url,
        "html_url": pull.html_url,
        "head": side(pull.source, pull.branch, pull.head_sha),
        "base": side(pull.repository, pull.base, pull.base_sha),
    }


def issue(pull: PullRequest) -> Json:
    """A pull request as ``issue_comment`` shows it: with no SHA."""
    return {
        "id": pull.id,
        "number": pull.number,
        "title": pull.title,
        "state": pull.state,
        "draft": pull.draft,
        "user": user(pull.author),
        "url": pull.issue_url,
        "html_url": pull.html_url,
        "pull_request": {"url": pull.api_url, "html_url": pull.html_url},
    }


def comment(pull: PullRequest, posted: Comment) -> Json:
    registered = pull.repository.github.app
    return {
        "id": posted.id,
        "body": posted.body,
        "user": author(registered, posted.author),
        # What GitHub shows for private members, whatever they may do.
        "author_association": "CONTRIBUTOR",
        "performed_via_github_app": app(registered) if posted.author == registered.login else None,
        "url": f"{pull.repository.api_url}/issues/comments/{posted.id}",
        "issue_url": pull.issue_url,
    }


def check_suite(repo: Repository, sha: str) -> Json:
    pulls = [p for p in repo.pulls if p.head_sha == sha and p.source is repo and p.state == "open"]
    return {
        "id": int(sha[:8], 16),
        "head_sha": sha,
        "head_branch": next((name for name, tip in repo.branches.items() if tip == sha), None),
        "app": app(repo.github.app),
        "pull_requests": [
            {
                "id": pull.id,
                "number": pull.number,
                "url": pull.api_url,
                "head": {"ref": pull.branch, "sha": pull.head_sha, "repo": {"id": repo.id}},
                "base": {"ref": pull.base, "sha": pull.base_sha, "repo": {"id": repo.id}},
            }
            for pull in pulls
        ],
    }


def check_run(repo: Repository, run: CheckRun) -> Json:
    suite = check_suite(repo, run.head_sha)
    url = f"{repo.api_url}/check-runs/{run.id}"
    return {
        "id": run.id,
        "name": run.name,
        "head_sha": run.head_sha,
        "status": run.status,
        "conclusion": run.conclusion,
        "external_id": run.external_id,
        "details_url": run.details_url,
        "url": url,
        "output": {
            "title": run.title or None,
            "summary": run.summary or None,
            "text": run.text or None,
            "annotations_count": len(run.annotations),
        },
        "app": suite["app"],
        "check_suite": suite,
        "pull_requests": suite["pull_requests"],
    }


def changed_file(change: Change) -> Json:
    described = {"sha": change.sha, "filename": change.path, "status": change.status}
    if change.patch:
        described["patch"] = change.patch
    if change.status == "renamed":
        described["previous_filename"] = change.previous_path
    return described


def review(pull: PullRequest, posted: Review) -> Json:
    return {
        "id": posted.id,
        "user": author(pull.repository.github.app, posted.author),
        "body": posted.body,
        "state": posted.state,
        "commit_id": posted.commit_id,
    }


def review_comment(pull: PullRequest, posted: ReviewComment) -> Json:
    lines = pull.current_lines(posted)
    described = {
        "id": posted.id,
        "pull_request_review_id": posted.review_id,
        "user": author(pull.repository.github.app, posted.author),
        "body": posted.body,
        "path": posted.path,
        "side": posted.side,
        "commit_id": pull.head_sha if lines else posted.commit_id,
        "line": lines[-1] if lines else None,
        "start_line": lines[0] if lines and posted.start_line else None,
        "url": f"{pull.repository.api_url}/pulls/comments/{posted.id}",
    }
    return described | ({"in_reply_to_id": posted.in_reply_to} if posted.in_reply_to else {})
