"""``trtbot check``."""

import gc
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from trt_ci.vocabulary import BACKENDS, FORMATS, SUITES
from trt_runner.isolation.signals import exit_on_signals


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path), default=".")
@click.option("--base", metavar="REV", help="Judge against the merge base with this revision.")
@click.option(
    "--merge",
    is_flag=True,
    help="Check a copy that is merged into --base, against that revision, as the bot does.",
)
@click.option(
    "--backend", type=click.Choice(BACKENDS, case_sensitive=False), help="Default: the target's."
)
@click.option("--target", metavar="NAME", help="Default: the first that this machine can run.")
@click.option(
    "--suite",
    "suites",
    type=click.Choice(SUITES, case_sensitive=False),
    multiple=True,
    help="Run only this suite. Repeatable.",
)
@click.option(
    "--model", "models", metavar="NAME", multiple=True, help="Check only this model. Repeatable."
)
@click.option("--format", "form", type=click.Choice(FORMATS, case_sensitive=False), default="text")
@click.option(
    "--no-cache", is_flag=True, help="Run each side's export, and neither reuse nor store results."
)
@click.option("--fix", is_flag=True, help="Apply the verified suggestions, then check again.")
@click.option(
    "--accept",
    is_flag=True,
    help="Accept intended changes of interface, outputs, cost and score, and a config that asks "
    "less than base's.",
)
@click.option(
    "--reproducers",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Save the smallest failing models here.",
)
@click.option(
    "--save",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Save each model as it was checked, with its trtexec line.",
)
@click.option("--hand-over", type=click.Path(file_okay=False, path_type=Path), hidden=True)
def check(
    path: Path,
    base: str | None,
    form: str,
    fix: bool,
    reproducers: Path | None,
    hand_over: Path | None,
    **options: Any,
) -> None:
    """Check a repository's working tree, or one .onnx or .pt2 file.

    Exits with 0 if nothing got worse, 1 for a regression (with no --base: any failure), 2 for bad
    usage or config, and 3 if the check could not be done.
    """
    if options["merge"] and not base:
        raise click.UsageError("--merge needs --base, the revision to merge into.")
    exit_on_signals()
    # Importing makes many objects and no garbage.
    gc.set_threshold(100_000)

    from trt_ci.render.formats import render
    from trt_runner.check.local import LocalCheck
    from trt_runner.check.saving import save_reproducers
    from trt_runner.commands.progress import progress_display
    from trt_runner.commands.verdict_first import VerdictFirst

    with tempfile.TemporaryDirectory(prefix="trtbot-") as scratch, progress_display() as progress:
        first = VerdictFirst(hand_over)
        local = LocalCheck(
            path, base, Path(scratch), progress, judged=first, waits=bool(hand_over), **options
        )
        try:
            report = local.run_and_fix() if fix else local.run()
        except KeyboardInterrupt:
            # With --fix, the tree may no longer be the one that was judged.
            if fix or not first.report:
                raise
            report = first.report.with_search_stopped("It was interrupted.")
    if reproducers:
        report = save_reproducers(report, reproducers)
    if report.outcome == "invalid_config" and not (form == "text" and sys.stdout.isatty()):
        click.echo(f"trtbot: {report.results[0].message}", err=True)
    output = render(report, form, log="".join(local.log)).rstrip("\n") + "\n"
    sys.stdout.buffer.write(output.encode(errors="replace"))
    sys.stdout.flush()
    sys.exit(report.exit_status)
