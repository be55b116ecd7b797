"""Marks each test by what it needs, and as ``quick`` if it needs little."""

from pathlib import Path

import pytest

_BY_FIXTURE = {
    "postgres_server": "service",
    "redis_server": "service",
    "rabbitmq_url": "service",
    "browser": "browser",
    "torch_env": "pytorch",
    "actions_runner": "slow",
}
_SLOW_FOLDERS = {Path(__file__).parents[1] / name for name in ("e2e", "released")}
"""Their tests start whole bots and runners."""
_NOT_QUICK = {"service", "browser", "pytorch", "gpu", "slow"}


def mark_by_needs(item):
    if _SLOW_FOLDERS.intersection(item.path.parents):
        item.add_marker("slow")
    for fixture in _BY_FIXTURE.keys() & item.fixturenames:
        item.add_marker(_BY_FIXTURE[fixture])
    if _NOT_QUICK.isdisjoint(marker.name for marker in item.iter_markers()):
        item.add_marker("quick")


def is_quick(item):
    return item.get_closest_marker("quick") is not None


def service(name):
    """Returns a parameter with which a test asks for a service's fixture only as it runs."""
    return pytest.param(name, marks=pytest.mark.service)
