"""``trtbot setup``: register the GitHub App."""

import os
import re
from contextlib import suppress
from urllib.parse import urlsplit

import click

from trt_ci.errors import UsageError
from trt_ci.variables import web_address


def _address(_context: click.Context, _option: click.Parameter, url: str) -> str:
    try:
        parts = urlsplit(web_address(url))
        if not parts.hostname or re.search(r"[\s?#]", url) or parts.port == 0:
            raise ValueError("must be like https://HOST or https://HOST/PATH")
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return web_address(url)


def _public_address(context: click.Context, option: click.Parameter, url: str) -> str:
    """Returns the bot's address, even if it was given as that of its webhook."""
    parts = urlsplit(_address(context, option, url))
    return parts._replace(path=parts.path.removesuffix("/webhook")).geturl()


@click.command()
@click.option(
    "--public-url",
    required=True,
    envvar="TRTBOT_PUBLIC_URL",
    callback=_public_address,
    help="Where GitHub and people will reach the bot.",
)
@click.option("--org", help="The organization that owns the App. Default: your own account.")
@click.option("--name", default="trtbot", help="The App's name. GitHub lets you change it.")
@click.option(
    "--github-url",
    default="https://github.com",
    callback=_address,
    help="The address of GitHub Enterprise Server.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    help="The loopback port that your browser opens. Default: a free one.",
)
def setup(public_url: str, org: str | None, name: str, github_url: str, port: int) -> None:
    """Register the GitHub App, and save its secrets for `trtbot serve`."""
    from trt_bot.registration import Plan, Registration
    from trt_bot.settings import SAVED_APP, HostSettings

    host = HostSettings.load()
    destination = host.data_dir / SAVED_APP
    if destination.exists():
        raise UsageError(f"{destination} holds an App already. Move it away to register another.")
    # GitHub hands the secrets over only once, so find out now if they could not be saved.
    with suppress(OSError):
        destination.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    if not (destination.parent.is_dir() and os.access(destination.parent, os.W_OK)):
        raise UsageError(f"Cannot write to {destination.parent}. Set TRTBOT_DATA_DIR.")
    plan = Plan(public_url, github_url, org, name, destination, host.bind)
    with Registration(plan, port) as registration:
        click.echo(f"Open this in a browser that is signed in to GitHub:\n{registration.start_url}")
        install_url = registration.wait()
    click.echo(f"Saved the App's secrets in {destination}.")
    click.echo(f"Install it at {install_url}, then run `trtbot serve`.")
