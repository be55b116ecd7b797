"""What the Action reads from, and writes to, a pull request on GitHub."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import requests
from github import Auth, Github, GithubException
from github.IssueComment import IssueComment

from action.workflow import Pull

API_ERRORS = (GithubException, requests.RequestException)
_MARKER = re.compile(r"<!-- trtbot action (\w+) -->(?:<!-- (\S+) -->)?\r?\n")
_MOST_COMMITS = 20


def connect() -> Github:
    """Returns a client without retries, since a repeated POST would leave two comments."""
    return Github(
        auth=Auth.Token(os.environ["TOKEN"]),
        base_url=os.environ["GITHUB_API_URL"],
        per_page=100,
        retry=None,
        lazy=True,
        seconds_between_requests=None,
    )


def is_denied(error: Exception) -> bool:
    """Whether the request failed because the token lacks a permission."""
    return isinstance(error, GithubException) and "not accessible" in str(error.data)


@dataclass(frozen=True)
class Labeling:
    """The last time that a label was added to a pull request, or removed from it."""

    id: int
    added: bool
    login: str


class LivePull:
    """A pull request as it is now, which a late run's or a re-run's event does not say."""

    def __init__(self, github: Github, number: int) -> None:
        self.number = number
        self.notices_denied = False
        """Whether the token has turned out to lack ``checks: read``."""
        self._repository = github.get_repo(os.environ["GITHUB_REPOSITORY"])
        self._pull = self._repository.get_pull(number)

    @cached_property
    def state(self) -> Pull:
        return Pull.model_validate(self._pull.raw_data)

    @cached_property
    def _comments(self) -> dict[str, tuple[IssueComment, str]]:
        """Each job's comment with its hidden text. A person's imitation of one is passed over."""
        found: dict[str, tuple[IssueComment, str]] = {}
        for comment in self._pull.get_issue_comments():
            if (marker := _MARKER.match(comment.body)) and comment.user.type == "Bot":
                found.setdefault(marker[1], (comment, marker[2] or ""))
        return found

    def hidden_texts(self) -> dict[str, str]:
        """Returns the hidden text of each job's comment."""
        return {job: hidden for job, (_, hidden) in self._comments.items()}

    def write_comment(self, job: str, body: str, hidden: str | None, *, create: bool) -> None:
        """Edits the job's comment. With ``hidden`` None, its hidden text stays as it is."""
        comment, before = self._comments.get(job, (None, ""))
        hidden = before if hidden is None else hidden
        body = f"<!-- trtbot action {job} -->{hidden and f'<!-- {hidden} -->'}\n{body}"
        if comment:
            comment.edit(body)
        elif create:
            self._pull.create_issue_comment(body)

    def last_labeling(self, label: str) -> Labeling | None:
        """Returns None if the pull request has never had the label."""
        events = [
            event
            for event in self._pull.get_issue_events()
            if event.event in ("labeled", "unlabeled")
            and event.label
            and event.label.name.lower() == label.lower()
        ]
        if not events:
            return None
        last = max(events, key=lambda event: event.id)
        return Labeling(last.id, last.event == "labeled", last.actor.login if last.actor else "")

    def may_write(self, login: str) -> bool:
        """Whether this is a person with write permission. Labeling needs only the triage role."""
        if not login or login.endswith("[bot]"):
            return False
        return self._repository.get_collaborator_permission(login) in ("admin", "write")

    def latest_commits(self) -> list[str]:
        """Returns its last few commits, the newest first."""
        return [commit.sha for commit in self._pull.get_commits()][::-1][:_MOST_COMMITS]

    def notices(self, commit: str) -> Iterator[tuple[str, str]]:
        """Yields the title and message of each notice that a job left there, the newest first."""
        try:
            runs = list(self._repository.get_commit(commit).get_check_runs(filter="all"))
        except GithubException as error:
            if not is_denied(error):
                raise
            self.notices_denied, runs = True, []
        for run in sorted(runs, key=lambda run: -run.id):
            if run.output.annotations_count:
                for note in run.get_annotations():
                    if note.annotation_level == "notice":
                        yield note.title or "", note.message
