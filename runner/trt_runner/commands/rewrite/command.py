"""``trtbot rewrite``."""

import gc
import sys
from pathlib import Path

import click

from trt_ci.wording import count, listing
from trt_runner.isolation.signals import exit_on_signals


@click.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "-o",
    "--output",
    "out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="OUT",
    required=True,
    help="The file to write. It may be MODEL.",
)
@click.option("--tensorrt", metavar="VERSION", help="Also pass the rules for this release, as 8.6.")
def rewrite(model: Path, out: Path, tensorrt: str | None) -> None:
    """Apply the graph rewrites that an ONNX model needs in order to build.

    Writes OUT and exits with 0 only if OUT builds and answers as MODEL does. Otherwise it says what
    is left, writes nothing, and exits with 1. Bad usage exits with 2, and 3 means that the work
    could not be done.
    """
    exit_on_signals()
    # Importing makes many objects and no garbage.
    gc.set_threshold(100_000)

    from trt_ci.render.escape import visible
    from trt_runner.commands.progress import progress_display
    from trt_runner.commands.rewrite.run import rewrite_file

    with progress_display() as progress:
        outcome = rewrite_file(model, out, tensorrt, progress)
    lines = []
    for rule in outcome.applied:
        nodes = listing([f"{node.name} ({node.operator})" for node in rule.nodes], 6)
        lines.append(f"{rule.id}: {rule.title}{f', at {nodes}' if nodes else ''}. {rule.caveat}")
    if not outcome.file:
        lines += [f"Left: {message}" for message in outcome.left]
        lines.append(f"Nothing was written to {out}.")
    elif outcome.applied:
        lines += [f"Wrote {out}, with {count(len(outcome.applied), 'rewrite')}.", *outcome.basis]
    else:
        lines += [f"{model} needs no rewrite, so {out} is the same model.", *outcome.basis]
    click.echo("\n".join(visible(line.strip()) for line in lines))
    sys.exit(0 if outcome.file else 1)
