"""``trtbot init``."""

import sys
from pathlib import Path

import click

from trt_ci.errors import TrtbotError
from trt_ci.wording import count
from trt_runner.isolation.signals import exit_on_signals


@click.command()
@click.argument("path", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".")
@click.option(
    "--export",
    "exports",
    metavar="COMMAND",
    multiple=True,
    help="Run this export, from the repository's root, in place of those found. Repeatable.",
)
def init(path: Path, exports: tuple[str, ...]) -> None:
    """Run the repository's export in a copy, and write a config. One that exists is kept.

    Exits with 3 if the export fails. The config is then a draft that does not pass.
    """
    import shlex

    from trt_ci.render.escape import visible
    from trt_runner.commands.init.dialog import Dialog
    from trt_runner.commands.init.drafting import write_config

    if not all(command.strip() for command in exports):
        raise click.UsageError("--export needs a command.")
    exit_on_signals()
    file, draft = write_config(path, list(exports), dialog := Dialog())
    for remark in draft.all_remarks():
        dialog.say(visible(remark))
    check = "trtbot check" + ("" if path == Path() else f" {shlex.quote(str(path))}")
    if any(export.failure for export in draft.exports.values()):
        click.echo(
            f"Wrote {visible(str(file))} as a draft that does not pass. Fix the export, or its "
            f"`export` and `path` there. Then run:\n  {visible(check)}"
        )
        sys.exit(TrtbotError.exit_status)
    models = count(len(draft.entries), "model")
    click.echo(f"Wrote {visible(str(file))} for {models}. Next, run:\n  {visible(check)}")
