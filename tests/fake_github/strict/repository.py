"""What people do beyond opening and pushing: forks, labels, buttons, replies and merge queues."""

from dataclasses import replace

from tests.fake_github.strict.faults import Lag
from trt_bot.fake_github import Review, repository


class Repository(repository.Repository):
    def __init__(self, github, full_name, *, private):
        super().__init__(github, full_name, private=private)
        self.roles = {"maintainer": "admin", "author": "write"}
        """By login: admin, maintain, write, triage or read."""
        self.previous_tips = {}
        self.merge_queue = []

    @property
    def name(self):
        return self.full_name.partition("/")[2]

    def emit(self, event, sender, **fields):
        super().emit(event, sender, **fields)
        if event == "push":
            suite = self._suite_json(fields["after"])
            self.emit("check_suite", sender, action="requested", check_suite=suite)

    def set_branch(self, branch, sha, *, by="maintainer"):
        with self.github.acting():
            self.previous_tips[branch] = self.branches.get(branch, sha)
            self.github.lags.begin(Lag.COMMIT, sha)
            self.github.lags.begin(Lag.BRANCH, (self.id, branch, sha))
            super().set_branch(branch, sha, by=by)

    def fork(self, owner):
        """That account's fork, brought up to date."""
        with self.github.acting():
            name = f"{owner}/{self.name}"
            if (fork := self.github.find(name)) is None:
                fork = Repository(self.github, name, private=self.private)
                fork.lfs_objects = self.lfs_objects
                self.github.repositories.append(fork)
            for branch, sha in self.branches.items():
                refspec = f"+{sha}:refs/heads/{branch}"
                fork.bare.git("fetch", "--quiet", str(self.bare.path), refspec)
                fork.branches[branch] = sha
            return fork

    def open_pull(
        self,
        files=None,
        *,
        by=None,
        fork=False,
        draft=False,
        branch=None,
        base=None,
        title="Change the model",
    ):
        with self.github.acting():
            by = by or ("outsider" if fork else "author")
            source = self.fork(by) if fork else self
            base, branch = base or self.default_branch, branch or f"change-{len(self.pulls) + 1}"
            if files is not None:
                sha = source.bare.commit([self.branches[base]], files, author=by, message=title)
                source.set_branch(branch, sha, by=by)
            return PullRequest(self, source, branch, base, by, title, draft).open()

    def run_json(self, run):
        fields = ("id", "name", "head_sha", "status", "conclusion", "external_id", "details_url")
        suite = self._suite_json(run.head_sha)
        return {name: getattr(run, name) for name in fields} | {
            "url": f"{self.api_url}/check-runs/{run.id}",
            "output": {"annotations_count": len(run.annotations)},
            "check_suite": suite,
            "pull_requests": suite["pull_requests"],
        }

    def _suite_json(self, sha):
        own = (p for p in self.pulls if (p.head_sha, p.source, p.state) == (sha, self, "open"))
        return {
            "head_sha": sha,
            "head_branch": next((name for name, tip in self.branches.items() if tip == sha), None),
            "pull_requests": [{"number": pull.number} for pull in own],
        }

    def press(self, run, button, *, by="maintainer"):
        """Presses one of a check's own buttons, by its label or identifier."""
        offered = [a for a in run.actions if button in (a["label"], a["identifier"])]
        if not offered or run.status != "completed":
            raise LookupError(f"{run.name} shows no button {button!r}, only {run.buttons}")
        pressed, shown = {"identifier": offered[0]["identifier"]}, self.run_json(run)
        self.emit(
            "check_run", by, action="requested_action", check_run=shown, requested_action=pressed
        )

    def rerun(self, run, *, by="maintainer"):
        self.emit("check_run", by, action="rerequested", check_run=self.run_json(run))

    def rerun_all(self, sha, *, by="maintainer"):
        self.emit("check_suite", by, action="rerequested", check_suite=self._suite_json(sha))

    def uninstall(self):
        """Takes this repository out of the App's installation."""
        with self.github.acting():
            self.github.installed.remove(self)
            payload = {
                "action": "removed",
                "installation": {"id": self.installation_id},
                "repositories_removed": [{"id": self.id, "full_name": self.full_name}],
                "sender": self.github.user("maintainer"),
            }
            self.github.webhooks.emit("installation_repositories", payload)

    def delete(self):
        """For a fork: its pull requests keep their commits, and lose ``head.repo``."""
        self.github.repositories.remove(self)


