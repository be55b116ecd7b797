"""Reads a config as people save it, and explains by line what is wrong with it."""

import difflib
import functools
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from trt_ci.config.schema import MAX_MODELS, Config, Model
from trt_ci.errors import ConfigError, UsageError
from trt_ci.formats import is_program
from trt_ci.results import Key

CONFIG_PATHS = (".github/trtbot.yml", ".github/trtbot.yaml", "trtbot.yml", "trtbot.yaml")
MAX_CONFIG_BYTES = 256 * 1024
MAX_VALUES = 100_000
MAX_CHARACTERS = 16 * MAX_CONFIG_BYTES
MAX_DEPTH = 30
_MOST_EXPLAINED = 50
"""Finding an error's line and hint is slow, and a config can hold thousands."""


@dataclass(frozen=True)
class ConfigFile:
    """A parsed config, with what it takes to point at its lines and to edit them."""

    path: str
    text: str
    root: Node | None
    config: Config

    def line_of(self, *keys: Key) -> int:
        """Returns the line of the entry at ``keys``, or of the nearest one above it."""
        return _line_of(self.root, keys)


def read_config(content: bytes, path: str) -> ConfigFile:
    """Parses the bytes of the config at ``path``. Raises ``ConfigError``."""
    if len(content) > MAX_CONFIG_BYTES:
        raise _error(path, 1, f"a config may have at most {MAX_CONFIG_BYTES // 1024} KiB")
    text = decode(content, path)
    root = compose(text, path)
    data = _Expansion(path).plain(root) if root else {}
    try:
        return ConfigFile(path, text, root, Config.model_validate(data))
    except ValidationError as error:
        raise _explain(error.errors(), root, path) from None


def valid_part(content: bytes, path: str) -> Config:
    """Returns what an invalid config still says, with keys respelled and bad entries left out."""
    data = _readable_part(content, path)
    for _attempt in range(_MOST_EXPLAINED):
        try:
            return Config.model_validate(data)
        except ValidationError as error:
            first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        holder, keys = {"": data}, ["", *first["loc"]]
        section: Any = holder
        while len(keys) > 1 and _has(section[keys[0]], keys[1]):
            section = section[keys.pop(0)]
        if section is holder:
            break
        value = section.pop(keys[0])
        if first["type"] == "extra_forbidden" and (meant := _meant(first["loc"])):
            section.setdefault(meant, value)
    return Config()


def _has(section: object, key: Key) -> bool:
    if isinstance(section, list):
        return isinstance(key, int) and key < len(section)
    return isinstance(section, dict) and key in section


def _readable_part(content: bytes, path: str) -> Any:
    """Returns a config's data without the lines that are no valid YAML."""
    try:
        text = decode(content, path)
    except ConfigError:
        text = content.decode(errors="replace")
    lines = text.expandtabs(4).splitlines()
    for _attempt in range(_MOST_EXPLAINED):
        try:
            root = compose("\n".join(lines), path)
            return _Expansion(path).plain(root) if root else {}
        except ConfigError as error:
            # A bracket or a quote that is left open is noticed only some lines later.
            unclosed = (n for n, line in enumerate(lines[: error.line]) if _is_unclosed(line))
            del lines[next(unclosed, min(error.line, len(lines)) - 1)]
    return {}


def _is_unclosed(line: str) -> bool:
    opened = sum(map(line.count, "[{")) > sum(map(line.count, "]}"))
    return opened or line.count('"') % 2 == 1


def models_found(paths: Iterable[str]) -> dict[str, Model]:
    """Returns the models among the tracked files, for a config that lists none."""
    files = sorted(PurePosixPath(p) for p in paths if p.lower().endswith((".onnx", ".pt2")))
    # A program takes no name from an ONNX model.
    found = sorted(files, key=is_program)
    if len(found) > MAX_MODELS:
        raise UsageError(
            f"Found {len(found)} .onnx and .pt2 files, and the limit is {MAX_MODELS}. "
            "List the ones to check in trtbot.yml."
        )
    stems = [(path.stem, path.suffix.lower()) for path in found]
    models: dict[str, Model] = {}
    for path in found:
        alone = stems.count((path.stem, path.suffix.lower())) == 1
        name = path.stem if alone else str(path.with_suffix(""))
        name += ".pt2" if name in models and is_program(path) else ""
        name = re.sub(r"[/\\*?\[\]\x00-\x1f]", "-", name)[-90:]
        if name in models:
            name = f"{name}-{len(models)}"
        models[name] = Model.model_construct(path=str(path))
    return models


def decode(content: bytes, path: str) -> str:
    """Returns the text without its byte order mark. YAML tells its encodings apart as JSON does."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise _error(path, line, "this line is not valid UTF-8; save the file as UTF-8") from None


def child(node: Node | None, key: Key) -> tuple[Node, Node] | None:
    """Returns the nodes of one entry's key and value. A list item is its own key."""
    if isinstance(node, MappingNode):
        return next(((k, v) for k, v in node.value if k.value == str(key)), None)
    if isinstance(node, SequenceNode) and isinstance(key, int) and key < len(node.value):
        return node.value[key], node.value[key]
    return None


def _line_of(node: Node | None, keys: Sequence[Key]) -> int:
    line = 1
    for key in keys:
        if not (entry := child(node, key)):
            break
        line, node = entry[0].start_mark.line + 1, entry[1]
    return line


def _error(path: str, line: int, cause: str) -> ConfigError:
    return ConfigError(f"{path}:{line}: {cause}.", path=path, line=line)


