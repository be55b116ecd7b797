"""One bot and one runner, with the embedded set-up, on a fake GitHub."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trt_bot.demo.deployment import Deployment
from trt_bot.fake_github import GitHub


@contextmanager
def deployed() -> Iterator[tuple[GitHub, Deployment, Path]]:
    """With a scratch folder that ends with them."""
    with (
        tempfile.TemporaryDirectory() as name,
        GitHub(Path(name, "github")) as github,
        Deployment(github, Path(name), {}) as deployment,
    ):
        deployment.add_bot()
        deployment.add_runner()
        deployment.wait_until_ready()
        yield github, deployment, Path(name)
