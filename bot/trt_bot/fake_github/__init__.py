"""A local fake GitHub, for the demo and the tests. The bot never imports it.

It keeps state, holds real git repositories, speaks HTTP on loopback and sends signed webhooks.
It rejects what GitHub rejects, and also keys that GitHub would silently ignore::

    with GitHub(folder) as github:
        github.webhooks.url = bot_url + "/webhook"
        repository = github.create_repository("acme/models", {"README.md": "Models"})
        pull = repository.open_pull({"model.onnx": model_bytes})
        pull.comment("/run-trt")
        print(pull.bot_comments, pull.checks)
"""

from trt_bot.fake_github.faults import Fault, Lag
from trt_bot.fake_github.pull import PullRequest
from trt_bot.fake_github.records import CheckRun, Comment, Review, ReviewComment
from trt_bot.fake_github.repository import Repository
from trt_bot.fake_github.server import GitHub

__all__ = [
    "CheckRun",
    "Comment",
    "Fault",
    "GitHub",
    "Lag",
    "PullRequest",
    "Repository",
    "Review",
    "ReviewComment",
]
