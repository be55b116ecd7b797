"""A program's symbolic sizes, which it stores as SymPy's ``srepr``. They are parsed, never run."""

import ast
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

Size = int | str
"""A number, or an expression such as ``Mul(Integer(2), Symbol('s77'))``."""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Pow": lambda base, exponent: base ** min(exponent, 16),
    "Max": max,
    "Min": min,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), lambda a, b: a // b),
    **dict.fromkeys(("Mod", "PythonMod"), lambda a, b: a % b),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv", "Rational"), lambda a, b: a / b),
    **dict.fromkeys(("Integer", "TruncToInt"), int),
    **dict.fromkeys(("Float", "ToFloat"), float),
    "FloorToInt": math.floor,
    "CeilToInt": math.ceil,
}
_SIGNS = {"Add": " + ", "Mul": " * ", "FloorDiv": " // "}
_UNREADABLE = (ArithmeticError, KeyError, RecursionError, SyntaxError, TypeError, ValueError)


@functools.lru_cache(maxsize=4096)
def _parsed(size: str) -> ast.expr:
    return ast.parse(size, mode="eval").body


def _call(node: ast.expr) -> tuple[str, list[ast.expr]]:
    is_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    return (node.func.id, node.args) if is_call else ("", [])  # type: ignore[attr-defined]


def symbols_in(size: str) -> set[str]:
    calls = (_call(node) for node in ast.walk(_parsed(size)) if isinstance(node, ast.Call))
    return {ast.literal_eval(operands[0]) for name, operands in calls if name == "Symbol"}


def value_of(size: Size, symbols: Mapping[str, int]) -> int | None:
    """Returns a size, or None where these symbols do not settle it, as when data decides it."""

    def value(node: ast.expr) -> Any:
        name, operands = _call(node)
        if name == "Symbol":
            return symbols[ast.literal_eval(operands[0])]
        return _FUNCTIONS[name](*map(value, operands)) if name else ast.literal_eval(node)

    try:
        return size if isinstance(size, int) else int(value(_parsed(size)))
    except _UNREADABLE:
        return None


def formula_of(size: Size, symbols: Mapping[str, str]) -> Size | None:
    """Returns it with the symbols spelled so, or None if ``+``, ``*`` and ``//`` cannot say it."""

    def spelled(node: ast.expr) -> str:
        name, operands = _call(node)
        if name == "Symbol":
            return symbols[ast.literal_eval(operands[0])]
        if name == "Integer":
            number = int(ast.literal_eval(operands[0]))
            return str(number) if number >= 0 else f"0 - {-number}"  # There is no unary minus.
        parts = (f"({text})" if " " in text else text for text in map(spelled, operands))
        return _SIGNS[name].join(parts)

    try:
        return size if isinstance(size, int) else spelled(_parsed(size))
    except _UNREADABLE:
        return None
