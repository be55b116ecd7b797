"""The other exporter: ``dynamo=True`` knows more operators, and the tracer takes more Python."""

import re
from collections.abc import Iterator

import libcst as cst

from trt_runner.repair.worker.export_call import NEWEST_FOR_TRACER, OLDEST_FOR_DYNAMO, ExportCall
from trt_runner.repair.worker.kinds.dynamic_axes import as_dynamic_axes
from trt_runner.repair.worker.source import Edit, Splice
from trt_runner.repair.worker.suspects import Suspects

_EXPORTERS_FAULT = re.compile(r"torch\.onnx[\w.]*(Error|Exception)|torch/onnx/")
_DEPENDS_ON_DATA = re.compile("data.?dependent", re.IGNORECASE)


def edits(suspects: Suspects) -> Iterator[Edit]:
    output, fails = suspects.clues.output, suspects.shows("export")
    if fails and not _EXPORTERS_FAULT.search(output):
        return
    is_exporters = suspects.shows("export", "invalid") and not suspects.baked_size
    rank = 1 if is_exporters else 2.75 if suspects.shows("rejected") else 3.5
    for call in (call for call in suspects.exports if call.to_onnx):
        if not call.uses_dynamo:
            yield Edit("Export with dynamo=True", _to_dynamo(call), rank, argument="dynamo")
        elif suspects.clues.base_by_dynamo is False:
            # A branch on data that base's trace does not keep draws a new warning.
            title = "Export with dynamo=False, as base does"
            yield Edit(title, _to_tracer(call), 0, needs_code=True, argument="dynamo")
        # The tracer would keep only the branch that the example takes.
        elif not (fails and _DEPENDS_ON_DATA.search(output)):
            yield Edit("Export with dynamo=False", _to_tracer(call), rank, argument="dynamo")


def _to_dynamo(call: ExportCall) -> list[Splice]:
    values: dict[str, object] = {"dynamo": True}
    if isinstance(opset := call.constant(call.get("opset_version")), int):
        values["opset_version"] = max(opset, OLDEST_FOR_DYNAMO)
    if "external_data" not in call.arguments:
        # Else the weights move to a second file, which a deployment would not know to ship.
        values["external_data"] = False
    return call.having(**values)


def _to_tracer(call: ExportCall) -> list[Splice]:
    source, values = call.source, dict[str, object](dynamo=False)
    if isinstance(opset := call.constant(call.get("opset_version")), int):
        values["opset_version"] = min(opset, NEWEST_FOR_TRACER)
    if not call.get("dynamic_shapes") or call.get("dynamic_axes"):
        return call.having(**values)
    shapes = source.parents[call.arguments["dynamic_shapes"]]
    if not (isinstance(shapes, cst.Arg) and call.clues.axes):
        return []
    axes = source.replace(shapes, f"dynamic_axes={as_dynamic_axes(source, call.clues.axes)}")
    return [*call.having(**values), axes]
