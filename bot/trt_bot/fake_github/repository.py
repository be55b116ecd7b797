"""A repository and its pull requests: what people do and see there, and GitHub's JSON for it."""

from __future__ import annotations

import hashlib
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from markdown_it import MarkdownIt

from trt_bot.fake_github.bare import Bare, Files
from trt_bot.fake_github.webhooks import Json, timestamp
from trt_ci.diffs import kept_lines

if TYPE_CHECKING:
    from trt_bot.fake_github.server import GitHub


@dataclass
class Comment:
    id: int
    author: str
    body: str
    earlier_bodies: list[str] = field(default_factory=list)
    reactions: list[str] = field(default_factory=list)


@dataclass
class CheckRun:
    id: int
    name: str
    head_sha: str
    status: str = "queued"
    conclusion: str | None = None
    external_id: str = ""
    details_url: str | None = None
    title: str = ""
    summary: str = ""
    text: str = ""
    annotations: list[Json] = field(default_factory=list)
    actions: list[Json] = field(default_factory=list)

    @property
    def passes(self) -> bool:
        """Whether, as a required check, it would let a merge through."""
        return self.conclusion in ("success", "neutral", "skipped")

    @property
    def buttons(self) -> list[str]:
        """The labels on show. GitHub hides them until the run is complete."""
        return [action["label"] for action in self.actions if self.status == "completed"]


@dataclass
class Review:
    id: int
    author: str
    body: str
    commit_id: str


@dataclass
class ReviewComment:
    id: int
    review_id: int
    author: str
    commit_id: str
    body: str
    path: str
    line: int
    start_line: int | None = None
    in_reply_to: int | None = None


class Repository:
    def __init__(self, github: GitHub, full_name: str, *, private: bool) -> None:
        self.github, self.full_name, self.private = github, full_name, private
        self.id = github.next_id()
        self.default_branch = "main"
        self.branches: dict[str, str] = {}
        self.pulls: list[PullRequest] = []
        self.check_runs: list[CheckRun] = []
        self.lfs_objects: dict[str, Path] = {}
        """By object id."""
        self.bare = Bare(github.folder / f"{self.id}.git")

    @property
    def api_url(self) -> str:
        return f"{self.github.api_url}/repos/{self.full_name}"

    @property
    def clone_url(self) -> str:
        return f"{self.github.web_url}/{self.full_name}.git"

    @property
    def installation_id(self) -> int:
        return self.github.installations[self.full_name.partition("/")[0]]

    def json(self) -> Json:
        fields = ("id", "full_name", "private", "default_branch", "clone_url")
        return {name: getattr(self, name) for name in fields} | {"url": self.api_url}

    def emit(self, event: str, sender: str, **fields: object) -> None:
        """Sends a webhook, once the App is installed here."""
        if self in self.github.installed:
            envelope = {
                "repository": self.json(),
                "installation": {"id": self.installation_id},
                "sender": self.github.user(sender),
            }
            with self.github.acting():
                self.github.webhooks.emit(event, fields | envelope)

    def checks(self, sha: str) -> dict[str, CheckRun]:
        """Returns the newest run of each name, which is what GitHub shows and requires."""
        return {run.name: run for run in list(self.check_runs) if run.head_sha == sha}

    def commit(
        self,
        files: Files,
        *,
        branch: str | None = None,
        by: str = "maintainer",
        message: str = "Update",
    ) -> str:
        """Pushes one commit. A new branch starts from the default one."""
        with self.github.acting():
            branch = branch or self.default_branch
            parent = self.branches.get(branch) or self.branches.get(self.default_branch)
            sha = self.bare.commit([parent] if parent else [], files, author=by, message=message)
            self.set_branch(branch, sha, by=by)
            return sha

    def set_branch(self, branch: str, sha: str, *, by: str = "maintainer") -> None:
        with self.github.acting():
            ref, before = f"refs/heads/{branch}", self.branches.get(branch, "0" * 40)
            self.bare.git("update-ref", ref, sha)
            self.branches[branch] = sha
            self.emit("push", by, ref=ref, before=before, after=sha, deleted=False)
            for pull in (pull for each in self.github.repositories for pull in each.pulls):
                if (pull.source, pull.branch, pull.state) == (self, branch, "open"):
                    replaced = pull.head_sha
                    pull.follow_branches()
                    pull.emit("synchronize", by, before=replaced, after=sha)

    def lfs(self, content: bytes) -> str:
        """Stores an object in Git LFS, and returns the pointer to commit."""
        oid = hashlib.sha256(content).hexdigest()
        self.lfs_objects[oid] = self.github.folder / f"lfs-{oid}"
        self.lfs_objects[oid].write_bytes(content)
        version = "version https://git-lfs.github.com/spec/v1"
        return f"{version}\noid sha256:{oid}\nsize {len(content)}\n"

    def open_pull(self, files: Files | None = None, *, branch: str | None = None) -> PullRequest:
        """Commits ``files`` to a new branch and opens it; with no files, opens ``branch``."""
        with self.github.acting():
            branch = branch or f"change-{len(self.pulls) + 1}"
            if files is not None:
                self.commit(files, branch=branch, by="author")
            return PullRequest(self, self, branch, self.default_branch).open()


