"""The root of the ``trtbot`` command. Subcommands load lazily, by entry point."""

import atexit
import gc
import io
import sys
import traceback
from importlib import metadata
from typing import Any

import click

from trt_ci.errors import TrtbotError


def _subcommands() -> metadata.EntryPoints:
    return metadata.distribution("trtbot").entry_points.select(group="trtbot.commands")


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_subcommands().names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        try:
            import fcntl  # noqa: F401 - Windows has none.
        except ImportError:
            click.echo("trtbot needs Linux. On Windows, install and run it in WSL 2.", err=True)
            ctx.exit(TrtbotError.exit_status)
        for entry in _subcommands().select(name=cmd_name):
            command: click.Command = entry.load()
            return command
        return None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TrtbotError as error:
            click.echo(f"trtbot: {error}", err=True)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            # Click would exit with 1, which means a regression.
            ctx.exit(130)
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception:
            # So would Python.
            traceback.print_exc()
            ctx.exit(TrtbotError.exit_status)


@click.group(cls=_Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="trtbot")
def main() -> None:
    """Find out before merge whether ONNX and .pt2 models still work on TensorRT."""
    # Else Python searches all that was imported for garbage, just before it exits.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every locale has the reports' symbols.
