"""``trtbot conformance``."""

import sys
from pathlib import Path

import click

from trt_ci.vocabulary import BACKENDS, BackendName

_FORMATS = ("text", "markdown", "json", "junit")


_FOR_ONNX = [name for name in BACKENDS if name != "torch-tensorrt"]


@click.command()
@click.option("--backend", type=click.Choice(_FOR_ONNX, case_sensitive=False), default="auto")
@click.option("--format", "form", type=click.Choice(_FORMATS, case_sensitive=False), default="text")
@click.option(
    "--csv",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write, or add a column to, the files of ONNX's Backend Scoreboard.",
)
@click.option("--match", metavar="GLOB", default="*", help="Run only the tests with such a name.")
def conformance(backend: BackendName, form: str, csv: Path | None, match: str) -> None:
    """Run ONNX's own backend tests.

    Exits with 0 once all have been tried, however many fail, and 3 if the backend cannot start.
    """
    from trt_ci.render.formats import render
    from trt_runner.commands.conformance.run import run_conformance
    from trt_runner.commands.conformance.tables import render_tables
    from trt_runner.commands.progress import progress_display

    with progress_display() as progress:
        board = run_conformance(backend, match, csv, progress)
    tables = form in ("text", "markdown")
    output = render_tables(board, markdown=form == "markdown") if tables else render(board, form)
    sys.stdout.buffer.write(output.encode(errors="replace"))
    sys.stdout.flush()