@dataclass(eq=False)
class PullRequest:
    repository: Repository = field(repr=False)
    source: Repository = field(repr=False)
    """The repository that holds its branch."""
    branch: str
    base: str
    author: str = "author"
    title: str = "Change the model"
    draft: bool = False

    def __post_init__(self) -> None:
        self._github = self.repository.github
        self.number, self.state = len(self.repository.pulls) + 1, "open"
        self.changed_at = time.time()
        self.pace = 1
        """Each change gets a time this many seconds later, at least. With 0 they all share one."""
        self.comments: list[Comment] = []
        self.reviews: list[Review] = []
        self.review_comments: list[ReviewComment] = []

    @property
    def checks(self) -> dict[str, CheckRun]:
        """The newest run of each name on the newest commit."""
        return self.repository.checks(self.head_sha)

    @property
    def bot_comments(self) -> list[Comment]:
        return [posted for posted in list(self.comments) if posted.author == self._github.app.login]

    def json(self) -> Json:
        return {
            "number": self.number,
            "title": self.title,
            "state": self.state,
            "draft": self.draft,
            "updated_at": timestamp(self.changed_at),
            "head": {"ref": self.branch, "sha": self.head_sha, "repo": self.source.json()},
            "base": {"ref": self.base, "sha": self.base_sha, "repo": self.repository.json()},
        }

    def emit(self, action: str, by: str, **fields: object) -> None:
        if self.pace:
            self.changed_at = max(time.time(), self.changed_at + self.pace)
        fields |= {"action": action, "number": self.number, "pull_request": self.json()}
        self.repository.emit("pull_request", by, **fields)

    def open(self) -> PullRequest:
        self.follow_branches()
        self.repository.pulls.append(self)
        self.emit("opened", self.author)
        return self

    def follow_branches(self) -> None:
        self.head_sha = self.source.branches[self.branch]
        # As on GitHub, this lags behind the base branch until the pull request next changes.
        self.base_sha = self.repository.branches[self.base]
        ref, bare = f"refs/pull/{self.number}/head", self.repository.bare
        if self.source is not self.repository:
            bare.git("fetch", "--quiet", str(self.source.bare.path), self.head_sha)
        bare.git("update-ref", ref, self.head_sha)

    def read(self, path: str) -> bytes | None:
        return self.repository.bare.read(self.head_sha, path)

    def push(self, files: Files, *, by: str | None = None, message: str = "Update") -> str:
        return self.source.commit(files, branch=self.branch, by=by or self.author, message=message)

    def comment(self, body: str, *, by: str = "maintainer") -> Comment:
        self.comments.append(posted := Comment(self._github.next_id(), by, body))
        return posted

    def edit_comment(self, posted: Comment, body: str) -> None:
        posted.earlier_bodies.append(posted.body)
        posted.body = body

    def current_lines(self, comment: ReviewComment) -> range | None:
        """Returns where a review comment now stands, or None once its lines have changed."""
        lines = range(comment.start_line or comment.line, comment.line + 1)
        if comment.commit_id == self.head_sha:
            return lines
        both = self.repository.bare.read(comment.commit_id, comment.path), self.read(comment.path)
        kept = kept_lines(*((text or b"").decode("latin-1") for text in both))
        moved = range(start := kept.get(lines.start, 0), start + len(lines))
        return moved if list(moved) == list(map(kept.get, lines)) else None

    def apply_suggestion(self, comment: ReviewComment) -> str:
        """Presses "Commit suggestion"."""
        if (lines := self.current_lines(comment)) is None:
            raise LookupError("an outdated suggestion cannot be applied")
        content = _with_suggestion(comment.body, lines, self.read(comment.path) or b"")
        return self.push({comment.path: content}, message="Apply suggestion from code review")


def _with_suggestion(body: str, lines: range, content: bytes) -> bytes:
    # A real Markdown parser, so that a fence that is too short ends where it would on GitHub.
    blocks = [t for t in MarkdownIt().parse(body) if t.type == "fence" and t.info == "suggestion"]
    if len(blocks) != 1:
        raise LookupError(f"the comment holds {len(blocks)} suggestions, not one")
    old = [line + b"\n" for line in content.split(b"\n")]
    old[-1] = old[-1].removesuffix(b"\n")
    ending = b"\r\n" if b"\r\n" in content else b"\n"
    replacement = blocks[0].content.encode().replace(b"\n", ending)
    if not old[lines[-1] - 1].endswith(b"\n"):
        replacement = replacement.removesuffix(ending)
    return b"".join([*old[: lines[0] - 1], replacement, *old[lines[-1] :]])
