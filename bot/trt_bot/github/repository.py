"""The calls that the bot makes about one repository, with typed answers."""

import base64
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote, urlencode

from pydantic import AfterValidator, AliasPath, AwareDatetime, BaseModel, ConfigDict, Field

from trt_bot.github.client import App, Rejected
from trt_bot.store.tables import Repository

if TYPE_CHECKING:
    from trt_bot.scheduling.subjects import Turn


def at(*path: str, default: Any = ...) -> Any:
    """Returns a field that is read from this path in GitHub's JSON."""
    return Field(default, validation_alias=AliasPath(*path))


class Pull(BaseModel):
    # GitHub's JSON is read by its paths, and a stored copy by the fields' own names.
    model_config = ConfigDict(frozen=True, validate_by_name=True)

    updated_at: AwareDatetime
    state: str
    draft: bool = False
    head_sha: str = at("head", "sha")
    head_repository_id: int | None = at("head", "repo", "id", default=None)
    """None once the fork is deleted."""
    base_ref: str = at("base", "ref")
    # PostgreSQL cannot look into JSON that holds a NUL.
    title: Annotated[str, AfterValidator(lambda text: text.replace("\0", ""))] = ""

    def same_state(self, other: "Pull") -> bool:
        fields = {"state", "draft", "head_sha", "base_ref"}
        return self.model_dump(include=fields) == other.model_dump(include=fields)


class Comment(BaseModel):
    id: int
    author_id: int | None = at("user", "id", default=None)
    body: str = ""


class ReviewComment(Comment):
    line: int | None = None
    """None once the lines that it was on have changed."""
    in_reply_to_id: int | None = None


class CheckRun(BaseModel):
    id: int
    external_id: str | None = None
    status: str
    conclusion: str | None = None


