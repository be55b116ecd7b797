"""Rewrites the paths that exporters put into a model's stack traces and doc strings."""

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from onnx import ModelProto

from trt_ci.results import Record
from trt_runner.models.facts import Relocation
from trt_runner.models.onnx import walk
from trt_runner.models.onnx.weights import read_model


def relocate(call: Relocation) -> Iterable[Record]:
    def moved(text: str) -> str:
        for old, new in call.folders.items():
            text = text.replace(old, new)
        return text

    try:
        model = read_model(call.file)
    except DecodeError:
        return ()  # Loading reports it.
    for part in _described(model):
        if part.doc_string:
            part.doc_string = moved(part.doc_string)
        for entry in part.metadata_props:
            entry.value = moved(entry.value)
    call.file.write_bytes(model.SerializeToString())
    return ()


def _described(model: ModelProto) -> Iterator[Any]:
    yield model
    for graph in walk.all_graphs(model.graph):
        yield from (graph, *graph.node, *graph.input, *graph.output, *graph.value_info)
    for function in model.functions:
        yield from (function, *walk.all_nodes(function.node))
