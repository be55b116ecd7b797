"""The REST API with authorization, validation, paging, injected faults and a log of its calls."""

import posixpath
import re
import socket
import time
import traceback
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import flask
from flask import request
from werkzeug.exceptions import HTTPException

from tests.fake_github.strict import bodies
from tests.fake_github.strict.bodies import body
from tests.fake_github.strict.faults import Fault, Lag, Lagging, Rejected
from trt_bot.fake_github import rest
from trt_bot.fake_github.rest import REPO, only
from trt_bot.fake_github.webhooks import timestamp

API_VERSIONS = ("2022-11-28", "2026-03-10")
MAX_INLINE_BYTES = 1024 * 1024
MAX_FILES = 3000
MAX_PATCH_LINES = 3000

# By a path below the repository: the token needs any one of these. The first match counts.
_PERMISSIONS = {
    r"/contents/|/git/": ["contents"],
    r"/check-runs|/commits/": ["checks"],
    r"/pulls/\d+$": ["pull_requests", "contents"],
    r"/pulls/": ["pull_requests"],
    r"/issues/": ["issues", "pull_requests"],
    r"/collaborators/|$": ["metadata"],
}
_REVIEW_STATES = {
    None: "PENDING",
    "APPROVE": "APPROVED",
    "COMMENT": "COMMENTED",
    "REQUEST_CHANGES": "CHANGES_REQUESTED",
}


@dataclass(frozen=True)
class Call:
    """One request to the REST API. ``path`` lacks the API's root and the query."""

    method: str
    path: str
    body: Any
    status: int
    error: str | None = None
    injected: bool = False


def log(github, status, error, *, injected=False):
    path, sent = _path(github), request.get_json(force=True, silent=True)
    github.calls.append(call := Call(request.method, path, sent, status, error, injected))
    github.on_call(call)


def rejection(error):
    return flask.make_response({"message": str(error), "status": str(error.status)}, error.status)


