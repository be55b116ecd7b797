"""The part of GitHub's REST API that an App like trtbot uses."""

from trt_bot.fake_github.rest import apps, commits, pulls
from trt_bot.fake_github.rest.routing import blueprint, no_such_route, rejection

__all__ = ["apps", "blueprint", "commits", "no_such_route", "pulls", "rejection"]
