"""A size where ONNX needs a constant, as a kernel's: ``x.shape[1]`` becomes ``int(x.shape[1])``.

That is right only for a size that no dynamic axis changes, which head's code has to confirm.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

import libcst as cst

from trt_runner.repair.worker.sizes import is_shape, is_size
from trt_runner.repair.worker.source import ELSEWHERE, Edit, Source, Splice, called
from trt_runner.repair.worker.suspects import Suspects

_WANTS_CONSTANT = re.compile(
    r"constant|unknown \w*\s?(shape|size|rank)|not accessible|Dynamic number|\bTensor\b|\bdevice"
)
_TAKE_CONSTANTS = re.compile(
    r"\w*pool\dd|\w+_norm|conv\w*\dd|split|chunk|roll|unfold|repeat_interleave|eye|topk|pixel_\w+"
)


def edits(suspects: Suspects) -> Iterator[Edit]:
    clues = suspects.clues
    if not (suspects.shows("export") and _WANTS_CONSTANT.search(clues.error)):
        return
    found: dict[tuple[str, float], list[Splice]] = defaultdict(list)
    for source, call in suspects.calls():
        name, distance = called(call), source.distance(call)
        if _TAKE_CONSTANTS.fullmatch(name) and not source.is_stand_in(call):
            is_named = name.strip("123d") in clues.error
            # A function's first argument is the tensor, which stays dynamic.
            is_function = source.imported_name(call.func).startswith("torch.") and name != "eye"
            args = call.args[is_function:]
            if is_named or distance < ELSEWHERE:
                rank = 0.75 + min(distance, 1.5) - 0.5 * is_named
                found[name, rank] += [s for arg in args for s in _frozen(source, arg.value)]
    for (name, rank), splices in found.items():
        title = f"Give {name}() its sizes as constants"
        yield Edit(title, splices, rank, needs_code=True, freezes=True)


def _frozen(source: Source, node: cst.CSTNode, follow: bool = True) -> Iterator[Splice]:
    """Yields the splices that convert each size in an expression, or in its variable's value."""
    if called(node) == "int":
        return
    if isinstance(node, cst.BaseExpression) and is_size(source, node):
        yield source.replace(node, f"int({source.code(node)})")
    elif isinstance(node, cst.BaseExpression) and is_shape(source, node):
        yield source.replace(node, f"[int(n) for n in {source.code(node)}]")
    elif isinstance(node, cst.Name):
        if follow and (value := source.assigned(node)):
            yield from _frozen(source, value, follow=False)
    else:
        label = getattr(node, "keyword", None) or getattr(node, "attr", None)
        for child in (child for child in node.children if child is not label):
            yield from _frozen(source, child, follow)
