"""``trtbot token``: the tokens with which runners claim jobs."""

import time
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from trt_bot.store.database import Database


def _database() -> "Database":
    from trt_bot.settings import StoreSettings
    from trt_bot.store.database import Database

    database = Database(StoreSettings.load().database)
    database.migrate()
    return database


@click.group()
def token() -> None:
    """Create, list and revoke runner tokens."""


@token.command()
@click.argument("name")
@click.option("--label", "labels", multiple=True, help="A runs_on label that it may serve.")
def create(name: str, labels: tuple[str, ...]) -> None:
    """Print a new token. It cannot be shown again.

    Every token may also take the jobs that have no runs_on.
    """
    from trt_bot import tokens

    click.echo(tokens.create(_database(), name, labels))


@token.command("list")
def list_tokens() -> None:
    """Show the name and labels of each token."""
    from tabulate import tabulate

    from trt_bot import tokens

    rows = [
        (row.name, " ".join(row.labels), time.strftime("%Y-%m-%d", time.gmtime(row.created_at)))
        for row in tokens.list_all(_database())
    ]
    click.echo(tabulate(rows, headers=["Name", "Labels", "Created"]))


@token.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Revoke a token. Its runners stop at their next request."""
    from trt_bot import tokens

    tokens.revoke(_database(), name)
