"""A step after the export that runs ``trtbot rewrite``, for a graph that no edit makes build."""

import re
import shlex
from collections.abc import Iterator

import libcst as cst

from trt_runner.repair.records import Clues, GraphRewrite
from trt_runner.repair.worker.export_call import ExportCall
from trt_runner.repair.worker.sizes import keywords, receiver
from trt_runner.repair.worker.source import Edit, Source, Splice, called, positional
from trt_runner.repair.worker.suspects import Suspects

_RANK = 2
_NEEDS = "The export then needs trtbot wherever it runs."
_SAVES = ("onnx.save", "onnx.save_model")


def edits(suspects: Suspects) -> Iterator[Edit]:
    if not (rewrite := suspects.clues.rewrite):
        return
    title, cost = f"{rewrite.title}, as a last step of the export", f"{_NEEDS} {rewrite.cost}"
    for source in suspects.sources:
        calls = [call for call in suspects.exports if call.source is source and call.to_onnx]
        for call, file in _last_writes(source, calls, suspects.clues):
            yield Edit(title, _in_script(source, call, file, rewrite), _RANK, cost=cost.strip())
    # The config's command is the repository's own only where it is no script to edit.
    yield Edit(title, _in_command(suspects.clues, rewrite), _RANK + 0.5, cost=cost.strip())


def _last_writes(
    source: Source, exports: list[ExportCall], clues: Clues
) -> list[tuple[cst.Call, cst.BaseExpression]]:
    """Returns the call that last writes the model, as after simplifying it, with its path."""
    writes = [(call.node, call.arguments["f"]) for call in exports if call.get("f")]
    for call in source.calls:
        if source.imported_name(call.func) in _SAVES:
            writes += [(call, arg.value) for arg in positional(call)[1:2] + keywords(call, "f")]
        elif called(call) == "save" and (program := receiver(source, call)[0]):
            exported = any(source.value(program) is export.node for export in exports)
            writes += [(call, arg.value) for arg in positional(call)[:1] if exported]

    def is_another(file: cst.BaseExpression) -> bool:
        code = source.code(source.value(file))
        name = re.search(r"""["'/]([\w.-]+\.onnx)["']""", code)
        return bool(name and not f"/{clues.model_path}".endswith(f"/{name[1]}"))

    ours = (write for write in writes if not is_another(write[1]))
    return sorted(ours, key=lambda write: source.span(write[0]))[-1:]


def _in_script(
    source: Source, call: cst.Call, file: cst.BaseExpression, rewrite: GraphRewrite
) -> list[Splice]:
    text, path = source.file.text, source.file.path
    statement = source.enclosing(call, cst.SimpleStatementLine)
    if statement is None or source.enclosing(call, cst.Return):
        return []
    start, stop = source.span(statement)
    indent = text[text.rfind("\n", 0, start) + 1 : start].lstrip("\ufeff")
    newline, target = source.module.default_newline, source.code(file)
    version = ["--tensorrt", rewrite.tensorrt] if rewrite.tensorrt else []
    words = [*map(source.quoted, ["trtbot", "rewrite"]), target, source.quoted("-o"), target]
    step = f"subprocess.run([{', '.join([*words, *map(source.quoted, version)])}], check=True)"
    end = re.compile(r"\r?\n|\Z").search(text, stop)
    assert end
    after = Splice(path, end.start(), end.start(), f"{newline}{indent}{step}")
    return [after, *source.importing("subprocess")]


def _in_command(clues: Clues, rewrite: GraphRewrite) -> list[Splice]:
    if not clues.config or (at := clues.config.text.find(clues.command)) < 0:
        return []
    version = ["--tensorrt", rewrite.tensorrt] if rewrite.tensorrt else []
    step = shlex.join(["trtbot", "rewrite", clues.model_path, "-o", clues.model_path, *version])
    end = at + len(clues.command.rstrip())
    return [Splice(clues.config.path, end, end, f" && {step}")]
