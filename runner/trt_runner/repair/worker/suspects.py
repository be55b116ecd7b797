"""What each kind of edit is given: the failure's clues, with the source parsed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import libcst as cst

from trt_runner.repair.records import Axis, Clues, Symptom
from trt_runner.repair.worker.export_call import ExportCall, export_calls
from trt_runner.repair.worker.source import Source, called

_ABOUT_SIZES = re.compile(
    "specializ|constraint|static shape|is invalid for input of size|data.dependent", re.IGNORECASE
)


def _function_of(source: Source, node: cst.CSTNode) -> str:
    function = source.enclosing(node, cst.FunctionDef)
    return function.name.value if function else ""


@dataclass(frozen=True)
class Suspects:
    clues: Clues
    sources: list[Source]

    def shows(self, *symptoms: Symptom) -> bool:
        return not set(symptoms).isdisjoint(self.clues.symptoms)

    def calls(self, *names: str) -> Iterator[tuple[Source, cst.Call]]:
        """Yields the calls that may run as part of a model: of these functions, or of any."""
        for source in self.sources:
            for call in (call for call in source.calls if called(call) in names or not names):
                function = source.enclosing(call, cst.FunctionDef)
                if function and function.name.value != "__init__":
                    yield source, call

    def is_in_model(self, source: Source, node: cst.CSTNode) -> bool:
        """Whether the export seems to run it. Of code for training or scoring, no proof speaks."""
        return source.is_blamed(node) or _function_of(source, node) in self._model_functions

    @cached_property
    def _model_functions(self) -> set[str]:
        """``forward``, and the names that it calls through any number of others."""
        calls = {(_function_of(s, call), called(call)) for s in self.sources for call in s.calls}
        found = {"forward"}
        while more := {name for caller, name in calls if name and caller in found} - found:
            found |= more
        return found

    @cached_property
    def exports(self) -> list[ExportCall]:
        return export_calls(self.sources, self.clues)

    @cached_property
    def examples(self) -> list[list[int]]:
        """The shapes of the example inputs, where the source states them."""
        shapes = (
            [call.constant(size) for size in call.sizes_of(example)]
            for call in self.exports
            for example in call.examples
        )
        return [[n if isinstance(n, int) else 0 for n in shape] for shape in shapes]

    @cached_property
    def failing_axes(self) -> list[Axis]:
        """The inputs' axes that fail or are fixed, or all of theirs if that is not known."""
        inputs = [axis for axis in self.clues.axes if axis.position is not None]
        return [axis for axis in inputs if axis.fails or axis.frozen_at] or inputs

    @property
    def baked_size(self) -> bool:
        """Whether a size that was fixed by mistake could cause the failure."""
        return self.shows("sizes", "frozen") or bool(_ABOUT_SIZES.search(self.clues.error))
