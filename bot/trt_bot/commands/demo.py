"""``trtbot demo``."""

import shutil
import signal
import sys
import tempfile
from pathlib import Path

import click

from trt_ci.errors import TrtbotError, UsageError


@click.command()
@click.option(
    "--repo",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Open the pull request from this repository's HEAD, which is only read.",
)
@click.option("--base", metavar="REV", help="What --repo's pull request is to be merged into.")
@click.option("--keep", is_flag=True, help="Keep the logs and the report pages, and say where.")
def demo(repo: Path | None, base: str | None, keep: bool) -> None:
    """Watch the bot answer a pull request, with no GitHub and no GPU.

    Starts the real bot and runner, and prints all that the bot posts. By default the pull request
    breaks an example model, and the bot's suggestion repairs it: in its source if the active Python
    environment has torch and onnx, and otherwise in its config. Exits with 0 whatever the verdict.

    As with `trtbot check`, a repository's export commands run with no sandbox.
    """
    from trt_bot.demo import local_repository

    if (repo is None) != (base is None):
        raise UsageError("--repo and --base go together, as in: trtbot demo --repo . --base main")
    if not shutil.which("git"):
        raise TrtbotError("The demo needs git. Install it, and try again.")
    change = local_repository.read_change(repo, base) if repo and base is not None else None

    from trt_bot.demo import story

    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    folder = Path(tempfile.mkdtemp(prefix="trtbot-demo-"))
    try:
        if change:
            story.propose(change, folder)
        else:
            story.break_and_repair(folder)
    finally:
        if keep:
            click.echo(f"\nThe logs and the report pages are in {folder}")
        else:
            shutil.rmtree(folder, ignore_errors=True)
    if not keep:
        click.echo("\nThe links above ended with the demo. --keep saves the report pages.")
