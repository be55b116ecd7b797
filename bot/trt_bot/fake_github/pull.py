"""A pull request on the fake GitHub: what people do to it, and what they see on it."""

from __future__ import annotations

import difflib
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from markdown_it import MarkdownIt

from trt_bot.fake_github import payloads
from trt_bot.fake_github.bare import Files
from trt_bot.fake_github.faults import Lag
from trt_bot.fake_github.records import CheckRun, Comment, Json, Review, ReviewComment, timestamp

if TYPE_CHECKING:
    from trt_bot.fake_github.repository import Repository


@dataclass(eq=False)
class PullRequest:
    repository: Repository = field(repr=False)
    number: int
    source: Repository = field(repr=False)
    branch: str
    base: str
    author: str
    title: str
    draft: bool

    def __post_init__(self) -> None:
        self._github = self.repository.github
        self.id = self._github.next_id()
        self.state = "open"
        self.changed_at = time.time()
        self.pace = 1
        """Each change gets a time this many seconds later, at least. With 0 they all share one."""
        self.versions: list[Json] = []
        """How each of its events described it."""
        self.comments: list[Comment] = []
        self.reviews: list[Review] = []
        self.review_comments: list[ReviewComment] = []
        self.label_events: list[Json] = []
        """Each addition and removal of a label, the oldest first."""
        self._merge_group: Json = {}
        self._follow_branches()

    @property
    def updated_at(self) -> str:
        return timestamp(self.changed_at)

    @property
    def api_url(self) -> str:
        return f"{self.repository.api_url}/pulls/{self.number}"

    @property
    def issue_url(self) -> str:
        return f"{self.repository.api_url}/issues/{self.number}"

    @property
    def html_url(self) -> str:
        return f"{self.repository.html_url}/pull/{self.number}"

    @property
    def checks(self) -> dict[str, CheckRun]:
        """The newest run of each name on the newest commit."""
        return self.repository.checks(self.head_sha)

    @property
    def bot_comments(self) -> list[Comment]:
        return [posted for posted in list(self.comments) if posted.author == self._github.app.login]

    @property
    def labels(self) -> list[Json]:
        last = {event["label"]["name"]: event for event in self.label_events}
        return [event["label"] for event in last.values() if event["event"] == "labeled"]

    def set_label(self, name: str, *, on: bool = True, by: str = "maintainer") -> Json:
        """Adds or removes a label, and returns the fields by which a workflow's event says so."""
        action, label = "labeled" if on else "unlabeled", {"name": name}
        event = {"id": self._github.next_id(), "event": action, "label": label}
        self.label_events.append(event | {"actor": payloads.user(by)})
        return {"action": action, "label": label}

    def read(self, path: str) -> bytes | None:
        return self.repository.bare.read(self.head_sha, path)

    def current_lines(self, comment: ReviewComment) -> range | None:
        """Where a review comment now stands. None once it is outdated."""
        lines = range(comment.start_line or comment.line, comment.line + 1)
        if comment.commit_id == self.head_sha:
            return lines
        then = self.repository.bare.read(comment.commit_id, comment.path)
        return _follow(lines, then or b"", self.read(comment.path) or b"")

    def emit(self, action: str, by: str, **fields: object) -> None:
        if self.pace:
            self.changed_at = max(time.time(), self.changed_at + self.pace)
        described = payloads.pull_request(self)
        self.versions.append(described)
        self._github.lags.begin(Lag.PULL, (self.id, len(self.versions)))
        self.repository.emit(
            "pull_request", by, action=action, number=self.number, pull_request=described, **fields
        )

    def _follow_branches(self) -> None:
        self.head_sha = self.source.branches[self.branch]
        # As on GitHub, this lags behind the base branch until the pull request next changes.
        self.base_sha = self.repository.branches[self.base]
        ref = f"refs/pull/{self.number}/head"
        if self.source is self.repository:
            self.repository.bare.git("update-ref", ref, self.head_sha)
        else:
            origin = str(self.source.bare.path)
            self.repository.bare.git("fetch", "--quiet", origin, f"+{self.head_sha}:{ref}")

    def synchronize(self, by: str) -> None:
        before = self.head_sha
        self._follow_branches()
        self.emit("synchronize", by, before=before, after=self.head_sha)

    def push(self, files: Files, *, by: str | None = None, message: str = "Update") -> str:
        return self.source.commit(files, branch=self.branch, by=by or self.author, message=message)

    def force_push(self, files: Files) -> str:
        """Replaces all commits by one on top of the base branch."""
        with self._github.acting():
            parents = [self.source.branches[self.base]]
            sha = self.source.bare.commit(parents, files, author=self.author, message="Rewrite")
            self.source.set_branch(self.branch, sha, by=self.author)
            return sha

    def close(self) -> None:
        with self._github.acting():
            self.state = "closed"
            self.emit("closed", self.author)

    def reopen(self) -> None:
        with self._github.acting():
            self.state = "open"
            self._follow_branches()
            self.emit("reopened", self.author)

    def mark_ready(self) -> None:
        with self._github.acting():
            self.draft = False
            self.emit("ready_for_review", self.author)

    def retitle(self, title: str) -> None:
        with self._github.acting():
            changes = {"title": {"from": self.title}}
            self.title = title
            self.emit("edited", self.author, changes=changes)

    def retarget(self, base: str) -> None:
        with self._github.acting():
            changes = {"base": {"ref": {"from": self.base}, "sha": {"from": self.base_sha}}}
            self.base = base
            self._follow_branches()
            self.emit("edited", self.author, changes=changes)

    def merge_commit(self, tip: str) -> str:
        bare = self.repository.bare
        tree = bare.git("merge-tree", "--write-tree", tip, self.head_sha).decode().strip()
        return bare.commit_tree(tree, [tip, self.head_sha], f"Merge pull request #{self.number}")

    def enqueue(self) -> str:
        """Adds it to the merge queue, and gives the commit on which checks must report."""
        with self._github.acting():
            # Each entry is built on the one before it, which its event names as the base.
            ahead = [pull._merge_group["head_sha"] for pull in self.repository.merge_queue]
            tip = ahead[-1] if ahead else self.repository.branches[self.base]
            sha = self.merge_commit(tip)
            self.repository.merge_queue.append(self)
            branch = f"gh-readonly-queue/{self.base}/pr-{self.number}-{tip}"
            self.repository.set_branch(branch, sha, by="github-merge-queue[bot]")
            self._merge_group = {
                "head_sha": sha,
                "head_ref": f"refs/heads/{branch}",
                "base_sha": tip,
                "base_ref": f"refs/heads/{self.base}",
                "head_commit": {"id": sha},
            }
            self._emit_group(action="checks_requested")
            return sha

    def dequeue(self) -> None:
        with self._github.acting():
            self.repository.merge_queue.remove(self)
            self._emit_group(action="destroyed", reason="dequeued")

    def _emit_group(self, **fields: str) -> None:
        self.repository.emit("merge_group", "maintainer", merge_group=self._merge_group, **fields)

    def comment(self, body: str, *, by: str = "maintainer") -> Comment:
        with self._github.acting():
            posted = Comment(self._github.next_id(), by, body)
            self.comments.append(posted)
            self._emit_comment("created", posted)
            return posted

    def edit_comment(self, posted: Comment, body: str) -> None:
        with self._github.acting():
            posted.earlier_bodies.append(posted.body)
            posted.body = body
            changes = {"body": {"from": posted.earlier_bodies[-1]}}
            self._emit_comment("edited", posted, changes=changes)

    def delete_comment(self, posted: Comment) -> None:
        with self._github.acting():
            self.comments.remove(posted)
            self._emit_comment("deleted", posted)

    def _emit_comment(self, action: str, posted: Comment, **fields: object) -> None:
        self.repository.emit(
            "issue_comment",
            posted.author,
            action=action,
            issue=payloads.issue(self),
            comment=payloads.comment(self, posted),
            **fields,
        )

    def reply(self, to: ReviewComment, body: str, *, by: str = "author") -> ReviewComment:
        """Answers in a review thread. GitHub wraps each reply in a review of its own."""
        with self._github.acting():
            review = Review(self._github.next_id(), by, "", self.head_sha, "COMMENTED")
            place = (to.commit_id, to.path, to.line, to.start_line, to.side)
            reply = ReviewComment(self._github.next_id(), review.id, by, body, *place, to.id)
            self.reviews.append(review)
            self.review_comments.append(reply)
            return reply

    def apply_suggestion(self, comment: ReviewComment) -> str:
        """Presses "Commit suggestion"."""
        lines = self.current_lines(comment)
        if lines is None or comment.side != "RIGHT":
            raise LookupError("an outdated suggestion, or one on deleted lines, cannot be applied")
        content = _with_suggestion(comment.body, lines, self.read(comment.path) or b"")
        return self.push({comment.path: content}, message="Apply suggestion from code review")


def _follow(lines: range, then: bytes, now: bytes) -> range | None:
    """The new numbers of these lines, or None if any of them has changed."""
    matcher = difflib.SequenceMatcher(None, then.split(b"\n"), now.split(b"\n"), autojunk=False)
    for old, new, size in matcher.get_matching_blocks():
        if old < lines[0] and lines[-1] <= old + size:
            return range(lines.start + new - old, lines.stop + new - old)
    return None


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