def compose(text: str, path: str) -> Node | None:
    try:
        # Pasted text often has no-break spaces, which YAML takes for part of a key.
        root: Node | None = YAML(typ="safe", pure=True).compose(text.replace("\xa0", " "))
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = f"not valid YAML: {error.problem}"
        if "'\\t'" in cause:
            cause = "YAML does not allow tabs here; use spaces"
        elif "escape" in cause:
            cause += "; in double quotes a backslash is an escape, so write / or drop the quotes"
        elif "alias" in f"{cause} {error.context}":
            cause += "; put a value that starts with * in quotes"
        raise _error(path, line, cause) from None
    except YAMLError as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise _error(path, line, f"not valid YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise _error(path, 1, f"values nest more than {MAX_DEPTH} deep") from None
    return root


class _Expansion:
    """Turns YAML nodes into plain data, within limits that stop an alias bomb."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._values = 0
        self._characters = 0
        self._constructor = YAML(typ="safe", pure=True).constructor

    def plain(self, node: Node, depth: int = 0) -> Any:
        self._values += 1
        if depth > MAX_DEPTH:
            raise self._reject(node, f"values or aliases nest more than {MAX_DEPTH} deep")
        if self._values > MAX_VALUES:
            raise self._reject(node, f"aliases expand to more than {MAX_VALUES:,} values")
        if isinstance(node, SequenceNode):
            return [self.plain(item, depth + 1) for item in node.value]
        if isinstance(node, MappingNode):
            return self._mapping(node, depth)
        self._count_text(node)
        return self._scalar(node)

    def _count_text(self, node: Node) -> None:
        self._characters += len(node.value)
        if self._characters > MAX_CHARACTERS:
            raise self._reject(node, f"aliases expand to more than {MAX_CHARACTERS:,} characters")

    def _scalar(self, node: Node) -> Any:
        if str(node.tag).rpartition(":")[2] not in ("null", "bool", "int", "float"):
            if re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", node.value):
                raise self._reject(node, "a backslash in double quotes is an escape; write /")
            return node.value
        try:
            return self._constructor.construct_object(node)
        except (ValueError, KeyError):
            raise self._reject(node, f"cannot read the value {node.value[:40]!r}") from None

    def _mapping(self, node: MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self._reject(key, "a key must be plain text")
            self._count_text(key)
            content = self.plain(value, depth + 1)
            if key.value == "<<":
                for source in content if isinstance(content, list) else [content]:
                    if not isinstance(source, dict):
                        raise self._reject(key, "<< can merge only mappings")
                    merged |= {k: v for k, v in source.items() if k not in merged}
            elif key.value in own:
                raise self._reject(key, f"{key.value!r} is given twice; keep one")
            else:
                own[key.value] = content
        return merged | own

    def _reject(self, node: Node, cause: str) -> ConfigError:
        return _error(self._path, node.start_mark.line + 1, cause)


_schema = functools.cache(Config.model_json_schema)


def _known_keys(location: Sequence[Key]) -> list[str]:
    """Returns the keys that the section at ``location`` accepts."""
    schema = _schema()

    def section(part: dict[str, Any]) -> dict[str, Any]:
        part = part.get("anyOf", [part])[0]
        found: dict[str, Any] = schema["$defs"].get(part.get("$ref", "").split("/")[-1], part)
        return found

    here = schema
    for key in location:
        inner = here.get("properties", {}).get(key) or here.get("additionalProperties")
        here = section(inner or here.get("items", {}))
    return list(here.get("properties", {}))


def _meant(location: Sequence[Key]) -> str | None:
    """Returns the known key that the one at ``location`` is a misspelling of."""
    typed = str(location[-1]).lower().replace("-", "_")
    return next(iter(difflib.get_close_matches(typed, _known_keys(location[:-1]), n=1)), None)


def _explain(errors: list[ErrorDetails], root: Node | None, path: str) -> ConfigError:
    problems: list[tuple[int, str]] = []
    corrections: list[tuple[int, str, str]] = []
    misspelled: set[tuple[Key, ...]] = set()
    # Unknown keys come first, so that a misspelled key is not also called missing.
    errors = sorted(errors, key=lambda error: error["type"] != "extra_forbidden")
    for error in errors[:_MOST_EXPLAINED]:
        location = tuple(key for key in error["loc"] if key != "[key]")
        line, where = _line_of(root, location), ".".join(map(str, location)) or "the config"
        if error["type"] == "extra_forbidden":
            typed, known, meant = str(location[-1]), _known_keys(location[:-1]), _meant(location)
            hint = f"Did you mean {meant!r}?" if meant else f"Known here: {', '.join(known)}."
            problems.append((line, f"{where}: unknown key {typed!r}. {hint}"))
            if meant:
                corrections.append((line, typed, meant))
                misspelled.add((*location[:-1], meant))
        elif location not in misspelled:
            problems.append((line, f"{where}: {_cause(error)}."))
    problems = sorted(set(problems))[:10]
    message = "\n".join(f"{path}:{line}: {text}" for line, text in problems)
    return ConfigError(message, path=path, line=problems[0][0], corrections=tuple(corrections))


def _cause(error: ErrorDetails) -> str:
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "missing":
        return "this is required"
    wanted = error["msg"][0].lower() + error["msg"][1:]
    if error["type"] in ("model_type", "dict_type"):
        wanted = "expected lines of `key: value`"
    elif error["type"] == "string_pattern_mismatch" and not str(error["input"]).strip():
        return "this must not be empty"
    given = error["input"]
    return wanted if isinstance(given, dict) else f"{wanted}, not {repr(given)[:60]}"
