"""The files of a model while it is rewritten. Its weights are not written anew in each round."""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from onnx import ModelProto, TensorProto
from onnx.external_data_helper import uses_external_data

from trt_runner.models.onnx import walk
from trt_runner.models.onnx.weights import WeightsFile, data_files, make_inline, read_model
from trt_runner.rewriting.records import DataMove

_LARGE = 1024


class DraftFiles:
    def __init__(self, source: Path, folder: Path) -> None:
        self._source, self.folder = source, folder
        self.draft = folder / source.name
        self._parked = folder / f"{source.name}.parked"

    @cached_property
    def data_files(self) -> list[str]:
        """The external data of the source, relative to its folder."""
        return data_files(read_model(self._source))

    @property
    def data_folder(self) -> Path:
        """Where the draft's external data really lies."""
        return self._source.parent if self.data_files else self.folder

    def open(self) -> ModelProto:
        """Returns the source, with all its large tensors in files that the draft can reach."""
        model = read_model(self._source)
        self.data_files = data_files(model)
        self._link_data()
        if self.data_files:
            return model
        parked = WeightsFile(self._parked)
        for tensor in walk.stored_tensors(model):
            if math.prod(tensor.dims) > _LARGE and tensor.data_type != TensorProto.STRING:
                parked.add(tensor, self.folder)
        # Protobuf frees cleared fields only with the whole message.
        return ModelProto.FromString(model.SerializeToString())

    def with_names(self, file: Path) -> Path:
        """Returns a copy of the source or the draft in which each node has a name."""
        model, copy = read_model(file), self.folder / f"{self._source.name}.named"
        for node in walk.all_nodes(model.graph.node):
            node.name = node.name or next(iter(node.output), "")
        self._link_data()
        copy.write_bytes(model.SerializeToString())
        return copy

    def _link_data(self) -> None:
        """TensorRT's parser reads external data through a link."""
        for name in self.data_files:
            (link := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            if not link.is_symlink():
                link.symlink_to(self._source.parent.absolute() / name)

    def finish(self) -> Path:
        """Returns the draft, with the tensors inside it that were inside the source."""
        if not self.data_files:
            model = read_model(self.draft)
            for tensor in filter(uses_external_data, walk.stored_tensors(model)):
                make_inline(tensor, self.folder)
            self.draft.write_bytes(model.SerializeToString())
            self._parked.unlink()
        return self.draft


def move_data(call: DataMove) -> Iterator[DataMove]:
    """Writes a model again, with the new name of each external data file."""
    model = read_model(call.source)
    for tensor in walk.stored_tensors(model):
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = call.locations.get(entry.value, entry.value)
    call.file.write_bytes(model.SerializeToString())
    yield call
