"""Routes for a repository and its commits: who may write, files, branches and check runs."""

import base64
import posixpath

import flask
from flask import request
from flask.typing import ResponseReturnValue

from trt_bot.fake_github import payloads
from trt_bot.fake_github.bare import Entry
from trt_bot.fake_github.faults import Lag
from trt_bot.fake_github.records import CheckRun, Json, Rejected
from trt_bot.fake_github.repository import Repository
from trt_bot.fake_github.rest.bodies import CheckUpdate, NewCheck, body
from trt_bot.fake_github.rest.routing import commit_named, page, repository_route, site

MAX_INLINE_BYTES = 1024 * 1024
MAX_RAW_BYTES = 100 * 1024 * 1024
MAX_TREE_ENTRIES = 100_000


def _commit(repository: Repository, ref: str) -> str:
    return commit_named(repository, ref, 404, f"No commit found for the ref {ref}")


@repository_route("GET", "", "metadata")
def get_repository(repository: Repository) -> ResponseReturnValue:
    return payloads.repository(repository)


@repository_route("GET", "/collaborators/<login>/permission", "metadata")
def get_permission(repository: Repository, login: str) -> ResponseReturnValue:
    if login.endswith("[bot]"):
        raise Rejected(404, f"{login} is not a user")
    role = repository.roles.get(login, "none" if repository.private else "read")
    permission = {"maintain": "write", "triage": "read"}.get(role, role)
    return {"permission": permission, "role_name": role, "user": payloads.user(login)}


def _described(entry: Entry, folder: str) -> Json:
    kind = {"040000": "dir", "120000": "symlink", "160000": "submodule"}.get(entry.mode, "file")
    path = posixpath.join(folder, entry.path)
    return {"type": kind, "name": entry.path, "path": path, "sha": entry.sha, "size": entry.size}


@repository_route("GET", "/contents/<path:path>", "contents")
def get_contents(repository: Repository, path: str) -> ResponseReturnValue:
    bare = repository.bare
    sha = _commit(repository, request.args.get("ref", repository.default_branch))
    folder, name = posixpath.split(path.rstrip("/"))
    folders = {entry.path: entry.sha for entry in bare.entries(sha, recursive=True)} | {"": sha}
    siblings = bare.entries(folders[folder]) if folder in folders else []
    entry = next((sibling for sibling in siblings if sibling.path == name), None)
    if entry is None:
        raise Rejected(404)
    if entry.type == "tree":
        return [_described(child, path) for child in bare.entries(entry.sha)[:1000]]
    if entry.size > MAX_RAW_BYTES:
        raise Rejected(403, "This API returns blobs up to 100 MB in size.")
    content = bare.git("cat-file", "blob", entry.sha)
    if ".raw" in request.headers.get("Accept", ""):
        return flask.Response(content, content_type="application/vnd.github.raw")
    if entry.size > MAX_INLINE_BYTES:
        return _described(entry, folder) | {"encoding": "none", "content": ""}
    encoded = base64.encodebytes(content).decode()
    return _described(entry, folder) | {"encoding": "base64", "content": encoded}


@repository_route("GET", "/git/trees/<path:ref>", "contents")
def get_tree(repository: Repository, ref: str) -> ResponseReturnValue:
    site().lags.deny(Lag.COMMIT, ref, 404)
    sha = repository.bare.resolve(ref, "tree")
    if sha is None:
        raise Rejected(404)
    entries = repository.bare.entries(sha, recursive="recursive" in request.args)
    tree = [vars(entry) for entry in entries[:MAX_TREE_ENTRIES]]
    return {"sha": sha, "tree": tree, "truncated": len(tree) < len(entries)}


@repository_route("GET", "/git/ref/heads/<path:branch>", "contents")
def get_ref(repository: Repository, branch: str) -> ResponseReturnValue:
    ref = f"refs/heads/{branch}"
    sha = _commit(repository, ref)
    if site().lags.hides(Lag.BRANCH, (repository.id, branch, sha)):
        sha = repository.previous_tips.get(branch, sha)
    return {"ref": ref, "object": {"type": "commit", "sha": sha}}


def _find_run(repository: Repository, run_id: int) -> CheckRun:
    site().lags.deny(Lag.CHECK, run_id, 404)
    for run in repository.check_runs:
        if run.id == run_id:
            return run
    raise Rejected(404)


def _update_run(repository: Repository, run: CheckRun, update: CheckUpdate) -> None:
    if run.status == "completed" and update.status and not update.conclusion:
        raise Rejected(422, "A completed check run cannot start again; create a new one")
    plain = {"name", "details_url", "external_id", "actions"}
    for name, value in update.model_dump(include=plain, exclude_unset=True).items():
        setattr(run, name, value)
    if output := update.output:
        run.title, run.summary, run.text = output.title, output.summary, output.text
        run.annotations += [added.model_dump(exclude_unset=True) for added in output.annotations]
    # The status comes last: whoever sees it from another thread must see the output too.
    if update.conclusion:
        run.conclusion = update.conclusion
        run.status = "completed"
        described = payloads.check_run(repository, run)
        repository.emit("check_run", site().app.login, action="completed", check_run=described)
    elif update.status:
        run.status = update.status


@repository_route("POST", "/check-runs", "checks")
def create_check_run(repository: Repository) -> ResponseReturnValue:
    new = body(NewCheck)
    commit_named(repository, new.head_sha, 422, f"No commit found for SHA: {new.head_sha}")
    run = CheckRun(site().next_id(), new.name, new.head_sha)
    _update_run(repository, run, new)
    repository.check_runs.append(run)
    site().lags.begin(Lag.CHECK, run.id)
    return payloads.check_run(repository, run), 201


@repository_route("PATCH", "/check-runs/<int:run_id>", "checks")
def update_check_run(repository: Repository, run_id: int) -> ResponseReturnValue:
    run = _find_run(repository, run_id)
    _update_run(repository, run, body(CheckUpdate))
    return payloads.check_run(repository, run)


@repository_route("GET", "/check-runs/<int:run_id>", "checks")
def get_check_run(repository: Repository, run_id: int) -> ResponseReturnValue:
    return payloads.check_run(repository, _find_run(repository, run_id))


@repository_route("GET", "/commits/<path:ref>/check-runs", "checks")
def list_check_runs(repository: Repository, ref: str) -> ResponseReturnValue:
    sha = commit_named(repository, ref, 422, f"No commit found for SHA: {ref}")
    query = request.args
    runs = [run for run in repository.check_runs if run.head_sha == sha]
    if query.get("filter") != "all":
        runs = list(repository.checks(sha).values())
    runs = [
        run
        for run in reversed(runs)
        if query.get("check_name", run.name) == run.name
        and query.get("status", run.status) == run.status
        and query.get("app_id", site().app.id, int) == site().app.id
    ]
    described = [payloads.check_run(repository, run) for run in page(runs)]
    return {"total_count": len(runs), "check_runs": described}


@repository_route("GET", "/check-runs/<int:run_id>/annotations", "checks")
def list_annotations(repository: Repository, run_id: int) -> ResponseReturnValue:
    return list(page(_find_run(repository, run_id).annotations))
