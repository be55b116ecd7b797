"""An axis that is missing from ``dynamic_axes`` or ``dynamic_shapes``."""

from collections.abc import Iterator, Sequence
from itertools import starmap

import libcst as cst

from trt_ci.wording import listing
from trt_runner.repair.records import Axis
from trt_runner.repair.worker.export_call import ExportCall
from trt_runner.repair.worker.source import Edit, Source, Splice, called, literal
from trt_runner.repair.worker.suspects import Suspects

_ANY_SIZE = "torch.export.Dim.DYNAMIC"


def edits(suspects: Suspects) -> Iterator[Edit]:
    frozen = [axis for axis in suspects.clues.axes if axis.frozen_at]
    names = listing(list(dict.fromkeys(axis.name for axis in frozen)))
    for call in suspects.exports if frozen else ():
        by_shapes = bool(call.get("dynamic_shapes")) or not call.to_onnx
        argument = "dynamic_shapes" if by_shapes else "dynamic_axes"
        # The tracer also fixes an output's axis that it is not told of.
        axes = [axis for axis in frozen if axis.position is not None or not by_shapes]
        # An output that is fixed alone mostly follows from a size that was baked in.
        is_effect = suspects.shows("sizes") and all(axis.position is None for axis in frozen)
        for splices in _Axes(call, argument).adding(axes):
            if any(_ANY_SIZE in splice.text for splice in splices):
                splices += call.source.importing("torch")
            yield Edit(f"Add {names} to {argument}", splices, 3 if is_effect else 0)


def as_dynamic_axes(source: Source, axes: Sequence[Axis]) -> str:
    """Returns the code of a ``dynamic_axes`` that has these axes."""

    def entry(tensor: str, own: list[Axis]) -> str:
        items = ", ".join(f"{axis.index}: {source.quoted(axis.name)}" for axis in own)
        return f"{source.quoted(tensor)}: {{{items}}}"

    return f"{{{', '.join(starmap(entry, _by_tensor(axes).items()))}}}"


def _by_tensor(axes: Sequence[Axis]) -> dict[str, list[Axis]]:
    return {axis.tensor: [a for a in axes if a.tensor == axis.tensor] for axis in axes}


class _Axes:
    """The argument in which one export call lists its dynamic axes."""

    def __init__(self, call: ExportCall, argument: str) -> None:
        self._call, self._source, self._argument = call, call.source, argument

    def adding(self, axes: Sequence[Axis]) -> Iterator[list[Splice]]:
        """Yields the splices for each value that the argument may have had, with a None last."""
        call, source = self._call, self._source
        if (whole := call.get(self._argument)) is None:
            yield call.having(**{self._argument: self._afresh(axes)})
            return
        branches = [whole.body, whole.orelse] if isinstance(whole, cst.IfExp) else [whole]
        empty = [branch for branch in branches if source.code(call.resolved(branch)) == "None"]
        yield from (self._added_to(call.resolved(b), axes) for b in branches if b not in empty)
        yield from ([source.replace(branch, self._afresh(axes))] for branch in empty)

    def _added_to(self, whole: cst.BaseExpression, axes: Sequence[Axis]) -> list[Splice]:
        source, tensors = self._source, _by_tensor(axes)
        if isinstance(whole, cst.DictComp):
            return self._extended(whole.value, next(iter(tensors.values()), []))
        splices, new = [], []
        stale = self._stale_keys(whole)
        for tensor, own in tensors.items():
            if entry := self._entry(whole, own[0]):
                splices += self._extended(entry, own)
            elif stale:
                renamed = stale.pop(0)
                splices += [source.replace(renamed.key, source.quoted(tensor))]
                splices += self._extended(renamed.value, own)
            else:
                key = f"{source.quoted(tensor)}: " if isinstance(whole, cst.Dict) else f"{tensor}="
                new.append(key + self._dictionary(own))
        if new and isinstance(whole, cst.Dict | cst.Call):
            splices.append(source.append(whole, *new))
        return splices

    def _afresh(self, axes: Sequence[Axis]) -> str:
        if self._argument == "dynamic_axes":
            return as_dynamic_axes(self._source, axes)
        places = range(len(self._call.examples))
        items = [self._dictionary([a for a in axes if a.position == place]) for place in places]
        return f"[{', '.join(items)}]"

    def _entry(self, whole: cst.BaseExpression, axis: Axis) -> cst.BaseExpression | None:
        """``dynamic_shapes`` goes by the places or names of the parameters of ``forward``."""
        entries = self._call.entries(whole)
        if axis.tensor in entries or self._argument == "dynamic_axes":
            return entries.get(axis.tensor)
        return dict(enumerate(entries.values())).get(axis.position or 0)

    def _stale_keys(self, whole: cst.BaseExpression) -> list[cst.DictElement]:
        """Returns the entries for tensors that the call does not name, as after a renaming."""
        call = self._call
        lists = [call.get(name) for name in ("input_names", "output_names")]
        names = [call.constant(n) for each in lists if each for n in call.entries(each).values()]
        if not (isinstance(whole, cst.Dict) and self._argument == "dynamic_axes" and names):
            return []
        elements = (each for each in whole.elements if isinstance(each, cst.DictElement))
        return [each for each in elements if literal(each.key) not in (None, *names)]

    def _extended(self, entry: cst.BaseExpression, axes: Sequence[Axis]) -> list[Splice]:
        source, value, present = self._source, self._call.resolved(entry), self._call.entries(entry)
        if isinstance(value, cst.List | cst.Tuple) and self._argument == "dynamic_shapes":
            items = ((present.get(axis.index), axis) for axis in axes)
            return [source.replace(i, self._dim(a)) for i, a in items if i and self._is_static(i)]
        if isinstance(value, cst.List):
            listed = list(map(literal, present.values()))
            indices = [str(axis.index) for axis in axes if axis.index not in listed]
            return [source.append(value, *indices)] if indices else []
        if self._is_static(value):
            return [source.replace(entry, self._dictionary(axes))]
        static = [a for a in axes if a.index in present and self._is_static(present[a.index])]
        splices = [source.replace(present[axis.index], self._dim(axis)) for axis in static]
        if not (new := [f"{a.index}: {self._dim(a)}" for a in axes if a.index not in present]):
            return splices
        shared = isinstance(entry, cst.Name) and source.uses(entry) > 1
        if isinstance(value, cst.Dict) and not shared:
            return [*splices, source.append(value, *new)]
        return [*splices, source.replace(entry, f"{{**{source.code(entry)}, {', '.join(new)}}}")]

    def _is_static(self, node: cst.BaseExpression) -> bool:
        return self._source.code(node).rpartition(".")[2] in ("None", "STATIC")

    def _dictionary(self, axes: Sequence[Axis]) -> str:
        return f"{{{', '.join(f'{axis.index}: {self._dim(axis)}' for axis in axes)}}}"

    def _dim(self, axis: Axis) -> str:
        """Returns the file's own ``Dim`` of this name, or else what the exporter takes for one."""
        source, start = self._source, self._source.span(self._call.node)[0]
        dims = source.calls if self._argument == "dynamic_shapes" else []
        for dim in (dim for dim in dims if called(dim) == "Dim" and source.span(dim)[1] < start):
            assign = source.parents[dim]
            if (
                dim.args
                and literal(dim.args[0].value) == axis.name
                and isinstance(assign, cst.Assign)
            ):
                return source.code(assign.targets[0].target)
        return source.quoted(axis.name) if self._call.to_onnx else _ANY_SIZE
