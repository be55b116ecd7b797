"""The text of a first config."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from trt_ci.config.python import Python
from trt_ci.config.schema import DEFAULT_TARGET
from trt_ci.render.escape import clip, visible
from trt_ci.results import Key, Record
from trt_ci.vocabulary import Conversion
from trt_runner.models.facts import ModelFacts

_PLAIN = re.compile(r"(?!(?:true|false|null)$)[A-Za-z_][\w/.-]*", re.ASCII | re.IGNORECASE)
_MOST_INPUTS_SHOWN = 8
_MOST_VERSIONS = 4
_OPENING = """\
# What trtbot checks on each pull request. `trtbot check` does the same on this machine.
# Sizes with no source named are guesses that run. Put in the ones that you deploy with.
models:
"""
_DIFFERS = (
    "The export writes other bytes than the committed file, so only that file is checked. "
    "To check each change to its source too, stop tracking it and turn on `export`."
)
_TARGETS = """
# Each target is one check run. With none, there is one, on any runner.
# targets:
#   quick: {runs_on: cpu, backend: tensorrt-rtx, tensorrt: "10.3"}  # the version that you deploy to
#   l4: {runs_on: l4, backend: tensorrt, gpu: true, needs: quick}
"""
_CLOSING = """
# A known failure that must not block a merge.
# rules:
#   - match: "*/accuracy/int8*"
#     action: xfail
#     reason: INT8 is not calibrated yet
"""


class Entry(Record):
    path: str
    facts: ModelFacts | None = None
    triton: str | None = None
    trtexec: str | None = None
    precisions: list[Conversion] = []
    settings: list[tuple[list[Key], Any]] = []
    """By their keys below the model: ``dims`` and a name, or ``inputs``, a name and a key."""
    remark: str = ""
    """What its author should know."""


@dataclass(frozen=True)
class Setup:
    """The config's keys for what comes before the exports."""

    python: Python | None = None
    fetch: str = ""
    """The command that fetches the weights."""
    packages: tuple[str, ...] = ()
    """To add over the environment at hand, where there is no ``python``."""

    @property
    def prepare(self) -> str | None:
        install = f"python -m pip install -q {shlex.join(self.packages)}" if self.packages else ""
        return " && ".join(filter(None, [install, self.fetch])) or None


@dataclass(frozen=True)
class Export:
    command: str
    depends_on: list[str]
    failure: str
    active: bool = True
    """False if it is only a comment, since it writes another file than the committed one."""


@dataclass(frozen=True)
class Draft:
    entries: dict[str, Entry]
    exports: dict[str, Export]
    """By model."""
    setup: Setup
    setup_in_use: bool
    declared: Python | None
    """What a runner would install, where the exports ran in the environment at hand."""
    versions: dict[str, str]
    """Each TensorRT version, with the file that names it."""
    remarks: list[str]

    def all_remarks(self) -> Iterator[str]:
        for name, entry in self.entries.items():
            yield from [f"{name}: {entry.remark}"] if entry.remark else []
            if name in self.exports and not self.exports[name].active:
                yield f"{name}: {_DIFFERS}"
        yield from self.remarks


def config_text(draft: Draft) -> str:
    blocks = [
        "".join(f"  {line}\n" for line in (*_lines(name, entry), *_export(draft, name)))
        for name, entry in draft.entries.items()
    ]
    rest = "".join(f"{line}\n" for line in (*_preparation(draft), *_targets(draft)))
    return _OPENING + "\n".join(blocks) + rest + ("" if draft.versions else _TARGETS) + _CLOSING


def _export(draft: Draft, name: str) -> Iterator[str]:
    if export := draft.exports.get(name):
        off = "" if export.active else "# "
        if remark := export.failure or ("" if export.active else _DIFFERS):
            yield f"  # {_comment(remark)}"
        yield f"  {off}export: {_flow(export.command)}"
        if export.depends_on:
            yield f"  {off}depends_on: {_flow(export.depends_on)}  # what it was seen to read"


def _preparation(draft: Draft) -> Iterator[str]:
    setup, off = draft.setup, "" if draft.setup_in_use else "# "
    if setup.python:
        yield from ("", "# Each side's exports run with that side's own packages.")
        yield f"{off}python: {_flow(setup.python.model_dump(exclude_defaults=True))}"
    elif draft.exports:
        yield from ("", "# The export ran in the environment at hand. A runner needs its packages.")
        if draft.declared:
            yield f"# python: {_flow(draft.declared.model_dump(exclude_defaults=True))}"
    if setup.prepare:
        yield from ("", "# Fetches what each side lacks.", f"{off}prepare: {_flow(setup.prepare)}")


def _targets(draft: Draft) -> Iterator[str]:
    if draft.remarks:
        yield from ("", *(f"# {_comment(remark)}" for remark in draft.remarks))
    if draft.versions:
        yield from ("", "# Each target is one check run.", "targets:")
    for version, file in list(draft.versions.items())[:_MOST_VERSIONS]:
        name = DEFAULT_TARGET if len(draft.versions) == 1 else f"trt-{version}".replace(".", "-")
        yield f'  {name}: {{tensorrt: "{version}"}}  # as in {_comment(file)}'


def _comment(text: str) -> str:
    return clip(visible(text), 400)


def _lines(name: str, entry: Entry) -> Iterator[str]:
    yield f"{_flow(name)}:"
    yield f"  path: {_flow(entry.path)}"
    for key in ("trtexec", "triton", "precisions"):
        if given := getattr(entry, key):
            yield f"  {key}: {_flow(['fp32', *given] if key == 'precisions' else given)}"
    inputs = entry.facts.inputs[:_MOST_INPUTS_SHOWN] if entry.facts else []
    remarks = [*(f"Takes {spec.name}: {spec.describe()}" for spec in inputs), entry.remark]
    yield from (f"  # {_comment(remark)}" for remark in remarks if remark)
    for section, hint in (("dims", "min, opt, max"), ("inputs", "the values of shape inputs")):
        settings = [(keys[1:], value) for keys, value in entry.settings if keys[0] == section]
        if settings:
            yield f"  {section}:  # {hint}"
        for (first, *below), value in settings:
            yield f"    {_flow(first)}: {_flow({below[0]: value} if below else value)}"
    if entry.facts and entry.facts.precision == "fp32" and not (entry.trtexec or entry.precisions):
        yield "  # precisions: [fp32, fp16]  # also bf16 and int8"


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN.fullmatch(value):
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in quoted)
