"""Runs the step that the argument names, and shows its error as an annotation."""

import sys
from importlib import import_module
from pathlib import Path


def run_step(name: str) -> int:
    """Runs the module of that name, and returns the step's exit status."""
    from action import workflow
    from trt_ci.errors import TrtbotError

    try:
        return import_module(f"action.{name}").main() or 0
    except TrtbotError as error:
        workflow.annotate("error", str(error))
        return error.exit_status


if __name__ == "__main__":
    # `python -m` would look for the package in the workspace, which is the pull request's.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    sys.exit(run_step(sys.argv[1]))
