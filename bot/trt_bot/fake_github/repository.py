"""A repository on the fake GitHub, and what people do to it."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from trt_bot.fake_github import payloads
from trt_bot.fake_github.bare import Bare, Files
from trt_bot.fake_github.faults import Lag
from trt_bot.fake_github.pull import PullRequest
from trt_bot.fake_github.records import CheckRun, Json

if TYPE_CHECKING:
    from trt_bot.fake_github.server import GitHub

NO_COMMIT = "0" * 40


class Repository:
    def __init__(
        self, github: GitHub, full_name: str, *, private: bool, parent: Repository | None = None
    ) -> None:
        self.github = github
        self.id = github.next_id()
        self.full_name = full_name
        self.private = private
        self.parent = parent
        self.deleted = False
        self.installed = parent is None
        self.default_branch = "main"
        self.roles = {"maintainer": "admin", "author": "write"}
        """By login: admin, maintain, write, triage or read."""
        self.branches: dict[str, str] = {}
        self.previous_tips: dict[str, str] = {}
        self.merge_queue: list[PullRequest] = []
        self.pulls: list[PullRequest] = []
        self.check_runs: list[CheckRun] = []
        self.lfs_objects: dict[str, Path] = parent.lfs_objects if parent else {}
        """By object id. Forks share them, as on GitHub."""
        self.bare = Bare(github.folder / f"{self.id}.git")

    @property
    def owner(self) -> str:
        return self.full_name.split("/")[0]

    @property
    def name(self) -> str:
        return self.full_name.split("/")[1]

    @property
    def api_url(self) -> str:
        return f"{self.github.api_url}/repos/{self.full_name}"

    @property
    def html_url(self) -> str:
        return f"{self.github.web_url}/{self.full_name}"

    @property
    def clone_url(self) -> str:
        return f"{self.html_url}.git"

    @property
    def installation_id(self) -> int:
        return self.github.installations[self.owner]

    def emit(self, event: str, sender: str, **fields: object) -> None:
        if self.installed:
            envelope: Json = {
                "repository": payloads.repository(self),
                "installation": {"id": self.installation_id},
                "sender": payloads.user(sender),
            }
            with self.github.acting():
                self.github.webhooks.emit(event, fields | envelope)

    def checks(self, sha: str) -> dict[str, CheckRun]:
        """The newest run of each name, which is what GitHub shows and requires."""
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
            before = self.branches.get(branch)
            self.bare.git("update-ref", f"refs/heads/{branch}", sha)
            self.branches[branch] = sha
            self.previous_tips[branch] = before or sha
            self.github.lags.begin(Lag.COMMIT, sha)
            self.github.lags.begin(Lag.BRANCH, (self.id, branch, sha))
            self.emit(
                "push",
                by,
                ref=f"refs/heads/{branch}",
                before=before or NO_COMMIT,
                after=sha,
                created=before is None,
                deleted=False,
                forced=before is not None and self.bare.merge_base(before, sha) != before,
                head_commit={"id": sha},
            )
            suite = payloads.check_suite(self, sha)
            self.emit("check_suite", by, action="requested", check_suite=suite)
            for pull in (self.parent or self).pulls:
                if (pull.source, pull.branch, pull.state) == (self, branch, "open"):
                    pull.synchronize(by)

    def lfs(self, content: bytes) -> str:
        """Stores an object in Git LFS, and gives the pointer to commit."""
        oid = hashlib.sha256(content).hexdigest()
        self.lfs_objects[oid] = self.github.folder / f"lfs-{oid}"
        self.lfs_objects[oid].write_bytes(content)
        version = "version https://git-lfs.github.com/spec/v1"
        return f"{version}\noid sha256:{oid}\nsize {len(content)}\n"

    def fork(self, owner: str) -> Repository:
        """That account's fork, brought up to date."""
        with self.github.acting():
            name = f"{owner}/{self.name}"
            fork = self.github.find(name)
            if fork is None:
                fork = Repository(self.github, name, private=self.private, parent=self)
                self.github.repositories.append(fork)
            for branch, sha in self.branches.items():
                fork.bare.git(
                    "fetch", "--quiet", str(self.bare.path), f"+{sha}:refs/heads/{branch}"
                )
                fork.branches[branch] = sha
            return fork

    def open_pull(
        self,
        files: Files | None = None,
        *,
        by: str | None = None,
        fork: bool = False,
        draft: bool = False,
        branch: str | None = None,
        base: str | None = None,
        title: str = "Change the model",
    ) -> PullRequest:
        """Commits ``files`` to a new branch and opens it; with no files, opens ``branch``."""
        with self.github.acting():
            by = by or ("outsider" if fork else "author")
            source = self.fork(by) if fork else self
            number = len(self.pulls) + 1
            base, branch = base or self.default_branch, branch or f"change-{number}"
            if files is not None:
                sha = source.bare.commit([self.branches[base]], files, author=by, message=title)
                source.set_branch(branch, sha, by=by)
            pull = PullRequest(self, number, source, branch, base, by, title, draft)
            self.pulls.append(pull)
            pull.emit("opened", by)
            return pull

    def press(self, run: CheckRun, button: str, *, by: str = "maintainer") -> None:
        """Presses one of a check's own buttons, by its label or identifier."""
        offered = [a for a in run.actions if button in (a["label"], a["identifier"])]
        if not offered or run.status != "completed":
            raise LookupError(f"{run.name} shows no button {button!r}, only {run.buttons}")
        pressed = {"identifier": offered[0]["identifier"]}
        shown = payloads.check_run(self, run)
        self.emit(
            "check_run", by, action="requested_action", check_run=shown, requested_action=pressed
        )

    def rerun(self, run: CheckRun, *, by: str = "maintainer") -> None:
        self.emit("check_run", by, action="rerequested", check_run=payloads.check_run(self, run))

    def rerun_all(self, sha: str, *, by: str = "maintainer") -> None:
        suite = payloads.check_suite(self, sha)
        self.emit("check_suite", by, action="rerequested", check_suite=suite)

    def uninstall(self) -> None:
        """Takes this repository out of the App's installation."""
        with self.github.acting():
            self.installed = False
            self.github.webhooks.emit(
                "installation_repositories",
                {
                    "action": "removed",
                    "installation": {
                        "id": self.installation_id,
                        "account": payloads.user(self.owner),
                    },
                    "repositories_added": [],
                    "repositories_removed": [{"id": self.id, "full_name": self.full_name}],
                    "sender": payloads.user("maintainer"),
                },
            )

    def delete(self) -> None:
        """For a fork: its pull requests keep their commits, and lose ``head.repo``."""
        self.deleted = True