class RepositoryApi:
    """``Rejected`` from here is final. A rejection that may pass comes as ``Lagging`` first."""

    def __init__(self, app: App, repository: Repository, turn: "Turn") -> None:
        self._app = app
        self._installation = repository.installation_id
        self._root = f"/repos/{repository.full_name}"
        self._turn = turn

    def pull(self, number: int) -> Pull:
        return Pull.model_validate(self._send("GET", f"/pulls/{number}"))

    def branch_tip(self, branch: str) -> str:
        return str(self._send("GET", f"/git/ref/heads/{quote(branch)}")["object"]["sha"])

    def first_file(self, paths: Sequence[str], sha: str) -> tuple[str, bytes] | None:
        """Returns the path and content of the first of these files that the commit has.

        Listings decide that, since a 404 may as well mean that the commit is not shown yet.
        """

        @functools.cache
        def listing(folder: str) -> dict[str, Any]:
            tree = sha
            if folder:
                if (found := entry(folder)).get("type") != "tree":
                    return {}
                tree = found["sha"]
            return {item["path"]: item for item in self._send("GET", f"/git/trees/{tree}")["tree"]}

        def entry(path: str) -> dict[str, Any]:
            folder, _, name = path.rpartition("/")
            return dict(listing(folder).get(name, {}))

        for path in paths:
            if entry(path).get("type") == "blob":
                found = self._send("GET", f"/contents/{quote(path)}?ref={sha}")
                if found.get("encoding") == "base64":
                    return path, base64.b64decode(found["content"])
        return None

    def paths(self, sha: str) -> list[str] | None:
        """Returns the files of a commit, or None if there are more than GitHub lists."""
        tree = self._send("GET", f"/git/trees/{sha}?recursive=1")
        if tree["truncated"]:
            return None
        return [entry["path"] for entry in tree["tree"] if entry["type"] == "blob"]

    def can_write(self, login: str) -> bool:
        path = f"/collaborators/{quote(login, safe='')}/permission"
        found = self._send_unless("GET", path, lambda answer: "is not a user" in str(answer))
        return bool(found) and found["permission"] in ("admin", "write")

    def patches(self, number: int) -> dict[str, str]:
        """Returns the diff of each changed text file, of the first 3,000 that GitHub lists."""
        files = self._list(f"/pulls/{number}/files")
        return {file["filename"]: file["patch"] for file in files if file.get("patch")}

    def create_check(self, fields: dict[str, Any]) -> CheckRun:
        with self._asking(f"new check run on {fields['head_sha']}"):
            return CheckRun.model_validate(self._request("POST", "/check-runs", fields))

    def update_check(self, check_id: int, fields: dict[str, Any]) -> None:
        self._send("PATCH", f"/check-runs/{check_id}", fields)

    def checks(self, sha: str, name: str) -> list[CheckRun]:
        """Returns a commit's check runs of this name. The first is the newest, which counts."""
        query = urlencode({"check_name": name, "filter": "all"})
        found = self._list(f"/commits/{sha}/check-runs?{query}", "check_runs")
        return sorted(map(CheckRun.model_validate, found), key=lambda check: -check.id)

    def find_check(self, sha: str, name: str, external_id: str) -> CheckRun | None:
        checks = self.checks(sha, name)
        return next((check for check in checks if check.external_id == external_id), None)

    def own_comments(self, number: int, marker: str) -> list[Comment]:
        """Returns the App's comments that start with the marker, which anyone could paste."""
        comments = map(Comment.model_validate, self._list(f"/issues/{number}/comments"))
        return [c for c in comments if c.body.startswith(marker) and self.is_own(c)]

    def is_own(self, comment: Comment) -> bool:
        with self._asking("own user"):
            return comment.author_id == self._app.user_id(self._installation)

    def create_comment(self, number: int, body: str) -> None:
        self._send("POST", f"/issues/{number}/comments", {"body": body})

    def edit_comment(self, comment_id: int, body: str) -> None:
        self._send("PATCH", f"/issues/comments/{comment_id}", {"body": body})

    def delete_comment(self, comment_id: int) -> None:
        self._delete(f"/issues/comments/{comment_id}")

    def react(self, comment_id: int, content: str) -> None:
        self._send("POST", f"/issues/comments/{comment_id}/reactions", {"content": content})

    def review_comments(self, number: int) -> list[ReviewComment]:
        return list(map(ReviewComment.model_validate, self._list(f"/pulls/{number}/comments")))

    def delete_review_comment(self, comment_id: int) -> None:
        self._delete(f"/pulls/comments/{comment_id}")

    def create_review(
        self, number: int, sha: str, body: str, comments: list[dict[str, Any]]
    ) -> None:
        review = {"commit_id": sha, "event": "COMMENT", "body": body, "comments": comments}
        self._send("POST", f"/pulls/{number}/reviews", review)

    @contextmanager
    def _asking(self, what: str) -> Iterator[None]:
        self._turn.keep()
        try:
            yield
        except Rejected as rejection:
            if rejection.may_pass:
                self._turn.doubt(f"{what}: {rejection.status}", str(rejection))
            raise
        self._turn.settle(f"{what}: ")

    def _request(self, verb: str, path: str, body: Any = None) -> Any:
        return self._app.request(self._installation, verb, self._root + path, body)

    def _send(self, verb: str, path: str, body: Any = None) -> Any:
        with self._asking(f"{verb} {path}"):
            return self._request(verb, path, body)

    def _send_unless(self, verb: str, path: str, expected: Callable[[Rejected], bool]) -> Any:
        """Sends a request, and returns None if it is rejected in the expected way."""
        with self._asking(f"{verb} {path}"):
            try:
                return self._request(verb, path)
            except Rejected as rejection:
                if not expected(rejection):
                    raise
                return None

    def _delete(self, path: str) -> None:
        self._send_unless("DELETE", path, lambda answer: answer.status == 404)

    def _list(self, path: str, key: str | None = None) -> list[Any]:
        items = []
        with self._asking(f"GET {path}"):
            for page in self._app.pages(self._installation, self._root + path):
                items += page[key] if key else page
                self._turn.keep()
        return items
