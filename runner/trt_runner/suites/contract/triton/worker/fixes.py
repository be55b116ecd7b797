"""Proposes edits that give a field of a configuration the value that a problem calls for."""

import re
from collections.abc import Iterator

from trt_ci.diffs import suggestions_between
from trt_ci.results import Suggestion
from trt_runner.suites.contract.triton.messages import Problem
from trt_runner.suites.contract.triton.worker.pbtxt import ConfigFile

_VALUE = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\[[^\]#]*\]|[\w.+-]+"""
_COST = "If the model is what is wrong, change that instead: Triton's clients must follow this."


def candidate_edits(file: ConfigFile, problem: Problem) -> Iterator[Suggestion]:
    """Yields an edit for each field of that name on the problem's line and the next."""
    # Bytes that are no UTF-8 were replaced, and could not be written back.
    if not (problem.write and problem.at.path == file.path) or "\ufffd" in file.text:
        return
    field, value = problem.write
    for match in re.finditer(rf"\b({field})\s*:\s*({_VALUE})", file.text):
        if file.text.count("\n", 0, match.start()) + 1 < problem.at.line:
            continue
        text = file.text[: match.start(2)] + value + file.text[match.end(2) :]
        if len(edits := suggestions_between(file.path, file.text, text)) == 1:
            if edits[0].start_line > problem.at.line + 1:
                return
            yield edits[0].but(title=f"Set {match[1]} to {value}", cost=_COST, evidence="static")
