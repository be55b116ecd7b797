"""Constant folding: TensorRT wants many operands constant, and at times folding itself fails."""

import re
from collections.abc import Iterator

from trt_runner.repair.worker.source import Edit
from trt_runner.repair.worker.suspects import Suspects

_FAILS_IN = {
    "do_constant_folding": re.compile("_jit_pass_onnx_constant_fold"),
    "optimize": re.compile("onnxscript/(optimizer|rewriter)/"),
}


def edits(suspects: Suspects) -> Iterator[Edit]:
    for call in (call for call in suspects.exports if call.to_onnx):
        argument = "optimize" if call.uses_dynamo else "do_constant_folding"
        if call.constant(call.get(argument)) is False:
            value, rank = True, 0.5 if suspects.shows("rejected") else None
        elif suspects.shows("export"):
            value, rank = False, 0 if _FAILS_IN[argument].search(suspects.clues.output) else None
        else:
            value, rank = False, 1 if suspects.shows("mismatch") else None
        if rank is not None:
            splices = call.having(**{argument: value})
            yield Edit(f"Export with {argument}={value}", splices, rank, argument=argument)
