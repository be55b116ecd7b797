"""The part of GitHub's REST API that an App like trtbot uses."""

from trt_bot.fake_github.rest import actions, apps, checks, comments, contents, pulls
from trt_bot.fake_github.rest.routing import blueprint, no_such_route, rejection

__all__ = [
    "actions",
    "apps",
    "blueprint",
    "checks",
    "comments",
    "contents",
    "no_such_route",
    "pulls",
    "rejection",
]
