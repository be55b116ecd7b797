"""Reads a ``config.pbtxt`` with Triton's own schema, and knows the line of each field."""

import difflib
import functools
import importlib.util
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from google.protobuf import text_format

from trt_ci.errors import TrtbotError
from trt_ci.results import Key, Location
from trt_runner.isolation.paths import locate
from trt_runner.suites.contract.triton import messages
from trt_runner.suites.contract.triton.messages import Problem
from trt_runner.workspace.triton_layout import MOST_CONFIG_BYTES

Keys = tuple[Key, ...]

_STRING_OR_COMMENT = r"""#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_TOKEN = re.compile(rf"{_STRING_OR_COMMENT}|[\w.+-]+|\S")
_PLACEHOLDER = re.compile(r"\$\{?\w|\{\{|\{%")
# Python's parser takes some of these, and Triton's takes none: other spaces, +1 and 1_000.
_FOREIGN = re.compile(rf"{_STRING_OR_COMMENT}|([^\t-\r -~]|(?<![\w.])(?:\+\d+|\d+_\d+))")
_UNKNOWN_FIELD = re.compile(r'Message type "([\w.]+)" has no field named "(\w+)"')


@dataclass(frozen=True)
class ConfigFile:
    path: str
    text: str
    config: Any
    """Triton's ``ModelConfig``. None if the text does not parse."""
    problems: list[Problem]

    @property
    def folder(self) -> str:
        return PurePosixPath(self.path).parent.name

    @functools.cached_property
    def _places(self) -> tuple[dict[Keys, int], dict[Keys, Keys]]:
        return _field_lines(self.text)

    def at(self, *keys: Key) -> Location:
        """Returns the line of a field such as ``"input", 0, "dims"``, or of the nearest around it.

        An entry of a map goes by its key, as a string.
        """
        lines, entries = self._places
        place: Keys = ()
        for key in keys:
            if (inner := entries.get((*place, key), (*place, key))) not in lines:
                break
            place = inner
        return Location(path=self.path, line=lines.get(place, 1))


@functools.cache
def schema() -> Any:
    """Loads Triton's schema by its path, since the package around it would import gRPC."""
    package = importlib.util.find_spec("tritonclient")
    if package and package.origin:
        file = Path(package.origin).parent / "grpc/model_config_pb2.py"
        if (spec := importlib.util.spec_from_file_location(file.stem, file)) and spec.loader:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    raise TrtbotError("Triton's schema is not installed. Run `pip install tritonclient`.")


def leading_integer(text: str) -> int | None:
    """Returns what C++'s ``stoi`` reads, which ignores whatever follows the number."""
    found = re.match(r"\s*[+-]?[0-9]{1,100}", text)
    return int(found[0]) if found else None


def type_name(data_type: int) -> str:
    known = schema().DataType
    return str(known.Name(data_type) if data_type in known.values() else data_type)


def read(root: Path, path: str) -> ConfigFile:
    with locate(root, path).open("rb") as file:
        content = file.read(MOST_CONFIG_BYTES + 1)
    if len(content) > MOST_CONFIG_BYTES:
        return ConfigFile(path, "", None, [messages.too_large(Location(path=path, line=1))])
    return parse(path, content.decode(errors="replace"))


def parse(path: str, text: str) -> ConfigFile:
    if foreign := next((match for match in _FOREIGN.finditer(text) if match[1]), None):
        at = Location(path=path, line=text.count("\n", 0, foreign.start()) + 1)
        problem = messages.template(at) if _is_template(text) else None
        return ConfigFile(path, text, None, [problem or messages.foreign_text(at, foreign[1])])
    try:
        return ConfigFile(path, text, text_format.Parse(text, schema().ModelConfig()), [])
    except text_format.ParseError as error:
        return _despite(error, path, text)


def _is_template(text: str) -> bool:
    return bool(_PLACEHOLDER.search(re.sub(_STRING_OR_COMMENT, "", text)))


def _despite(error: text_format.ParseError, path: str, text: str) -> ConfigFile:
    """Returns what can still be read. A template, or a later Triton's field, is no mistake."""
    at = Location(path=path, line=error.GetLine() or 1)
    if _is_template(text):
        return ConfigFile(path, text, None, [messages.template(at)])
    if not (unknown := _UNKNOWN_FIELD.search(str(error))):
        reason = re.sub(r"^\d+:\d+ : (?:'.*?': )?", "", str(error), flags=re.DOTALL)
        return ConfigFile(path, text, None, [messages.malformed(at, reason[:300].rstrip("."))])
    owner, field = unknown.groups()
    known = schema().DESCRIPTOR.pool.FindMessageTypeByName(owner).fields_by_name
    if meant := difflib.get_close_matches(field.lower(), list(known), 1, 0.75):
        return ConfigFile(path, text, None, [messages.misspelled(at, field, meant[0])])
    try:
        config = text_format.Parse(text, schema().ModelConfig(), allow_unknown_field=True)
    except text_format.ParseError as later:
        return _despite(later, path, text)
    return ConfigFile(path, text, config, [messages.unknown_field(at, field)])


def _field_lines(text: str) -> tuple[dict[Keys, int], dict[Keys, Keys]]:
    """Returns the line of each field, and the position of each map entry by its key.

    Protobuf's parser for Python keeps no positions.
    """
    lines: dict[Keys, int] = {}
    entries: dict[Keys, Keys] = {}
    seen: Counter[Keys] = Counter()
    inside: Keys = ()
    field = ""
    tokens = [
        (token, number)
        for number, line in enumerate(text.split("\n"), 1)
        for token in _TOKEN.findall(line)
        if not token.startswith("#")
    ]
    for (token, number), (following, _) in zip(tokens, [*tokens[1:], ("", 0)], strict=False):
        if token.isidentifier() and following in (":", "{", "<", "["):
            field = token
            lines.setdefault((*inside, field), number)
        elif token in ("{", "<"):
            inside = (*inside, field)
            seen[inside] += 1
            inside = (*inside, seen[inside] - 1)
            lines[inside] = number
        elif token in ("}", ">") and inside:
            inside, field = inside[:-2], str(inside[-2])
        elif field == "key" and token not in ":,;":
            key = (*inside[:-1], token.strip("\"'"))
            entries[key] = inside
    return lines, entries
