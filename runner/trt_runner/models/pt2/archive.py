"""The zip file that holds a program: its JSON, its raw weights, and a digest of its content."""

import hashlib
import json
import re
import shutil
import zipfile
from functools import cached_property
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - teaches NumPy the names of bfloat16 and the like
import numpy as np
from numpy.typing import NDArray

from trt_runner.isolation.hashing import sha256_of
from trt_runner.models.files import InvalidModelError
from trt_runner.models.frames import frames_of

Json = dict[str, Any]
DTYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64"), 1)),
    **dict(enumerate(("float16", "float32", "float64", "complex32", "complex64"), 6)),
    **dict(enumerate(("complex128", "bool", "bfloat16"), 11)),
    **dict(enumerate(("uint16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"), 28)),
    **dict(enumerate(("float8_e5m2fnuz", "float8_e8m0fnu", "uint32", "uint64"), 32)),
}
_SCHEMA = 8
_PROGRAM = "models/model.json"
_EXAMPLES = "data/sample_inputs/model.pt"
_TENSOR_LISTS = (
    "data/weights/model_weights_config.json",
    "data/constants/model_constants_config.json",
)
_LARGEST_JSON = 500_000_000
_SYMBOL = re.compile(r"(?<=Symbol\(')\w+")
_EXPORT_AGAIN = "Export it again with `torch.export.save` of PyTorch 2.14."


class Archive:
    def __init__(self, file: Path) -> None:
        """Raises ``InvalidModelError``, and what ``zipfile`` and ``json`` raise."""
        self._zip = zipfile.ZipFile(file)
        # The one top folder has the name that the file was first saved under.
        self._members = {i.filename.partition("/")[2]: i for i in self._zip.infolist()}
        if _PROGRAM not in self._members and any("aotinductor" in name for name in self._members):
            raise InvalidModelError(
                "compiled-package",
                "is a package that AOTInductor has compiled. Give the program that it was made "
                "from, saved with `torch.export.save`.",
            )
        if not self._members.keys() >= {_PROGRAM, *_TENSOR_LISTS}:
            raise InvalidModelError(
                "invalid-program",
                f"holds no exported program in a layout that trtbot reads. {_EXPORT_AGAIN}",
            )
        self.program = self._json(_PROGRAM)
        if (schema := self.program["schema_version"]["major"]) != _SCHEMA:
            raise InvalidModelError(
                "schema-version",
                f"has the schema version {schema}, and trtbot reads {_SCHEMA}. {_EXPORT_AGAIN}",
            )

    @cached_property
    def tensors(self) -> dict[str, Json]:
        """Each stored tensor's description by its name in the module, less the pickled ones."""
        return {
            name: entry["tensor_meta"] | {"member": member}
            for listing in _TENSOR_LISTS
            for name, entry in self._json(listing)["config"].items()
            if not entry["use_pickle"]
            if (member := f"{listing.rpartition('/')[0]}/{entry['path_name']}")
        }

    def value(self, name: str) -> NDArray[Any]:
        meta = self.tensors[name]
        dtype = np.dtype(DTYPES[meta["dtype"]])
        shape, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
        if not (content := self._zip.read(self._members[meta["member"]])):
            return np.zeros(shape, dtype)
        offset = meta["storage_offset"]["as_int"] * dtype.itemsize
        steps = [n * dtype.itemsize for n in strides]
        array: NDArray[Any] = np.ndarray(shape, dtype, content, offset, steps)
        return array

    def identity(self) -> str:
        """Returns a digest that a re-export keeps, whatever its folder, symbols and examples."""
        program = json.loads(json.dumps(self.program), object_hook=_without_folders)
        numbers: dict[str, str] = {}
        ranges = program.pop("range_constraints")
        text = _SYMBOL.sub(
            lambda found: numbers.setdefault(found[0], f"#{len(numbers)}"), json.dumps(program)
        )
        text += json.dumps([ranges.get(symbol) for symbol in numbers])
        digest = hashlib.sha256(text.encode())
        for name in sorted(self._members.keys() - {_PROGRAM, _EXAMPLES, ".data/serialization_id"}):
            with self._zip.open(self._members[name]) as member:
                digest.update(name.encode() + sha256_of(member))
        return digest.hexdigest()

    def write_for_cpu(self, file: Path) -> None:
        """Writes a copy that loads with no GPU, less the pickle that ``identity`` leaves out."""
        with zipfile.ZipFile(file, "w") as copy:
            for name, member in self._members.items():
                place = f"program/{name}"
                if name in (_PROGRAM, *_TENSOR_LISTS):
                    content = json.loads(self._zip.read(member), object_hook=_on_cpu)
                    copy.writestr(place, json.dumps(content))
                elif name == _EXAMPLES:
                    copy.writestr(place, b"")
                else:
                    large = member.file_size > zipfile.ZIP64_LIMIT // 2
                    with (
                        self._zip.open(member) as old,
                        copy.open(place, "w", force_zip64=large) as new,
                    ):
                        shutil.copyfileobj(old, new, 1 << 20)

    def _json(self, name: str) -> Json:
        if self._members[name].file_size > _LARGEST_JSON:
            raise InvalidModelError("invalid-program", f"has a {name} that is too large to read.")
        return dict(json.loads(self._zip.read(self._members[name])))


def _without_folders(entry: Json) -> Json:
    if "stack_trace" not in entry and "torch_fn" not in entry and "nn_module_stack" not in entry:
        return entry
    frames = frames_of(entry.get("stack_trace", ""))
    return {"frames": [(frame.path.rpartition("/")[2], frame.line) for frame in frames]}


def _on_cpu(entry: Json) -> Json:
    is_gpu = entry.keys() == {"type", "index"} and entry["type"] == "cuda"
    return {"type": "cpu", "index": None} if is_gpu else entry