class PullRequest(repository.PullRequest):
    def __post_init__(self):
        super().__post_init__()
        self.versions = []
        """How each of its events described it."""
        self.label_events = []
        """Each addition and removal of a label, the oldest first."""
        self.merge_group = {}

    @property
    def html_url(self):
        return f"{self._github.web_url}/{self.repository.full_name}/pull/{self.number}"

    def json(self):
        last = {event["label"]["name"]: event for event in self.label_events}
        described = super().json() | {
            "merged": False,
            "labels": [event["label"] for event in last.values() if event["event"] == "labeled"],
            "url": f"{self.repository.api_url}/pulls/{self.number}",
            "issue_url": f"{self.repository.api_url}/issues/{self.number}",
        }
        if self.source not in self._github.repositories:
            described["head"]["repo"] = None
        return described

    def emit(self, action, by, **fields):
        with self._github.acting():
            super().emit(action, by, **fields)
            self.versions.append(self.json())
            self._github.lags.begin(Lag.PULL, (self, len(self.versions)))

    def set_label(self, name, *, on=True, by="maintainer"):
        """Adds or removes a label, and returns the fields by which a workflow's event says so."""
        action, label = "labeled" if on else "unlabeled", {"name": name}
        event = {"id": self._github.next_id(), "event": action, "label": label}
        self.label_events.append(event | {"actor": self._github.user(by)})
        return {"action": action, "label": label}

    def force_push(self, files):
        """Replaces all commits by one on top of the base branch."""
        with self._github.acting():
            parents = [self.source.branches[self.base]]
            sha = self.source.bare.commit(parents, files, author=self.author, message="Rewrite")
            self.source.set_branch(self.branch, sha, by=self.author)
            return sha

    def close(self):
        with self._github.acting():
            self.state = "closed"
            self.emit("closed", self.author)

    def reopen(self):
        with self._github.acting():
            self.state = "open"
            self.follow_branches()
            self.emit("reopened", self.author)

    def mark_ready(self):
        with self._github.acting():
            self.draft = False
            self.emit("ready_for_review", self.author)

    def retitle(self, title):
        with self._github.acting():
            changes = {"title": {"from": self.title}}
            self.title = title
            self.emit("edited", self.author, changes=changes)

    def retarget(self, base):
        with self._github.acting():
            changes = {"base": {"ref": {"from": self.base}, "sha": {"from": self.base_sha}}}
            self.base = base
            self.follow_branches()
            self.emit("edited", self.author, changes=changes)

    def merge_commit(self, tip):
        bare = self.repository.bare
        tree = bare.git("merge-tree", "--write-tree", tip, self.head_sha).decode().strip()
        return bare.commit_tree(tree, [tip, self.head_sha], f"Merge pull request #{self.number}")

    def enqueue(self):
        """Adds it to the merge queue, and gives the commit on which checks must report."""
        with self._github.acting():
            # Each entry is built on the one before it, which its event names as the base.
            ahead = [pull.merge_group["head_sha"] for pull in self.repository.merge_queue]
            tip = ahead[-1] if ahead else self.repository.branches[self.base]
            sha = self.merge_commit(tip)
            self.repository.merge_queue.append(self)
            branch = f"gh-readonly-queue/{self.base}/pr-{self.number}-{tip}"
            self.repository.set_branch(branch, sha, by="github-merge-queue[bot]")
            self.merge_group = {
                "head_sha": sha,
                "head_ref": f"refs/heads/{branch}",
                "base_sha": tip,
                "base_ref": f"refs/heads/{self.base}",
                "head_commit": {"id": sha},
            }
            self._emit_group(action="checks_requested")
            return sha

    def dequeue(self):
        with self._github.acting():
            self.repository.merge_queue.remove(self)
            self._emit_group(action="destroyed", reason="dequeued")

    def _emit_group(self, **fields):
        self.repository.emit("merge_group", "maintainer", merge_group=self.merge_group, **fields)

    def comment(self, body, *, by="maintainer"):
        with self._github.acting():
            posted = super().comment(body, by=by)
            self._emit_comment("created", posted)
            return posted

    def edit_comment(self, posted, body):
        with self._github.acting():
            super().edit_comment(posted, body)
            changes = {"body": {"from": posted.earlier_bodies[-1]}}
            self._emit_comment("edited", posted, changes=changes)

    def delete_comment(self, posted):
        with self._github.acting():
            self.comments.remove(posted)
            self._emit_comment("deleted", posted)

    def _emit_comment(self, action, posted, **fields):
        """Its event shows the pull request with no commit."""
        self.repository.emit(
            "issue_comment",
            posted.author,
            action=action,
            issue={"number": self.number, "pull_request": {"url": self.json()["url"]}},
            comment={"id": posted.id, "body": posted.body},
            **fields,
        )

    def reply(self, to, body, *, by="author"):
        """Answers in a review thread. GitHub wraps each reply in a review of its own."""
        with self._github.acting():
            review = Review(self._github.next_id(), by, "", self.head_sha)
            own = {"id": self._github.next_id(), "review_id": review.id, "in_reply_to": to.id}
            self.reviews.append(review)
            self.review_comments.append(reply := replace(to, author=by, body=body, **own))
            return reply
