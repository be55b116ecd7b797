"""The child in which a side's programs are loaded. Importing PyTorch is slow, so it is kept."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trt_ci.errors import TrtbotError
from trt_runner.isolation.python.process import EndedError, PythonProcess
from trt_runner.models.pt2.recipe import Host

_MOST_CHILDREN = 2
"""Base's and head's."""
_LONGEST_CAUSE = 400
_TUNING = {"OMP_WAIT_POLICY": "PASSIVE"}
"""A builder usually works on the next core, so idle threads must not spin."""
_children: dict[str, PythonProcess] = {}


class RaisedError(Exception):
    """The request raised an exception, and the child lives on."""


def ask(
    host: Host, request: str, arrays: Sequence[Any] = (), **fields: Any
) -> tuple[dict[str, Any], list[Any]]:
    """Sends a request. Raises ``RaisedError``, and ``TrtbotError`` if the child ends."""
    child = _child_of(host)
    try:
        reply, answer = child.exchange(request, arrays, **fields)
    except EndedError as ending:
        last = child.last_line[:_LONGEST_CAUSE].rstrip(".") or "nothing"
        raise TrtbotError(
            f"The repository's Python {ending} with the program. Its last output was: {last}."
        ) from None
    if "error" in reply:
        raise RaisedError(str(reply["error"]))
    return reply, answer


def _child_of(host: Host) -> PythonProcess:
    key = host.model_dump_json(exclude={"reference"})
    if key in _children and not _children[key].alive:
        _children.pop(key).close()
    if key not in _children:
        if len(_children) >= _MOST_CHILDREN:
            _children.pop(next(iter(_children))).close()
        modules = Path(__file__).with_name("child")
        _children[key] = PythonProcess(host.executable, _TUNING | host.env, host.root, modules)
    return _children[key]
