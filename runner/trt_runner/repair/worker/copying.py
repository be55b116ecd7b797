"""Copies definitions from ``stand_ins.py`` into a repository's file."""

import ast
import functools
import re
from pathlib import Path

import libcst as cst

from trt_runner.repair.worker.source import Source, Splice, positional

_ANNOTATION = re.compile(r": Any| -> Any|  # type: .*")
_USE = re.compile(r"(?m)^(?!\s*(import|from|#)).*\bnn\.[A-Z]")
_TIGHT = ": Any = ", "="


@functools.cache
def stand_ins() -> dict[str, str]:
    """Returns the code of each definition, by its name."""
    text = Path(__file__).with_name("stand_ins.py").read_text()
    return {
        node.name: _ANNOTATION.sub("", (ast.get_source_segment(text, node) or "").replace(*_TIGHT))
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }


def takes(name: str, call: cst.Call, *, method: bool = False) -> bool:
    """Whether a stand-in has parameters for a call's arguments, and for a ``method``'s tensor."""
    function = ast.parse(stand_ins()[name]).body[0]
    if not isinstance(function, ast.FunctionDef):
        return True
    places = [each.arg for each in function.args.args][method:]
    rest = places[len(positional(call)) :] + [each.arg for each in function.args.kwonlyargs]
    named = {arg.keyword.value for arg in call.args if arg.keyword}
    return len(positional(call)) <= len(places) and named <= set(rest)


def defining(source: Source, name: str) -> list[Splice]:
    """Returns the splices that define a stand-in and what it calls, before a file's own code."""
    code, newline = stand_ins()[name], source.module.default_newline
    used = (other for other in stand_ins() if other != name and re.search(rf"\b{other}\(", code))
    splices = [splice for other in used for splice in defining(source, other)]
    if re.search(rf"^(def|class) {name}\b", source.file.text, re.M):
        return splices
    # Code above the first definition may use it too, as in a table of layers.
    users = (
        each
        for each in source.module.body
        if isinstance(each, cst.FunctionDef | cst.ClassDef) or _USE.search(source.code(each))
    )
    at = source.start_of(next(users, source.module.body[-1]))
    code = re.sub(r"(?m)^(    )+", lambda m: source.module.default_indent * (len(m[0]) // 4), code)
    copy = Splice(source.file.path, at, at, f"{code}\n\n\n".replace("\n", newline))
    return [*splices, copy, *source.importing("torch")]
