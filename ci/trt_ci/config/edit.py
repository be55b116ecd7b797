"""Edits a config's text in place, so that its comments, style and line ends stay."""

import json
import re
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node, ScalarNode, SequenceNode

from trt_ci.config.file import ConfigFile, child, compose
from trt_ci.results import ConfigChange, Key

_PLAIN = re.compile(r"[A-Za-z_/][\w/.=-]*(?: [\w.]+)*")
_KEYWORDS = ("true", "false", "null")


class EditError(Exception):
    """The config is written in a way that this edit cannot follow."""


def edit_config(file: ConfigFile, change: ConfigChange) -> str:
    values = [part for keys, value in change.values for part in _by_key(file.root, keys, value)]
    ending = "\r\n" if "\r\n" in file.text else "\n"
    text = file.text.replace("\r\n", "\n")
    closed = text.endswith("\n")
    text += "" if closed else "\n"
    # Later items go first, so that the indices of earlier ones still hold.
    removals = sorted((tuple(keys) for keys, value in values if value is None), reverse=True)
    for item in removals:
        text = _remove(text, compose(text, file.path), item)
    for keys, value in values:
        if value is not None:
            text = _set(text, compose(text, file.path), keys, value)
    for keys, name in change.renames:
        if (entry := _entry(compose(text, file.path), keys)) is None:
            raise EditError("there is no such entry")
        text = text[: entry[0].start_mark.index] + _flow(name) + text[entry[0].end_mark.index :]
    return (text if closed else text.removesuffix("\n")).replace("\n", ending)


def _entry(root: Node | None, keys: Sequence[Key]) -> tuple[Node, Node] | None:
    entry = None
    for key in keys:
        if (entry := child(root, key)) is None:
            break
        root = entry[1]
    return entry


def _by_key(root: Node | None, keys: list[Key], value: Any) -> list[tuple[list[Key], Any]]:
    """Splits a new value into its keys where the old one is a mapping, so that it stays one."""
    entry = _entry(root, keys) if value is not None else None
    if not (entry and isinstance(entry[1], MappingNode)):
        return [(keys, value)]
    if isinstance(value, list):
        value = dict(zip(("min", "opt", "max"), value, strict=False))
    return [([*keys, key], item) for key, item in value.items()]


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(k)}: {_flow(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _KEYWORDS:
        return value
    return json.dumps(value, ensure_ascii=False)


def _nested(keys: Sequence[Key], value: Any) -> Any:
    for key in reversed(keys):
        value = {key: value}
    return value


def _block(keys: Sequence[Key], value: Any, column: int, step: int) -> str:
    """Returns a new line for each of the keys, and the value in flow style."""
    indent = " " * column
    if len(keys) == 1:
        return f"{indent}{_flow(keys[0])}: {_flow(value)}\n"
    return f"{indent}{_flow(keys[0])}:\n" + _block(keys[1:], value, column + step, step)


def _is_block(node: Node) -> bool:
    return isinstance(node, CollectionNode) and not node.flow_style


def _end(text: str, node: Node) -> int:
    """Returns where a node's own text ends. A block's end mark lies past later comments."""
    if _is_block(node):
        parts = [
            part for item in node.value for part in (item if isinstance(item, tuple) else [item])
        ]
        if isinstance(node, MappingNode) and _is_empty(node.value[-1][1]):
            parts.pop()
        return max(_end(text, part) for part in parts)
    return len(text[: node.end_mark.index].rstrip())


def _is_empty(node: Node) -> bool:
    return isinstance(node, ScalarNode) and node.value == "" and not node.style


def _line_after(text: str, index: int) -> int:
    return text.index("\n", index) + 1


def _set(text: str, root: Node | None, keys: Sequence[Key], value: Any) -> str:
    if root is None:
        return text + _block(keys, value, 0, 2)
    node, owner, step = root, root, 2
    while keys and (entry := child(node, keys[0])):
        if entry[1].start_mark.index < entry[0].start_mark.index:
            return _replace_alias(text, entry, keys[1:], value)
        if isinstance(entry[1], MappingNode) and _is_block(entry[1]):
            step = entry[1].start_mark.column - entry[0].start_mark.column or step
        (owner, node), keys = entry, keys[1:]
    if keys and _is_empty(node):
        at = _line_after(text, owner.end_mark.index)
        return text[:at] + _block(keys, value, owner.start_mark.column + step, step) + text[at:]
    if not keys or not isinstance(node, CollectionNode):
        return _replace(text, owner, node, _nested(keys, value))
    if node.flow_style:
        at = len(text[: node.end_mark.index - 1].rstrip().removesuffix(","))
        return (
            f"{text[:at]}{', ' if node.value else ''}{_flow(_nested(keys, value))[1:-1]}{text[at:]}"
        )
    at = _line_after(text, _end(text, node))
    first = node.value[0][0] if isinstance(node, MappingNode) else node
    return text[:at] + _block(keys, value, first.start_mark.column, step) + text[at:]


def _replace_alias(text: str, entry: tuple[Node, Node], keys: Sequence[Key], value: Any) -> str:
    """Writes the value out in place of an alias, so that the anchor's other users keep theirs."""
    alias = re.compile(r"\s*:\s*(\*[^\s,\]}]+)").match(text, entry[0].end_mark.index)
    if not alias:
        raise EditError("the entry is an alias in a place that cannot be rewritten")
    content = here = {"": YAML(typ="safe", pure=True).constructor.construct_document(entry[1])}
    *way, last = ["", *map(str, keys)]
    for key in way:
        here = here.setdefault(key, {})
    here[last] = value
    return text[: alias.start(1)] + _flow(content[""]) + text[alias.end(1) :]


def _replace(text: str, owner: Node, node: Node, value: Any) -> str:
    """Changes only the scalars that differ, where the new value has the old one's form."""
    if isinstance(node, ScalarNode) and node.value == str(value):
        return text
    if isinstance(node, SequenceNode) and isinstance(value, list) and len(value) == len(node.value):
        for item, new in reversed(list(zip(node.value, value, strict=True))):
            text = _replace(text, item, item, new)
        return text
    if _is_empty(node):
        at = text.index(":", owner.end_mark.index) + 1
        return f"{text[:at]} {_flow(value)}{text[at:]}"
    if _is_block(node) and owner is not node:
        if "#" in text[owner.end_mark.index : _end(text, node)]:
            raise EditError("replacing the entry would lose a comment")
        return f"{text[: owner.end_mark.index]}: {_flow(value)}{text[_end(text, node) :]}"
    return text[: node.start_mark.index] + _flow(value) + text[_end(text, node) :]


def _remove(text: str, root: Node | None, keys: Sequence[Key]) -> str:
    """Removes an item of a top-level list, and the list's key with its last item."""
    name, index = keys
    entry = child(root, name)
    item = child(entry[1], index) if entry else None
    if not (entry and item and root):
        raise EditError("there is no such item")
    (key, items), end = entry, _end(text, item[1])
    if len(items.value) == 1 and _is_block(root):
        start = text.rfind("\n", 0, key.start_mark.index) + 1
        return text[:start] + text[_line_after(text, _end(text, items)) :]
    if _is_block(items):
        start = text.rfind("\n", 0, text.rindex("-", 0, item[1].start_mark.index)) + 1
        return text[:start] + text[_line_after(text, end) :]
    return text[: item[1].start_mark.index] + re.sub(r"^\s*,\s*", "", text[end:])
