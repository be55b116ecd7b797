"""One Python file as LibCST reads it, and edits that leave the rest of its text alone.

It runs in a worker, since the parser is native code. An edit splices the text, which keeps line
ends and comments.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import TypeVar

import libcst as cst
from libcst import metadata

from trt_runner.repair.records import File

_Node = TypeVar("_Node", bound=cst.CSTNode)
_BYTE_ORDER_MARK = "\ufeff"
_MOST_STEPS = 8
ATOMS = (cst.Name, cst.Attribute, cst.Subscript, cst.Call)
ELSEWHERE = 4
"""The distance of a line that the pull request left alone, and that nothing blames."""


@dataclass(frozen=True, order=True)
class Splice:
    """Replaces the characters of a file from ``start`` up to ``stop``."""

    path: str
    start: int
    stop: int
    text: str


@dataclass(frozen=True)
class Edit:
    """A ``Candidate`` whose splices are not yet made."""

    title: str
    splices: Sequence[Splice]
    rank: float
    guess: bool = False
    cost: str = ""
    needs_code: bool = False
    alone: bool = False
    freezes: bool = False
    argument: str = ""


def together(title: str, edits: Sequence[Edit], rank: float) -> Edit:
    """Returns edits of one kind as one. ``{}`` in the title stands for their number."""
    if len(edits) == 1:
        return edits[0]
    return replace(
        edits[0],
        title=title.format(len(edits)),
        splices=[splice for edit in edits for splice in edit.splices],
        rank=rank,
        guess=any(edit.guess for edit in edits),
        needs_code=any(edit.needs_code for edit in edits),
    )


class Source:
    def __init__(self, file: File) -> None:
        """Raises ``libcst.ParserSyntaxError`` or ``RecursionError``."""
        self.file = file
        code = file.text.removeprefix(_BYTE_ORDER_MARK)
        self.module = cst.parse_module(code)
        self._wrapper = metadata.MetadataWrapper(self.module, unsafe_skip_copy=True)
        self._positions = self._wrapper.resolve(metadata.PositionProvider)
        self.parents = self._wrapper.resolve(metadata.ParentNodeProvider)
        lengths = map(len, re.findall(r"[^\r\n]*(?:\r\n?|\n)", code))
        self._line_starts = list(accumulate(lengths, initial=len(file.text) - len(code)))

    @cached_property
    def calls(self) -> list[cst.Call]:
        return self.nodes(cst.Call)

    def nodes(self, kind: type[_Node]) -> list[_Node]:
        """Returns the file's nodes of a kind, in the order of the text."""
        return sorted((node for node in self.parents if isinstance(node, kind)), key=self.span)

    def span(self, node: cst.CSTNode) -> tuple[int, int]:
        """Returns where a node starts and stops in the text, without its own parentheses."""
        found = self._positions[node]
        start, stop = (
            self._line_starts[at.line - 1] + at.column for at in (found.start, found.end)
        )
        return start, stop

    def code(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def operand(self, node: cst.BaseExpression) -> str:
        """Returns an expression's code, in parentheses if an operator beside it needs them."""
        is_atom = isinstance(node, (*ATOMS, cst.Integer)) or node.lpar
        return self.code(node) if is_atom else f"({self.code(node)})"

    def stands_alone(self, node: cst.BaseExpression) -> bool:
        """Whether any expression can take its place without parentheses."""
        parent = self.parents[node]
        # The cast around it may be dropped.
        if isinstance(parent, cst.Arg) and called(cast := self.parents[parent]) in ("int", "float"):
            return self.stands_alone(cst.ensure_type(cast, cst.Call))
        return isinstance(parent, cst.Arg | cst.Element | cst.Assign | cst.Return)

    def start_of(self, statement: cst.CSTNode) -> int:
        """Returns where a top-level statement starts, with the comments right above it."""
        # A function's position leaves out its decorators.
        line = self.line(next(iter(getattr(statement, "decorators", ())), statement)) - 1
        # Those above a file's first statement are its header.
        below = statement is not self.module.body[0]
        while below and self.file.text.startswith("#", self._line_starts[line - 1]):
            line -= 1
        return self._line_starts[line]

    def line(self, node: cst.CSTNode) -> int:
        return self._positions[node].start.line

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while node in self.parents:
            yield (node := self.parents[node])

    def enclosing(self, node: cst.CSTNode, kind: type[_Node]) -> _Node | None:
        return next((each for each in self.ancestors(node) if isinstance(each, kind)), None)

    def within(self, node: cst.CSTNode, kind: type[_Node]) -> list[_Node]:
        """Returns the nodes of a kind in a node, itself included, in the order of the text."""
        own = [node] if isinstance(node, kind) else []
        return own + [each for child in node.children for each in self.within(child, kind)]

    def is_blamed(self, node: cst.CSTNode) -> bool:
        return self._touches(node, self.file.blamed)

    def distance(self, node: cst.CSTNode) -> float:
        """Returns how unlikely the fault is to lie here: the pull request's lines come first."""
        changed, blamed = self._touches(node, self.file.changed), self.is_blamed(node)
        return (0 if blamed else 0.5) if changed else 1 if blamed else ELSEWHERE

    def _touches(self, node: cst.CSTNode, lines: Sequence[int]) -> bool:
        # Python names any line of a statement that spans several.
        found = self._positions[self.enclosing(node, cst.SimpleStatementLine) or node]
        return any(found.start.line <= line <= found.end.line for line in lines)

    def imported_name(self, node: cst.BaseExpression) -> str:
        """Returns the dotted name that an expression has through its imports and aliases."""
        node = self.value(node)
        if isinstance(node, cst.Attribute):
            return f"{self.imported_name(node.value)}.{node.attr.value}"
        if isinstance(node, cst.Name) and (scope := self._scope(node)):
            return min((name.name for name in scope.get_qualified_names_for(node)), default="")
        return ""

    def is_module(self, name: cst.Name) -> bool:
        """Whether an import gave a variable its value."""
        return isinstance(self.binding(name), cst.Import | cst.ImportFrom)

    def is_stand_in(self, node: cst.CSTNode) -> bool:
        """Whether it lies in a function that an earlier edit has copied into the file."""
        function = self.enclosing(node, cst.FunctionDef)
        return bool(function and function.name.value.startswith(("exportable_", "traced_")))

    def binding(self, name: cst.Name) -> cst.CSTNode | None:
        """Returns the target or parameter that last gave a variable its value."""
        if not (scope := self._scope(name)):
            return None
        bound = [each for each in scope[name.value] if isinstance(each, metadata.Assignment)]
        if bound and bound[0].scope is scope and not isinstance(scope, metadata.ComprehensionScope):
            bound = [each for each in bound if self._bound_at(each.node) <= self.span(name)[0]]
        return max((each.node for each in bound), key=self.span, default=None)

    def _bound_at(self, target: cst.CSTNode) -> int:
        return self.span(self.enclosing(target, cst.Assign) or target)[1]

    def uses(self, name: cst.Name) -> int:
        """Returns how often a variable is read."""
        scope = self._scope(name)
        return len({use for each in scope[name.value] for use in each.references}) if scope else 0

    def _scope(self, node: cst.CSTNode) -> metadata.Scope | None:
        return self._wrapper.resolve(metadata.ScopeProvider).get(node)

    def value(self, node: cst.BaseExpression) -> cst.BaseExpression:
        """Returns the expression that a variable was given, through any number of others."""
        for _step in range(_MOST_STEPS):
            if not (isinstance(node, cst.Name) and (given := self.assigned(node))):
                break
            node = given
        return node

    def assigned(self, name: cst.Name) -> cst.BaseExpression | None:
        """Returns the expression that was assigned to a variable itself."""
        target = self.binding(name)
        parent = self.parents.get(target) if target else None
        if isinstance(parent, cst.AssignTarget):
            return cst.ensure_type(self.parents[parent], cst.Assign).value
        if isinstance(parent, cst.AnnAssign):
            return parent.value
        index, whole = self.unpacked(name) or (0, None)
        if isinstance(whole, cst.Tuple | cst.List) and index < len(whole.elements):
            return whole.elements[index].value
        return None

    def unpacked(self, name: cst.Name) -> tuple[int, cst.BaseExpression] | None:
        """Returns a variable's place in ``a, b = whole``, and that whole."""
        target = self.binding(name)
        match list(self.ancestors(target))[:4] if target else []:
            case [cst.Element() as own, cst.Tuple() | cst.List() as row, _, cst.Assign() as assign]:
                return list(row.elements).index(own), assign.value
        return None

    def replace(self, node: cst.CSTNode, code: str) -> Splice:
        return Splice(self.file.path, *self.span(node), code)

    def append(self, container: cst.Call | cst.Dict | cst.List, *items: str) -> Splice:
        """Adds arguments or elements at the end, each on a line of its own if the others are."""
        text, stop = self.file.text, self.span(container)[1] - 1
        present = container.args if isinstance(container, cst.Call) else container.elements
        if not present:
            return Splice(self.file.path, stop, stop, ", ".join(items))
        start, end = self.span(present[-1])
        indent = text[self._line_starts[self.line(present[-1]) - 1] : start]
        rest = re.match(r"[ \t]*,[ \t]*(?:#[^\r\n]*)?(\r?\n)", text[end:stop])
        if rest and not indent.strip():
            lines = "".join(f"{indent}{item},{rest[1]}" for item in items)
            return Splice(self.file.path, end + rest.end(), end + rest.end(), lines)
        return Splice(self.file.path, end, end, "".join(f", {item}" for item in items))

    def importing(self, module: str) -> list[Splice]:
        """Returns the splice that imports a module before the first code, if the file lacks it."""
        lines = (line for line in self.module.body if isinstance(line, cst.SimpleStatementLine))
        codes: dict[cst.CSTNode, str] = {line: self.code(line.body[0]) for line in lines}
        if any(re.fullmatch(rf"import {module}(\.[\w.]+)?", code) for code in codes.values()):
            return []
        preamble = re.compile(r"from __future__ |[ru]?['\"]")
        first = next(line for line in self.module.body if not preamble.match(codes.get(line, "")))
        at = self.start_of(first)
        return [Splice(self.file.path, at, at, f"import {module}{self.module.default_newline}")]

    def quoted(self, text: str) -> str:
        """Returns a string literal in the quotes that the file mostly uses."""
        double = self.file.text.count('"') >= self.file.text.count("'")
        return f'"{text}"' if double and re.fullmatch(r"[\w ./:-]*", text) else repr(text)


def literal(node: cst.CSTNode | None) -> int | str | bool | None:
    """Returns the value of a literal integer, string or boolean, and None for anything else."""
    match node:
        case cst.Integer() | cst.SimpleString() if not isinstance(node.evaluated_value, bytes):
            return node.evaluated_value
        case cst.UnaryOperation(operator=cst.Minus(), expression=cst.Integer() as number):
            return -number.evaluated_value
        case cst.Name(value="True" | "False"):
            return node.value == "True"
    return None


def called(node: cst.CSTNode | None) -> str:
    """Returns the last name of the function or method that a node calls, or an empty string."""
    match node:
        case cst.Call(func=cst.Name(value=name) | cst.Attribute(attr=cst.Name(value=name))):
            return name
    return ""


def positional(call: cst.Call) -> list[cst.Arg]:
    return [arg for arg in call.args if not arg.keyword and arg.star != "**"]


def spliced(text: str, splices: Sequence[Splice]) -> str:
    """Returns the text with the splices made. Of those that overlap, the outer one is left out."""
    free_until = len(text)
    # Insertions at one place come out with the imports first.
    order = sorted(set(splices), key=lambda s: (s.start, s.stop, s.text[:7] != "import ", s.text))
    for splice in reversed(order):
        if splice.stop <= free_until:
            text, free_until = (
                text[: splice.start] + splice.text + text[splice.stop :],
                splice.start,
            )
    return text
