"""``python -m trt_ci`` is the ``trtbot`` command, for callers that know only the interpreter."""

from trt_ci.cli import main

main(prog_name="trtbot")
