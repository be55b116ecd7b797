"""A program, as the code that compares and explains outputs sees it."""

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from trt_ci.vocabulary import Precision
from trt_runner.models.dataflow import Dataflow, ElementKind
from trt_runner.models.domains import Domain
from trt_runner.models.facts import TensorSpec
from trt_runner.models.flops import Flops
from trt_runner.models.graph import FP16_MAX, Choice, Graph, Network, Origin, Structure
from trt_runner.models.outline import Outline
from trt_runner.models.pt2 import operators
from trt_runner.models.pt2.archive import Archive
from trt_runner.models.pt2.domains import ProgramUsage
from trt_runner.models.pt2.flops import count_flops
from trt_runner.models.pt2.interface import Interface
from trt_runner.models.pt2.outline import outline_of
from trt_runner.models.pt2.program import Program
from trt_runner.models.pt2.recipe import SUFFIX, Form, Host, Recipe
from trt_runner.models.pt2.structure import structure_of

_BLAME = re.compile(r"trtbot_node_(\w+): ")
HALVES: dict[str, Literal["fp16", "bf16"]] = {"float16": "fp16", "bfloat16": "bf16"}


@dataclass(frozen=True)
class ProgramNetwork(Network):
    graph: "ProgramGraph"
    form: Form

    def save(
        self, shown: Sequence[str] = (), peaks: Sequence[str] = (), *, for_cpu: bool = False
    ) -> Path:
        return self.graph.save(self.form, shown, peaks)

    def in_fp32(
        self, precision: Precision, *, rounding: bool, only: Collection[str] | None = None
    ) -> Network:
        """The CPU always computes in FP32, and rounds unless it is told otherwise."""
        if rounding:
            return self
        if only is None:
            return self._but(unrounded=[*self.form.unrounded, precision])
        return self._but(kept=sorted({*self.form.kept, *only}))

    def following(self, choices: Sequence[Choice]) -> Network:
        return self._but(following={choice.tag: choice.axis for choice in choices})

    def as_floats(self, names: Collection[str]) -> Network:
        return self

    def _but(self, **changes: Any) -> Network:
        return ProgramNetwork(self.graph, self.form.but(**changes))


class ProgramGraph(Graph):
    def __init__(self, file: Path, folder: Path | None = None, host: Host | None = None) -> None:
        """Its networks are saved in ``folder``, for ``host`` to run."""
        self.archive = Archive(file)
        self.program = Program(self.archive)
        self.interface = Interface(self.archive, self.program)
        self.origins = {tag: Origin(each.node) for tag, each in self.program.operations.items()}
        self._folder, self._host = folder, host
        self._seeded, self._saved = False, itertools.count()

    def save(self, form: Form, shown: Sequence[str], peaks: Sequence[str]) -> Path:
        assert self._folder and self._host
        if not (loadable := self._folder / "program.pt2").exists():
            self.archive.write_for_cpu(loadable)
        outputs, in_file = self.interface.outputs, self.program.in_file
        returned = {output.tensor: name for name, output in outputs.items()}
        resolved = self.flow.resolved
        recipe = Recipe(
            host=self._host,
            file=loadable,
            namespaces=sorted(self.program.custom),
            form=form,
            seeded=self._seeded,
            written=operators.written_by(self.program),
            outputs={name: output.place for name, output in outputs.items()},
            shown={name: in_file.get(resolved(name), name) for name in shown},
            peaks={name: in_file.get(resolved(name), name) for name in peaks},
            returned={n: returned[resolved(n)] for n in shown if resolved(n) in returned},
        )
        path = self._folder / f"{next(self._saved)}{SUFFIX}"
        path.write_text(recipe.model_dump_json())
        return path

    @cached_property
    def original(self) -> Network:
        return ProgramNetwork(self, Form())

    def at_precision(self, precision: Precision, keep_fp32: set[str]) -> Network:
        return ProgramNetwork(self, Form(converted=precision, kept=sorted(keep_fp32)))

    @cached_property
    def flow(self) -> Dataflow:
        program = self.program
        return Dataflow(
            {tag: operators.flow_node(each) for tag, each in program.operations.items()},
            program.inputs,
            {name: at for name, at in program.stored.items() if at in self.archive.tensors},
            self._kind,
            {name: output.tensor for name, output in self.interface.outputs.items()},
        )

    def constants_beyond_fp16(self) -> list[str]:
        def does_harm(name: str) -> bool:
            values = np.asarray(self.value(name), np.float32)
            peak = np.abs(values).max(initial=0, where=np.isfinite(values))
            # One with no positive value is taken for a mask's.
            return bool(peak > FP16_MAX and not np.all(values <= 0))

        read = self.flow.floats(dict.fromkeys(n for e in self.flow.nodes.values() for n in e.reads))
        return [name for name in read if name in self.flow.constants and does_harm(name)]

    def domain(self, spec: TensorSpec) -> Domain:
        return ProgramUsage(spec, self.flow, self._operand, self.program, self.interface).domain()

    def choices_before(self, outputs: Sequence[str]) -> list[Choice]:
        before = self.flow.upstream(outputs) & self.flow.data
        deciding = (o for o in self.program.operations.values() if before.intersection(o.outputs))
        return [c for each in deciding if (c := operators.choice_of(each, self.program))]

    def value(self, tensor: str, most: float = math.inf) -> NDArray[Any] | None:
        fits = tensor in self.flow.constants and self.program.elements(tensor) <= most
        return self.archive.value(self.program.stored[tensor]) if fits else None

    def structure(self) -> Structure:
        return structure_of(self.archive, self.program, self.interface)

    def outline(self) -> Outline:
        return outline_of(self.program, self.interface, self.value)

    def count_parameters(self) -> int:
        """Counts tied weights once, since they have several names and one place."""
        program, places = self.program, {}
        for name, stored in program.stored.items():
            if self.flow.consumers(name) and program.is_weight(name):
                meta = self.archive.tensors.get(stored, {})
                place = meta.get("member", name), str(meta.get("storage_offset"))
                places[place] = program.elements(name)
        return sum(places.values())

    def flops(self, shapes: Mapping[str, tuple[int, ...]]) -> Flops:
        return count_flops(self.program, self.interface.symbols(shapes))

    def seed(self, tags: Sequence[str]) -> None:
        self._seeded = True

    def shaper(self, output: str) -> str | None:
        return self.flow.producer(output)

    def blamed(self, error: str) -> str | None:
        return next((tag for tag in _BLAME.findall(error) if tag in self.origins), None)

    def untagged(self, text: str) -> str:
        return _BLAME.sub("", text)

    def _operand(self, name: str, most: float) -> NDArray[Any] | None:
        """Returns the values of a stored tensor, or of a number among a node's arguments."""
        tag, _, key = name.rpartition("/")
        nodes = self.program.operations
        literal = nodes[tag].arguments.get(key) if tag in nodes else None
        return np.array(literal) if type(literal) in (int, float) else self.value(name, most)

    def _kind(self, name: str) -> ElementKind:
        tensor = self.program.tensors.get(name)
        if tensor is None or "complex" in tensor.dtype:
            return "no number"
        if tensor.dtype in HALVES:
            return HALVES[tensor.dtype]
        if tensor.dtype == "bool":
            return "bool"
        return "other float" if "float" in tensor.dtype else "other number"
