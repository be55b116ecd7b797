"""Raises ``InvalidModelError`` for a file that is no whole model. What TensorRT takes is valid."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, helper
from onnx.external_data_helper import uses_external_data

from trt_ci.wording import listing
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.models.facts import ModelFile
from trt_runner.models.files import LFS_ADVICE, InvalidModelError, is_lfs_pointer, require_content
from trt_runner.models.onnx import walk
from trt_runner.models.onnx.weights import byte_size, place_of, read_model
from trt_runner.models.onnx.working_graph import WorkingGraph, is_standard

_LARGEST_PROTOBUF = 2**31
_CUSTOM = "trtbot.custom"
_ALWAYS_TAKEN = 21
"""By every release of ONNX Runtime that trtbot installs with."""

Loads = Callable[[Path | bytes], bool]
"""Whether ONNX Runtime opens a model."""


def read(file: Path) -> ModelProto:
    """Returns the model, in which each tensor has a valid type, shape and offset."""
    require_content(file)
    if (size := file.stat().st_size) >= _LARGEST_PROTOBUF:
        cause = "exceeds ONNX's 2 GB a file. Save it with external data."
        raise InvalidModelError("file-too-large", cause)
    try:
        model = read_model(file)
    except DecodeError:
        model = ModelProto()
    # The opsets come last in the file, so a cut between two fields loses them.
    if not (model.HasField("graph") and model.opset_import):
        raise InvalidModelError(
            "damaged-file",
            f"({size:,} bytes) is truncated or corrupt, or is no ONNX file. Export or copy it "
            "again, and check that git treats it as binary.",
        )
    for tensor in walk.stored_tensors(model):
        with suppress(KeyError, ValueError):
            if min([*tensor.dims, place_of(tensor)[1]]) >= 0:
                continue
        raise _invalid(f"the tensor {tensor.name} has no valid type, shape or offset")
    return model


def check_data(model: ModelProto, where: ModelFile) -> None:
    """Checks that each tensor has all its data, in the model or in a file beside it."""
    needed: dict[str, int] = {}
    for tensor in walk.stored_tensors(model):
        if uses_external_data(tensor):
            location, offset, length = place_of(tensor)
            needed[location] = max(needed.get(location, 0), offset + length)
        elif not _is_whole(tensor):
            raise _invalid(f"the tensor {tensor.name} does not have the data for its shape")
    for location, end in needed.items():
        _check_data_file(where, location, end)


def _check_data_file(where: ModelFile, location: str, end: int) -> None:
    """Checks an external data file, which must have ``end`` bytes."""
    which = f"keeps its weights in the external data file {location}, which"
    try:
        if Path(location).is_absolute() or ".." in re.split(r"[/\\]", location):
            raise OutsideRepositoryError
        file = locate(where.root, str(where.file.parent.relative_to(where.root) / location))
    except OutsideRepositoryError:
        cause = "lies outside the model's folder or the repository. Put it beside the model."
        raise InvalidModelError("external-data-outside", f"{which} {cause}") from None
    if not file.is_file():
        cause = "is missing. Commit it beside the model."
        raise InvalidModelError("missing-external-data", f"{which} {cause}")
    if is_lfs_pointer(file):
        raise InvalidModelError("LFS-pointer", f"{which} is a Git LFS pointer. {LFS_ADVICE}")
    if (size := file.stat().st_size) < end:
        cause = f"is truncated: it has {size:,} of {end:,} bytes. Export both again."
        raise InvalidModelError("truncated-external-data", f"{which} {cause}")


def _is_whole(tensor: TensorProto) -> bool:
    if tensor.HasField("raw_data"):
        return len(tensor.raw_data) == byte_size(tensor)
    try:
        onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError):
        return False
    return True


def _invalid(cause: str, advice: str = "Export it again.") -> InvalidModelError:
    return InvalidModelError("invalid-graph", f"is an invalid graph: {cause}. {advice}")


def check_versions(model: ModelProto, loads: Loads) -> None:
    """Holds the versions to ONNX's own libraries, since TensorRT builds any without a word."""
    if model.ir_version > onnx.IR_VERSION:
        raise InvalidModelError(
            "IR-too-new",
            f"has IR version {model.ir_version}, which is newer than the backend knows "
            f"({onnx.IR_VERSION}). Export it with an older IR version.",
        )
    wanted = walk.opset(model)
    known = range(min(wanted, onnx.defs.onnx_opset_version()), 0, -1)
    newest = next((version for version in known if _runtime_takes(version, loads)), wanted)
    if wanted > newest:
        raise InvalidModelError(
            "opset-too-new",
            f"uses opset {wanted}, which is newer than the backend knows ({newest} at most). "
            "Export it with an older opset.",
        )


def _runtime_takes(version: int, loads: Loads) -> bool:
    graph = "g(float x) => (float y) {y = Identity(x)}"
    text = f'<ir_version: 8, opset_import: ["": {version}]> {graph}'
    return version <= _ALWAYS_TAKEN or loads(onnx.parser.parse_model(text).SerializeToString())


def check_graph(working: WorkingGraph, file: Path, loads: Loads) -> None:
    if not working.outputs:
        raise _invalid("it has no outputs")
    made = {*working.producers, *working.constants, *working.inputs}
    if lost := [name for name in working.outputs if name not in made]:
        raise _invalid(f"nothing makes its output {listing(lost)}")
    try:
        lenient = _lenient(working.model)
        onnx.checker.check_model(lenient)
        onnx.shape_inference.infer_shapes(lenient, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        # ONNX's checker is stricter than any runtime, so ONNX Runtime has the last word.
        if not loads(file):
            cause = re.sub(r"\[\w+Error\] |Inference error\(s\): |==> Context: ", "", str(error))
            cause = " ".join(working.untagged(cause).split())[:500].rstrip(".")
            raise _invalid(cause, "Fix the export or the tool that edited it.") from None


def _lenient(model: ModelProto) -> ModelProto:
    """Returns a copy without what other suites judge: plugins, and the shapes of outputs."""
    model = walk.copy_of(model)
    model.graph.name = model.graph.name or "unnamed"
    model.opset_import.append(helper.make_opsetid(_CUSTOM, 1))
    for node in walk.all_nodes(model.graph.node):
        if not is_standard(node):
            node.domain = _CUSTOM
    model.graph.ClearField("output")
    return model
