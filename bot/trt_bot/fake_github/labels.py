"""The labels that people add to a pull request on the fake GitHub, and remove again."""

from weakref import WeakKeyDictionary

from trt_bot.fake_github import payloads
from trt_bot.fake_github.pull import PullRequest
from trt_bot.fake_github.records import Json

_EVENTS: WeakKeyDictionary[PullRequest, list[Json]] = WeakKeyDictionary()


def label_events(pull: PullRequest) -> list[Json]:
    """Returns each addition and removal of a label, the oldest first."""
    return _EVENTS.setdefault(pull, [])


def labels(pull: PullRequest) -> list[Json]:
    """Returns the labels that it has now."""
    last = {event["label"]["name"]: event for event in label_events(pull)}
    return [event["label"] for event in last.values() if event["event"] == "labeled"]


def set_label(pull: PullRequest, name: str, *, on: bool = True, by: str = "maintainer") -> Json:
    """Adds or removes a label, and returns the fields by which a workflow's event says so."""
    action, label = "labeled" if on else "unlabeled", {"name": name}
    event = {"id": pull.repository.github.next_id(), "event": action, "label": label}
    label_events(pull).append(event | {"actor": payloads.user(by)})
    return {"action": action, "label": label}
