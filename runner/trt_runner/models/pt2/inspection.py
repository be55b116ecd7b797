"""Reads a program's file, and either describes it or names the cause why it is no whole program."""

import zipfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

from trt_ci.vocabulary import PRECISIONS, Precision
from trt_runner.isolation.workers.channel import activity
from trt_runner.models.facts import Inspection, ModelFacts, ModelFile, TensorSpec
from trt_runner.models.files import WEIGHT_ATOL, WEIGHT_RTOL, InvalidModelError, require_content
from trt_runner.models.kv_cache import with_cache_marked
from trt_runner.models.pt2.graph import HALVES, ProgramGraph
from trt_runner.models.pt2.operators import written_by

_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RecursionError, SyntaxError),
    *(AttributeError, LookupError, StopIteration, TypeError, ValueError),
)


def inspect(where: ModelFile) -> Inspection:
    try:
        with activity("reading the program"):
            graph = _read(where.file)
            return Inspection(facts=_facts(graph, where.file), identity=graph.archive.identity())
    except InvalidModelError as error:
        return Inspection(kind=error.kind, problem=f"{where.shown} {error}")
    except _DAMAGE as error:
        problem = (
            f"{where.shown} is damaged, or is no program from `torch.export.save` "
            f"({type(error).__name__}: {str(error)[:200]}). Export it again."
        )
        return Inspection(kind="invalid-program", problem=problem)


def difference(first: Path, second: Path) -> str:
    """Returns what differs, as in "its weights". Empty if nothing is seen to."""
    try:
        ours, theirs = _read(first), _read(second)
        if _interface(ours) != _interface(theirs):
            return "its inputs or outputs"
        new, old = ours.structure(), theirs.structure()
        if (new.operators, new.wiring) != (old.operators, old.wiring):
            return "its nodes"
        for (name, _), (counterpart, _) in zip(new.constants, old.constants, strict=True):
            a, b = np.asarray(ours.value(name), float), np.asarray(theirs.value(counterpart), float)
            if a.shape != b.shape or not np.allclose(
                a, b, WEIGHT_RTOL, WEIGHT_ATOL, equal_nan=True
            ):
                return "its weights"
    except (InvalidModelError, *_DAMAGE):
        return "its content"
    return ""


def _read(file: Path) -> ProgramGraph:
    require_content(file)
    return ProgramGraph(file)


def _interface(graph: ProgramGraph) -> tuple[list[TensorSpec], list[TensorSpec], object]:
    interface = graph.interface
    inputs = [interface.spec(name, name) for name in graph.program.inputs]
    outputs = [interface.spec(n, each.tensor, each.dtype) for n, each in interface.outputs.items()]
    return inputs, outputs, interface.ranges


def _facts(graph: ProgramGraph, file: Path) -> ModelFacts:
    inputs, outputs = with_cache_marked(graph.flow, *_interface(graph)[:2])
    if not outputs:
        raise InvalidModelError("no-outputs", "returns no tensor. Make `forward` return one.")
    operators = Counter(
        each.node.operator for top in graph.program.operations.values() for each in top.with_inner()
    )
    precision, mixed = _precisions(graph)
    return ModelFacts(
        inputs=[spec.but(table=graph.domain(spec).smallest_table) for spec in inputs],
        outputs=outputs,
        precision=precision,
        mixed=mixed,
        ir_version=0,
        opsets={},
        metadata={},
        operators=dict(operators),
        size=file.stat().st_size,
        ranges=graph.interface.ranges,
        call=graph.interface.call,
        arguments=graph.interface.arguments,
        custom_operators=bool(graph.program.custom),
        written=written_by(graph.program),
    )


def _precisions(graph: ProgramGraph) -> tuple[Precision, list[Precision]]:
    """Returns the precision of most weights or else tensors, and the other reduced ones."""
    program = graph.program
    floats: dict[str, Precision] = {
        n: HALVES.get(t.dtype, "fp32") for n, t in program.tensors.items() if "float" in t.dtype
    }
    weights = Counter[Precision]()
    for name in (name for name in program.stored if name in floats):
        weights[floats[name]] += program.elements(name)
    counts = weights or Counter(floats.values())
    own: Precision = max(counts, key=counts.__getitem__, default="fp32")
    used = set(floats.values())
    if any("quantize" in each.node.operator for each in program.operations.values()):
        used.add("int8")
    return own, [each for each in PRECISIONS[1:] if each in used and each != own]
