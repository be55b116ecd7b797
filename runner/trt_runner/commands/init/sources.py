"""Reads the files in which a repository says how it installs, exports and builds its models."""

import html
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from markdown_it import MarkdownIt
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode

from trt_runner.workspace.build_scripts.formats import commands_in
from trt_runner.workspace.git.listing import nameable, walk
from trt_runner.workspace.git.program import Git, is_repository
from trt_runner.workspace.tree import Tree

NOT_SHIPPED = re.compile(
    r"(^|/)(tests?/|tests\.py|test_|conftest|test_?data/|fixtures/|third_party/|vendor/)"
)
_KINDS = {
    "readme": r"^readme(\.md|\.rst|\.txt)?$",
    "makefile": r"(^|/)(gnu)?makefile$",
    "workflow": r"^\.github/workflows/.*\.ya?ml$|^\.gitlab-ci\.yml$",
    "script": r"\.(ba)?sh$",
    "dockerfile": r"(docker|container)file[^/]*$",
    "page": r"^(?!.*(change|history|release)).*\.(md|rst)$",
}
"""In the order of their authority."""
_PLACEHOLDER = re.compile(r"<([\w][\w ./-]*)>|(?<![$\w{])\{([\w/.-]+)\}")
_OPTIONAL = re.compile(r"(?<=\s)\[-[^\]\n]*\]")
_PROMPT = re.compile(r"^[ \t]*(?:(?:\(\w+\) *)?[$>%] +|!(?=\w))", re.MULTILINE)


def kind_of(name: str) -> str:
    """Returns the kind of a file that may hold commands, or nothing for any other."""
    return next((kind for kind, like in _KINDS.items() if re.search(like, name.lower())), "")


@dataclass(frozen=True)
class Line:
    """One command that the repository shows or runs."""

    file: str
    number: int
    words: list[str]
    folders: list[str]
    """Where it may be meant to run, the likeliest first."""


@dataclass(frozen=True)
class Sources:
    tree: Tree

    @cached_property
    def files(self) -> list[str]:
        """The files that git does not ignore, apart from tests and others' code."""
        root, new = self.tree.root, set(self.present)
        if is_repository(root):
            new &= set(Git(root).entries("ls-files", "-o", "--exclude-standard"))
        return [name for name in sorted({*self.tree.files, *new}) if not NOT_SHIPPED.search(name)]

    @cached_property
    def present(self) -> list[str]:
        """All files, the ignored ones too."""
        return nameable(self.tree.root, walk(self.tree.root)[0])

    @cached_property
    def documents(self) -> list[str]:
        """The files that may hold commands, by authority."""
        order = list(_KINDS)
        return sorted(
            filter(kind_of, self.files), key=lambda n: (order.index(kind_of(n)), n.count("/"))
        )

    @cached_property
    def lines(self) -> list[Line]:
        return [line for name in self.documents for line in self._lines_of(name)]

    def text(self, name: str) -> str:
        return self.tree.text(name) or ""

    def has(self, name: str) -> bool:
        """Whether the tree has this file or folder, or DVC would fetch it."""
        return posixpath.normpath(name) in self._paths

    @cached_property
    def _paths(self) -> set[str]:
        names = {*self.present, *(name.removesuffix(".dvc") for name in self.present)}
        return names | {n[: m.start()] for n in names for m in re.finditer("/", n)} | {"."}

    def shell_text(self, name: str) -> str:
        """Returns a document's commands, each on the line that it has there."""
        kind, text = kind_of(name), self.text(name)
        if kind not in ("readme", "page", "workflow"):
            return text
        shell = ""
        for start, code in _steps(text) if kind == "workflow" else _shown_code(name, text):
            shell += "\n" * (start - shell.count("\n")) or ";"
            # An apostrophe in what is no shell code would quote all that follows it.
            for line in re.findall(r"(?:.*\\\n)*.*\n?", re.sub(r"\\ +\n", "\\\\\n", code)):
                bare = re.sub(r"""'[^']*'|"[^"]*"|#.*""", "", line)
                shell += "\n" * line.count("\n") if re.search("['\"`]", bare) else line
        return shell

    def _lines_of(self, name: str) -> Iterator[Line]:
        kind, beside = kind_of(name), posixpath.dirname(name) or "."
        usual = [".", beside] if kind in ("script", "workflow") else [beside, "."]
        entered: list[str] = []
        for command in commands_in(name, self.shell_text(name)):
            folders = list(dict.fromkeys([*entered, *usual]))
            if command.words[:1] == ["cd"]:
                # The first part of `cd NAME/tools` may be that of the clone.
                goal = "".join(command.words[1:2])
                goals = (goal, goal.partition("/")[2])
                places = (posixpath.normpath(f"{f}/{g}") for g in goals if g for f in folders)
                entered = list(filter(self.has, places))[:1]
            elif command.words:
                yield Line(name, command.line, command.words, folders)


def _shown_code(name: str, text: str) -> Iterator[tuple[int, str]]:
    """Yields a page's blocks and spans of code, each with the number of lines above it."""
    found = [(0, re.sub(r"(?m)^\S.*", "", text))] if not name.lower().endswith(".md") else []
    for token in [] if found else MarkdownIt().parse(text):
        above = token.map[0] if token.map else 0
        if token.type in ("fence", "code_block"):
            found.append((above + (token.type == "fence"), token.content))
        if token.type in ("html_block", "inline"):
            blocks = re.findall(r"<(?:pre|code)>(?:<code>)?(.*?)</", token.content, re.DOTALL)
            found += [(above, html.unescape(code)) for code in blocks]
        found += [(above, s.content) for s in token.children or [] if s.type == "code_inline"]
    for above, code in found:
        code = _OPTIONAL.sub("", _PROMPT.sub("", code))
        yield above, _PLACEHOLDER.sub(lambda m: "${" + re.sub(r"\W", "_", m[1] or m[2]) + "}", code)


def _steps(text: str) -> Iterator[tuple[int, str]]:
    """Yields the shell code of a workflow's steps, each with the number of lines above it."""
    found, pending = {}, []
    with suppress(YAMLError, RecursionError):
        pending = [YAML(typ="safe", pure=True).compose(text)]
    seen = set()
    for node in pending:
        if node is None or isinstance(node, ScalarNode) or id(node) in seen:
            continue
        seen.add(id(node))
        if not isinstance(node, MappingNode):
            pending += node.value
            continue
        keys = {str(key.value): value for key, value in node.value}
        pending += keys.values()
        folder = keys["working-directory"].value if "working-directory" in keys else "/"
        for code in filter(None, map(keys.get, ("run", "script"))):
            for step in [code] if isinstance(code, ScalarNode) else code.value:
                if isinstance(step, ScalarNode):
                    above = step.start_mark.line + (step.style in ("|", ">"))
                    found[above] = f"cd {folder}; {step.value}"
    yield from sorted(found.items())
