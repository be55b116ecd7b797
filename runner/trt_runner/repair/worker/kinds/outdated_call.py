"""An export call that today's PyTorch rejects, or that leaves the model in training mode."""

import re
from collections.abc import Iterator
from itertools import pairwise

import libcst as cst

from trt_runner.repair.worker.export_call import ExportCall
from trt_runner.repair.worker.source import Edit, Splice, called
from trt_runner.repair.worker.suspects import Suspects

_UNEXPECTED = re.compile(r"export\(\) got an unexpected keyword argument '(\w+)'")
_SETS_MODE = re.compile(r"\.(eval|train|backward)\(|\bTrainingMode\b")
_STAYS = "The module stays in eval mode after the export."
_OF_TRAINING = {"Dropout", "BatchNormalization", "Bernoulli", "RandomUniformLike"}


def edits(suspects: Suspects) -> Iterator[Edit]:
    clues = suspects.clues
    for call in suspects.exports:
        source, function = call.source, call.node.func
        if "'_export'" in clues.error and called(call.node) == "_export":
            name = function.attr if isinstance(function, cst.Attribute) else function
            yield Edit("Use export() for _export()", [source.replace(name, "export")], 0)
        for name in _UNEXPECTED.findall(clues.error)[:1]:
            yield Edit(f"Drop {name}, which PyTorch no longer takes", _without(call, name), 0)
        # The tracer leaves training mode by itself, unless it is told not to.
        model = call.arguments.get("model")
        # A script that trains would go on in eval mode.
        if model and call.uses_dynamo and not _SETS_MODE.search(source.file.text):
            is_named = _OF_TRAINING & set(clues.operators) or "batch_norm" in clues.error
            splices = [source.replace(model, f"{source.operand(model)}.eval()")]
            if is_named or suspects.shows("sizes", "mismatch"):
                title, rank = "Export in eval mode", 0.25 if is_named else 1.75
                yield Edit(title, splices, rank, cost=_STAYS, needs_code=True, argument="model")


def _without(call: ExportCall, name: str) -> list[Splice]:
    source = call.source
    return [
        Splice(source.file.path, source.span(before)[1], source.span(arg)[1], "")
        for before, arg in pairwise(call.node.args)
        if arg.keyword and arg.keyword.value == name
    ]
