"""A local stand-in for GitHub, for the demo. The bot never imports it.

It holds real git repositories, speaks HTTP on loopback, and sends signed webhooks::

    with GitHub(folder) as github:
        github.webhooks.url = bot_url + "/webhook"
        repository = github.create_repository("acme/models", {"README.md": "Models"})
        pull = repository.open_pull({"model.onnx": model_bytes})
        print(pull.bot_comments, pull.checks)

It takes every request on trust. The tests extend it with GitHub's permissions, limits and failures.
"""

from trt_bot.fake_github.repository import (
    CheckRun,
    Comment,
    PullRequest,
    Repository,
    Review,
    ReviewComment,
)
from trt_bot.fake_github.server import GitHub

__all__ = ["CheckRun", "Comment", "GitHub", "PullRequest", "Repository", "Review", "ReviewComment"]