class Api(rest.Api):
    ROUTES = rest.Api.ROUTES | {
        "convert_manifest": "POST /app-manifests/<code>/conversions",
        "get_repository": f"GET {REPO}",
        "get_permission": f"GET {REPO}/collaborators/<login>/permission",
        "get_check_run": f"GET {REPO}/check-runs/<int:run_id>",
        "list_annotations": f"GET {REPO}/check-runs/<int:run_id>/annotations",
        "list_issue_events": f"GET {REPO}/issues/<int:number>/events",
        "list_pull_commits": f"GET {REPO}/pulls/<int:number>/commits",
        "delete_comment": f"DELETE {REPO}/issues/comments/<int:comment_id>",
        "react": f"POST {REPO}/issues/comments/<int:comment_id>/reactions",
    }

    def answer(self, route, /, **arguments):
        # A client that died in mid-request must not be taken for one that sent a bad body.
        request.get_data()
        fault = self.github.faults.draw(f"{request.method} {_path(self.github)}")
        if fault is None or fault.takes_effect:
            response = self._logged_answer(route, arguments)
        if fault is not None:
            log(self.github, 0, fault.value, injected=True)
            return _failure(fault, self.github.faults)
        return response

    def _logged_answer(self, route, arguments):
        try:
            if request.headers.get("X-GitHub-Api-Version", API_VERSIONS[0]) not in API_VERSIONS:
                raise Rejected(400, "The API version is not supported")
            with self.github.acting():
                self._authorize(_path(self.github))
                response = flask.make_response(super().answer(route, **arguments))
        except HTTPException as error:
            log(self.github, error.code, error.description)
            return rejection(Rejected(error.code, error.description))
        except Rejected as error:
            log(self.github, error.status, str(error), injected=isinstance(error, Lagging))
            return rejection(error)
        except Exception:
            log(self.github, 500, traceback.format_exc())
            return rejection(Rejected(500, "Server Error"))
        log(self.github, response.status_code, None)
        return response

    def _authorize(self, path):
        github = self.github
        if path.startswith("/app-manifests/"):
            return
        scheme, _, credential = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() not in ("bearer", "token"):
            raise Rejected(401, "Requires authentication")
        if path.startswith("/app"):
            github.app.verify_jwt(credential)
            return
        token = github.app.token(credential)
        github.lags.deny(Lag.LOGIN, token.value, 401, "Bad credentials")
        github.lags.deny(Lag.TOKEN, token.value, 403, "Resource not accessible by integration")
        if below := re.match(r"/repos/([^/]+/[^/]+)(.*)", path):
            if not ((repository := github.find(below[1])) and token.reaches(repository)):
                raise Rejected(404)
            names = next(names for rule, names in _PERMISSIONS.items() if re.match(rule, below[2]))
            if not any(token.may(n, "read" if request.method == "GET" else "write") for n in names):
                raise Rejected(403, "Resource not accessible by integration")

    def _commit(self, repository, ref, status, message):
        """Each route has its own way to say that there is no such commit."""
        self.github.lags.deny(Lag.COMMIT, ref, status, message)
        if (sha := repository.bare.resolve(ref)) is None:
            raise Rejected(status, message)
        return sha

    def get_app(self):
        return super().get_app() | {
            "html_url": f"{self.github.web_url}/apps/{self.github.app.slug}"
        }

    def get_user(self, login):
        if login.endswith("[bot]") and login != self.github.app.login:
            raise Rejected(404)
        return super().get_user(login)

    def create_token(self, installation_id):
        github, asked = self.github, body(bodies.TokenRequest)
        if installation_id not in github.installations.values():
            raise Rejected(404)
        held = {r.name: r.id for r in github.installed if r.installation_id == installation_id}
        ids = asked.repository_ids + [held.get(name, 0) for name in asked.repositories]
        if not set(ids) <= set(held.values()):
            message = "A repository does not exist or is not accessible to the installation."
            raise Rejected(422, message)
        token = github.app.mint(installation_id, asked.permissions, ids or None)
        for lag in (Lag.TOKEN, Lag.LOGIN):
            github.lags.begin(lag, token.value)
        return {"token": token.value, "expires_at": timestamp(token.expires)}, 201

    def list_deliveries(self):
        """It pages by cursor only, and ignores ``page``."""
        attempts = super().list_deliveries()
        if cursor := request.args.get("cursor"):
            if not re.fullmatch(r"v1_\d+", cursor):
                raise Rejected(400, "The cursor is invalid")
            attempts = [attempt for attempt in attempts if attempt["id"] < int(cursor[3:])]
        shown = attempts[: _page_size()]
        if len(shown) < len(attempts):
            _link_next(cursor=f"v1_{shown[-1]['id']}")
        return shown

    def convert_manifest(self, code):
        github, app = self.github, self.github.app
        if (manifest := github.manifests.pop(code, None)) is None:
            raise Rejected(404)
        app.slug = re.sub(r"[^a-z0-9]+", "-", manifest["name"].lower())
        app.permissions = {"metadata": "read"} | manifest["default_permissions"]
        app.events, app.owner = manifest["default_events"], manifest["owner"]
        answer = self.get_app() | {"pem": app.private_key, "webhook_secret": app.webhook_secret}
        return {key: value for key, value in answer.items() if key not in github.withheld}, 201

    def get_repository(self, repository):
        return repository.json()

    def get_permission(self, repository, login):
        if login.endswith("[bot]"):
            raise Rejected(404, f"{login} is not a user")
        role = repository.roles.get(login, "none" if repository.private else "read")
        permission = {"maintain": "write", "triage": "read"}.get(role, role)
        return {"permission": permission, "role_name": role}

    def get_contents(self, repository, path):
        ref = request.args.get("ref", repository.default_branch)
        sha = self._commit(repository, ref, 404, f"No commit found for the ref {ref}")
        entries = repository.bare.entries(sha, recursive=True)
        if listed := [entry for entry in entries if posixpath.dirname(entry["path"]) == path]:
            return listed
        if (content := repository.bare.read(sha, path)) is None:
            raise Rejected(404)
        if ".raw" in request.headers.get("Accept", ""):
            return flask.Response(content, content_type="application/vnd.github.raw")
        if len(content) > MAX_INLINE_BYTES:
            return {"encoding": "none", "content": ""}
        return super().get_contents(repository, path)

    def get_tree(self, repository, ref):
        self.github.lags.deny(Lag.COMMIT, ref, 404)
        return super().get_tree(repository, ref)

    def get_ref(self, repository, branch):
        answer = super().get_ref(repository, branch)
        if self.github.lags.hides(Lag.BRANCH, (repository.id, branch, answer["object"]["sha"])):
            answer["object"]["sha"] = repository.previous_tips[branch]
        return answer

    def run_json(self, repository, run):
        return repository.run_json(run)

    def create_check_run(self, repository):
        sha = body(bodies.NewCheck).head_sha
        self._commit(repository, sha, 422, f"No commit found for SHA: {sha}")
        answer, status = super().create_check_run(repository)
        self.github.lags.begin(Lag.CHECK, answer["id"])
        return answer, status

    def update_check_run(self, repository, run_id):
        run, update = self._find_run(repository, run_id), body(bodies.CheckUpdate)
        if run.status == "completed" and update.status and not update.conclusion:
            raise Rejected(422, "A completed check run cannot start again; create a new one")
        return super().update_check_run(repository, run_id)

    def update_run(self, repository, run, update):
        super().update_run(repository, run, update)
        if "conclusion" in update:
            login, shown = self.github.app.login, repository.run_json(run)
            repository.emit("check_run", login, action="completed", check_run=shown)

    def _find_run(self, repository, run_id):
        self.github.lags.deny(Lag.CHECK, run_id, 404)
        return only(run for run in repository.check_runs if run.id == run_id)

    def get_check_run(self, repository, run_id):
        return repository.run_json(self._find_run(repository, run_id))

    def list_check_runs(self, repository, ref):
        sha = self._commit(repository, ref, 422, f"No commit found for SHA: {ref}")
        runs = super().list_check_runs(repository, sha)["check_runs"]
        if request.args.get("filter") != "all":
            newest = {run.id for run in repository.checks(sha).values()}
            runs = [run for run in runs if run["id"] in newest]
        return {"total_count": len(runs), "check_runs": _page(runs)}

    def list_annotations(self, repository, run_id):
        return _page(self._find_run(repository, run_id).annotations)

    def get_pull(self, pull):
        if not self.github.lags.hides(Lag.PULL, (pull, len(pull.versions))):
            return pull.json()
        if len(pull.versions) < 2:
            raise Lagging(404)
        return pull.versions[-2]

    def list_files(self, pull):
        return list(map(_without_big_patch, _page(super().list_files(pull)[:MAX_FILES])))

    def create_review(self, pull):
        new, bare = body(bodies.NewReview), pull.repository.bare
        sha = new.commit_id or pull.head_sha
        if not bare.resolve(sha) or bare.git("rev-list", f"{pull.head_sha}..{sha}"):
            raise Rejected(422, "The commitOID is not part of the pull request")
        changes = map(_without_big_patch, bare.changes(pull.base_sha, sha))
        patches = {change["filename"]: change.get("patch", "") for change in changes}
        for draft in new.comments:
            _check_anchor(draft, patches)
        return super().create_review(pull) | {"state": _REVIEW_STATES[new.event]}

    def list_review_comments(self, pull):
        return _page(super().list_review_comments(pull))

    def list_issue_events(self, pull):
        return _page(pull.label_events)

    def list_pull_commits(self, pull):
        span = f"{pull.base_sha}..{pull.head_sha}"
        listed = pull.repository.bare.git("rev-list", "--reverse", span)
        return [{"sha": sha} for sha in _page(listed.decode().split())]

    def list_comments(self, pull):
        return _page(super().list_comments(pull))

    def create_comment(self, pull):
        body(bodies.Text)
        return super().create_comment(pull)

    def edit_comment(self, repository, comment_id):
        body(bodies.Text)
        return super().edit_comment(repository, comment_id)

    def delete_comment(self, repository, comment_id):
        pull, comment = self.find_comment(repository, comment_id)
        pull.delete_comment(comment)
        return "", 204

    def react(self, repository, comment_id):
        _, comment = self.find_comment(repository, comment_id)
        content = body(bodies.Reaction).content
        if new := content not in comment.reactions:
            comment.reactions.append(content)
        return {"id": self.github.next_id(), "content": content}, 201 if new else 200


