"""Assignments for pull requests on the fake GitHub."""

import json

from tests.support.processes import DAEMON, eventually
from trt_ci.config.schema import Target
from trt_ci.protocol.messages import Assignment, Selection


def assignment(pull, **changes):
    repository = pull.repository
    token = repository.github.app.mint(
        repository.installation_id, {"contents": "read"}, [repository.id]
    )
    return Assignment(
        attempt="attempt-1",
        heartbeat_seconds=0.1,
        time_limit_seconds=120,
        repository_id=repository.id,
        repository=repository.full_name,
        clone_url=repository.clone_url,
        git_token=token.value,
        head_sha=pull.head_sha,
        base_sha=repository.branches[pull.base],
        pull_number=pull.number,
        from_fork=pull.source is not repository,
        target_name="default",
        target=Target(backend="ort-cpu"),
        selection=Selection(),
    ).but(**changes)


def exporting(script):
    """The files of a repository whose one model comes from this shell command."""
    config = {"models": {"net": {"path": "net.onnx", "export": "sh export.sh"}}}
    return {"trtbot.yml": json.dumps(config), "export.sh": script, "daemon.py": DAEMON}


def await_daemon(cache):
    """Opens the file that ``python daemon.py`` holds, once an export has run that."""
    return eventually(lambda: next(cache.glob("runner/jobs/*/head/held"), None)).open()
