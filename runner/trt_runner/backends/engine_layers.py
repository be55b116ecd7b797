"""Reads an engine's layers from the builder's log or from the engine inspector.

Neither format is a promise of TensorRT's, so what cannot be read gives no layers: unknown.
"""

import json
import re
from typing import Any

from trt_ci.results import EngineLayer
from trt_ci.vocabulary import Precision

LOG_HEADING = "Layers:"
_LINE = re.compile(
    r"Name: (?P<name>.*?), LayerType: (?P<type>\w+), Inputs: \[(?P<inputs>.*?)\], "
    r"(?:Constants|Outputs): (?P<details>.*), Metadata: ?(?P<metadata>.*)"
)
_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\[ONNX Layer: |$)")
_FURTHER_PROFILE = re.compile(r"\[profile [1-9]\d*\]")
_HEAVY = re.compile("correlation|conv|gemm|matrixmultiply|fusion", re.IGNORECASE)
_FUSED_ATTENTION = re.compile(r"_mha|^mha|fmha", re.IGNORECASE)
_NO_KERNEL = ("constant", "noop", "shape_call", "signal", "wait")
_PRECISIONS: dict[str, Precision] = {
    "int8": "int8",
    "fp8": "fp8",
    "fp4": "fp4",
    "bfloat16|bf16": "bf16",
    "half|fp16": "fp16",
    "float|fp32": "fp32",
}


def from_log(message: str) -> list[EngineLayer]:
    """Returns the first profile's layers that launch a kernel, from a message of TensorRT-RTX."""
    table, end, _ = message.removeprefix(LOG_HEADING).partition("\nI/O Tensors:")
    lines = [_LINE.fullmatch(line) for line in table.split("\n") if line.strip()]
    if not (end and all(lines)):
        return []
    layers = []
    for line in _of_first_profile(list(filter(None, lines))):
        tactic = _field("TacticName", line["details"])
        # Layers that only steer or compute shapes have no tactic, but nor has a fusion just yet.
        if tactic or _HEAVY.search(line["type"]):
            datatype = _field("Datatype", line["inputs"])
            layers.append(_layer(line["type"], tactic, datatype, line["metadata"]))
    return layers


def _of_first_profile(lines: list[re.Match[str]]) -> list[re.Match[str]]:
    """Only some of a further profile's names say so. Those of one subgraph share a number."""
    for place, line in enumerate(lines):
        if _FURTHER_PROFILE.search(line["name"]):
            subgraph = re.search(r"_myl\d+_", line["name"])
            return [e for e in lines[:place] if not (subgraph and subgraph[0] in e["name"])]
    return lines


def _field(key: str, text: str) -> str:
    found = re.search(rf", {key}: (\w*)", text)
    return found[1] if found else ""


def from_inspector(information: str) -> list[EngineLayer]:
    """Returns the first profile's layers, from the JSON of an engine that was built in detail."""
    try:
        return [
            _layer(e["LayerType"], e.get("TacticName", ""), _datatype(e), e.get("Metadata", ""))
            for e in json.loads(information)["Layers"]
            if e["LayerType"].lower() not in _NO_KERNEL and not _FURTHER_PROFILE.search(e["Name"])
        ]
    except (ValueError, LookupError, TypeError, AttributeError):
        return []


def _datatype(entry: dict[str, Any]) -> str:
    first: dict[str, Any] = next(iter(entry.get("Inputs", [])), {})
    return str(first.get("Datatype") or first.get("Format/Datatype", ""))


def _layer(layer_type: str, tactic: str, datatype: str, metadata: str) -> EngineLayer:
    """A layer's own name holds its nodes' names, so only its tactic's tells what it does."""
    kind = "heavy" if _HEAVY.search(layer_type) else "other"
    precisions = (p for words, p in _PRECISIONS.items() if re.search(words, datatype, re.I))
    return EngineLayer.of(
        kind="attention" if _FUSED_ATTENTION.search(tactic) else kind,
        precision=next(precisions, None),
        # A node of a subgraph is followed by the names of what holds it.
        nodes=[name.partition(" | ")[0] for name in _NODE.findall(metadata)],
    )