def _path(github):
    return request.path.removeprefix(github.api_path)


def _failure(fault, faults):
    if fault in (Fault.TIMEOUT, Fault.TIMEOUT_AFTER):
        time.sleep(faults.stall_seconds)
        request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return flask.Response(status=504)
    if fault is Fault.SECONDARY_LIMIT:
        response = rejection(Rejected(403, "You have exceeded a secondary rate limit."))
        response.headers["Retry-After"] = str(faults.retry_after_seconds)
    elif fault is Fault.PRIMARY_LIMIT:
        response = rejection(Rejected(429, "API rate limit exceeded for installation."))
        response.headers["X-RateLimit-Limit"] = "5000"
        response.headers["X-RateLimit-Remaining"] = "0"
        response.headers["X-RateLimit-Reset"] = str(int(time.time()) + faults.retry_after_seconds)
    else:
        # It comes from a proxy in front of the API, and so is no JSON.
        response = flask.Response("<html><h1>Bad Gateway</h1></html>", 502)
    return response


def _without_big_patch(change):
    is_big = change.get("patch", "").count("\n") >= MAX_PATCH_LINES
    return {key: value for key, value in change.items() if not (is_big and key == "patch")}


def _check_anchor(draft, patches):
    if draft.path not in patches:
        raise Rejected(422, f"Path could not be resolved: {draft.path}")
    sign = r"\+" if draft.side == "RIGHT" else "-"
    found = re.findall(rf"^@@ [^@]*?{sign}(\d+)(?:,(\d+))? ", patches[draft.path], re.MULTILINE)
    hunks = (range(int(start), int(start) + int(count or 1)) for start, count in found)
    if (hunk := next((hunk for hunk in hunks if draft.line in hunk), None)) is None:
        raise Rejected(422, f"Line must be part of the diff: {draft.path}:{draft.line}")
    if (draft.start_line or draft.line) not in hunk:
        raise Rejected(422, "start_line must be part of the same hunk as the line")


def _page_size():
    return max(1, min(request.args.get("per_page", 30, int), 100))


def _link_next(**query):
    url = f"{request.base_url}?{urlencode(request.args.to_dict() | query)}"

    @flask.after_this_request
    def add_header(response):
        response.headers["Link"] = f'<{url}>; rel="next"'
        return response


def _page(items):
    size, number = _page_size(), max(1, request.args.get("page", 1, int))
    if number * size < len(items):
        _link_next(page=number + 1)
    return items[(number - 1) * size : number * size]
