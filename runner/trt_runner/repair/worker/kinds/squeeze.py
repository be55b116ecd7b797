"""A bare ``squeeze()``, which at a batch of 1 also removes the batch axis."""

import re
from collections.abc import Iterator

import libcst as cst

from trt_runner.repair.worker.sizes import receiver
from trt_runner.repair.worker.source import Edit, Source, Splice
from trt_runner.repair.worker.suspects import Suspects

_POOLS = re.compile(r"pool(?!1d)|\bgap\b|[(\[]\s*(2,\s*3|-[12],\s*-[12])\s*[)\]]", re.IGNORECASE)
_LINES_BEFORE = 3
_AFTER_POOLING = ("flatten(1)", "squeeze(-1)", "squeeze(1)")
_OTHERWISE = ("squeeze(-1)", "squeeze(1)", "flatten(1)", "squeeze(0)")


def edits(suspects: Suspects) -> Iterator[Edit]:
    clues = suspects.clues
    named = "Squeeze" in clues.operators or re.search(r"\bsqueeze", clues.error)
    # With an example of one sample, the next layer misses an axis.
    fails = suspects.shows("export") and not re.search(r"\bdim|\dD\b", clues.error, re.IGNORECASE)
    if not named and (fails or clues.symptoms == ["mismatch"]):
        return
    for source, call in suspects.calls("squeeze"):
        tensor, others = receiver(source, call)
        if tensor is None or others or any(arg.keyword for arg in call.args):
            continue
        line = source.line(call)
        before = source.file.text.splitlines()[max(0, line - 1 - _LINES_BEFORE) : line]
        options = _AFTER_POOLING if _POOLS.search("\n".join(before)) else _OTHERWISE
        for order, option in enumerate(options):
            yield Edit(
                f"Keep the batch axis: use {option} for squeeze()",
                _calling(source, call, option),
                source.distance(call) + (0 if named else 0.75) + order,
                guess=True,
            )


def _calling(source: Source, call: cst.Call, option: str) -> list[Splice]:
    name, axis = option.rstrip(")").split("(")
    function = call.func.attr if isinstance(call.func, cst.Attribute) else None
    if function is None:
        return [source.append(call, axis)] if name == "squeeze" else []
    return [source.replace(function, name), source.append(call, axis)]
