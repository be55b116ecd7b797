"""The form of one of Triton's rules, and how a table of them is applied to a configuration."""

import itertools
import json
import re
import string
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from trt_ci.wording import listing
from trt_runner.models.facts import TensorSpec
from trt_runner.suites.contract.triton.messages import Problem
from trt_runner.suites.contract.triton.worker.model import ORT, Binding, Part, TritonModel
from trt_runner.suites.contract.triton.worker.pbtxt import Keys, type_name

_PLACEHOLDER = re.compile(r"\$\w|\{")


@dataclass(frozen=True)
class Rule:
    """One reason for Triton to reject a model.

    Its texts are templates over the part's attributes, and ``found``, which ``when`` returned.
    """

    kind: str
    """Names it in a result's id."""
    field: str
    """The dotted path in the part whose line it points to. If empty, the part's own."""
    when: Callable[[Any], object]
    cause: str
    fix: str
    _: KW_ONLY
    write: str = ""
    """The value for that field that should fix it."""
    subject: str = "{subject}"
    unless: str = ""
    """What would let Triton load it that the repository does not show. It then only warns."""
    loads: bool = False
    """Triton loads the model anyway, and only some requests fail. It only warns."""


@dataclass(frozen=True)
class Table:
    """The rules of one of Triton's functions."""

    source: str
    """The repository of triton-inference-server, the file in its ``src``, and the function."""
    parts: str | Callable[[TritonModel], Iterable[Part]]
    """What each rule is applied to: the messages at a dotted path, or the whole for none."""
    rules: Sequence[Rule]
    backends: Sequence[str] = ()
    """The only ones for which it holds."""


def broken(model: TritonModel, tables: Iterable[Table]) -> Iterator[tuple[Rule, Problem]]:
    """Yields each rule that the model breaks.

    For one field and subject, only a table's first rule counts, and none after a failure.
    """
    failed: set[tuple[Keys, str]] = set()
    for table in tables:
        seen = set(failed)
        for part, rule in itertools.product(_parts(model, table), table.rules):
            if not (found := rule.when(part)):
                continue
            at = part.having(found=found)
            path = [name for name in _fill(rule.field, at).split(".") if name]
            inner: Keys = tuple(key for name in path for key in (name, 0))
            place = (*part.keys, *inner[:-1]), _fill(rule.subject, at)
            if place not in seen and not _is_filled_in_later(part, path):
                yield rule, (problem := _problem(rule, at, *place))
                failed.update([place] if problem.certain else [])
            seen.add(place)


def _parts(model: TritonModel, table: Table) -> Iterable[Part]:
    if table.backends and model.backend not in table.backends:
        return ()
    if isinstance(table.parts, str):
        return model.whole.parts(table.parts) if table.parts else [model.whole]
    return table.parts(model)


def _is_filled_in_later(part: Part, path: Sequence[str]) -> bool:
    """Whether the field holds a placeholder such as ``"${name}"``."""
    value = part.fields
    for name in path:
        value = getattr(value, name, None)
    values = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    return any(isinstance(each, str) and _PLACEHOLDER.search(each) for each in values)


def _problem(rule: Rule, part: Part, keys: Keys, subject: str) -> Problem:
    model, kind, cause = part.model, rule.kind, _fill(rule.cause, part)
    harm = "Triton will not load the model"
    if model.is_ensemble:
        harm = f"Triton will not load the ensemble {model.file.folder}".strip()
        kind, subject = f"ensemble-{kind}", f"{model.file.folder} {subject}".strip()
    elif model.backend == ORT and isinstance(part, Binding) and part.role in ("state", "batch"):
        # That backend only counts these when it loads.
        harm = harm if kind == "twice" else "Triton can serve no request"
    harm += f" unless {rule.unless}" if rule.unless else ""
    sentences = [f"{cause}.", *([] if rule.loads else [f"{harm}."]), f"{_fill(rule.fix, part)}."]
    summary = cause[0].lower() + cause[1:] if cause[1].islower() else cause
    value = _fill(rule.write, part)
    return Problem(
        model.file.at(*keys),
        kind,
        subject,
        textwrap.shorten(summary.replace("`", ""), 72, placeholder="…"),
        " ".join(sentences),
        certain=not (rule.unless or rule.loads),
        write=(str(keys[-1]), value) if value else None,
    )


class _Wording(string.Formatter):
    """Takes a part's attributes, and knows the formats of ``_FORMATS``."""

    def get_value(self, key: int | str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return getattr(args[0], str(key))

    def format_field(self, value: Any, format_spec: str) -> str:
        return _FORMATS[format_spec](value)


def _batching(model: TritonModel) -> str:
    if model.batches and not model.written.max_batch_size:
        return "Auto-complete turns batching on, which adds an axis in front"
    return "Triton adds the batch in front" if model.batches else "Batching is off"


_FORMATS: dict[str, Callable[[Any], str]] = {
    "": str,
    "and": lambda items: listing(list(items)),
    "type": lambda number: type_name(number) if number else "of no type",
    "spec": TensorSpec.describe,
    "batching": _batching,
    "quoted": lambda text: json.dumps(text, ensure_ascii=False) if text else "",
    # `dims` may not be empty.
    "dims": lambda shape: f"dims: {shape}" if shape else "dims: [1] reshape: { shape: [] }",
}
_fill = _Wording().format
