"""Another opset: the one that has a missing operator, or one whose operators TensorRT takes."""

import re
from collections.abc import Iterator

from trt_runner.repair.worker.export_call import NEWEST_FOR_TRACER, OLDEST_FOR_DYNAMO
from trt_runner.repair.worker.source import Edit
from trt_runner.repair.worker.suspects import Suspects

_NAMED = re.compile(
    r"(?:added in|try exporting with|[Pp]lease use|[Pp]lease try) (?:opset )?version (\d+)"
    r"|(?:requires?|use|try) opset(?:_version| version)? (?:>= ?)?(\d+)"
)
_UNSUPPORTED = re.compile("UnsupportedOperatorError|opset version|[Uu]nsupported ONNX opset")
_USUAL = 17
"""It has LayerNormalization and GridSample, and every TensorRT from 8.6 on reads it."""


def edits(suspects: Suspects) -> Iterator[Edit]:
    clues = suspects.clues
    for call in (call for call in suspects.exports if call.to_onnx):
        present = call.constant(call.get("opset_version")) or clues.opset
        for version, rank in _versions(suspects, present if isinstance(present, int) else None):
            # That exporter only converts to an older opset, which cures nothing but a rejection.
            is_converted = call.uses_dynamo and version < OLDEST_FOR_DYNAMO
            if version != present and (suspects.shows("rejected") or not is_converted):
                yield Edit(f"Export with opset {version}", call.having(opset_version=version), rank)


def _versions(suspects: Suspects, present: int | None) -> Iterator[tuple[int, float]]:
    clues = suspects.clues
    if suspects.shows("export"):
        if named := [int(one or other) for one, other in _NAMED.findall(clues.output)]:
            yield named[-1], 0
        elif not clues.by_dynamo and _UNSUPPORTED.search(clues.output):
            yield NEWEST_FOR_TRACER, 2
    if clues.base_opset and present and clues.base_opset != present:
        yield clues.base_opset, 1.5
    if suspects.shows("rejected", "mismatch", "invalid") and present:
        yield (_USUAL if present != _USUAL else NEWEST_FOR_TRACER), 3
