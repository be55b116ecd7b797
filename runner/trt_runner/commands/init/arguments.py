"""Makes an export's arguments runnable, from its script's options and the repository's files."""

import ast
import itertools
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher

from trt_runner.commands.init.sources import NOT_SHIPPED, Sources
from trt_runner.workspace.build_scripts.shell import UNKNOWN, as_written, unknown

MODEL_FILE = re.compile(r"\.(onnx|pt2)$", re.IGNORECASE)
DEFAULT_OUTPUT = "model.onnx"
_SUFFIXES = {
    "output": MODEL_FILE,
    "weights": re.compile(r"\.(pt|pth|ckpt|safetensors|npz|bin|pkl|tar|h5|weights)$"),
    "config": re.compile(r"\.(ya?ml|json|toml|cfg|data)$"),
}
_NAMES = {
    "": re.compile(r"(size|shape|type|arch|opset|version|names?|format|dim|classes|decay)s?$"),
    "output": re.compile(r"(?<![a-z])(out|dst|dest|save|export)|onnx|^-o$"),
    "config": re.compile(r"cfg|config"),
    "weights": re.compile(r"weight|ckpt|checkpoint|model|pth|state|^-w$"),
}
_ELSEWHERE = re.compile(
    r"^[/~]|^[A-Za-z]:[\\/]|(^|/)(path[/_-]to|your[\w-]*|xxx+)([/_.-]|$)|^[^/.]*[_ -](file|path)$",
    re.IGNORECASE,
)
_MOST_TRIED = 3
_LEAST_SHARED = 4
"""The letters by which a file is matched with an argument such as `--network slim`."""


@dataclass(frozen=True)
class _Option:
    names: list[str]
    """Its flags, or the name of a positional argument."""
    required: bool = False
    default: object = None
    choices: tuple[object, ...] = ()
    is_switch: bool = False

    @property
    def name(self) -> str:
        return max(self.names, key=len)


def completions(sources: Sources, script: str, folder: str, given: list[str]) -> list[list[str]]:
    """Returns the arguments as given, if they could run, and then with the repository's files."""
    given = [*given, *_lacking(sources, script, folder, given)]
    choices: list[list[list[str]]] = []
    hints = " ".join(word for word in given if not (word.startswith("-") or _role("", word)))
    for before, word in itertools.pairwise(["", *given]):
        flag, sign, value = word.rpartition("=")
        name = flag or (before if before.startswith("-") else "")
        values = [value] if value.startswith("-") else _values(sources, folder, name, value, hints)
        if not values and name and not flag:
            choices[-1] = [[]]  # The script's default takes its place.
        choices.append([[flag + sign + each] for each in values] or [[]])
    rounds = range(max(map(len, choices), default=1))
    return [[w for each in choices for w in each[min(n, len(each) - 1)]] for n in rounds]


def _role(name: str, value: str) -> str:
    """Returns what an argument is: ``output``, ``weights``, ``config``, or else nothing."""
    if found := [role for role, suffix in _SUFFIXES.items() if suffix.search(as_written(value))]:
        return found[0]
    words = (name or as_written(value)).lower().strip("${}")
    return next((role for role, like in _NAMES.items() if like.search(words)), "")


def _values(sources: Sources, folder: str, name: str, value: str, hints: str = "") -> list[str]:
    """Returns the values to try for one argument, in order. ``hints`` are those of the others."""
    role, unset = _role(name, value), UNKNOWN.search(value)
    # An export must not write outside its copy.
    leaves = posixpath.normpath(f"{folder}/{value}").startswith("..")
    stands_in = unset or leaves or _ELSEWHERE.search(value)
    if role == "output" and stands_in:
        base = posixpath.basename(value)
        is_folder = re.search("dir|folder", name + as_written(value), re.IGNORECASE)
        usual = "onnx" if is_folder and not MODEL_FILE.search(value) else DEFAULT_OUTPUT
        return [base if base and not UNKNOWN.search(base) else usual]
    is_file = role in ("weights", "config") and _SUFFIXES[role].search(value)
    lacking = is_file and not sources.has(f"{folder}/{value}")
    if role in ("weights", "config") and (stands_in or lacking):
        files = _files(sources, role, as_written(value), hints.lower())
        found = [posixpath.relpath(each, folder) for each in files]
        # A script may download a file that it is given by name.
        found = found if stands_in else [value, *found]
        return found or ([] if unset else [value])
    return [] if unset else [value]


def _files(sources: Sources, role: str, like: str, hints: str) -> list[str]:
    """Returns the repository's likeliest weights or configs for a path that it lacks."""

    def rank(name: str) -> tuple[int, ...]:
        own = posixpath.basename(name)
        shared = SequenceMatcher(None, own.lower(), hints).find_longest_match().size
        return (
            own != posixpath.basename(like),
            -shared if shared >= _LEAST_SHARED else 0,
            bool(re.search(r"backbone|optim|data|sample|\.(npz|bin|pkl|tar)$", name)),
            not re.search("best|final", name),
        )

    names = (name.removesuffix(".dvc") for name in sources.present)
    found = {n for n in names if _SUFFIXES[role].search(n) and not NOT_SHIPPED.search(n)}
    found = {n for n in found if not re.search(r"(^|/)\.", n)}
    if _SUFFIXES[role].search(like):
        found = {name for name in found if _format(name) == _format(like)}
    if role == "config":
        found = {name for name in found if re.search("cfg|conf|param", name.lower())}
    return sorted(sorted(found), key=rank)[:_MOST_TRIED]


def _format(name: str) -> str:
    suffix = posixpath.splitext(name)[1]
    return {".pth": ".pt", ".ckpt": ".pt", ".tar": ".pt", ".yml": ".yaml"}.get(suffix, suffix)


def _lacking(sources: Sources, script: str, folder: str, given: list[str]) -> Iterator[str]:
    """Yields the arguments that the script needs beyond these. A value may be left unknown."""
    flags = {word.partition("=")[0] for word in given}
    for option in _options(sources.text(script)) if script else ():
        name, default = option.name, option.default if isinstance(option.default, str) else ""
        is_flag = name.startswith("-")
        if flags.intersection(option.names) or (given and not (is_flag and option.required)):
            continue
        role, value = _role(name, default), default or unknown(name.lstrip("-"))
        if option.is_switch:
            yield from [name] if re.fullmatch(r"--((export|to)[-_])?onnx", name) else []
            continue
        if option.choices:
            needed = option.required or "onnx" in option.choices
            value = "onnx" if "onnx" in option.choices else str(option.choices[0])
        elif default:
            needed = _values(sources, folder, name, default) != [default]
        else:
            # Without its weights, a script exports a model of random ones.
            needed = option.required or (role == "weights" and not option.default)
        if not needed:
            continue
        if not (is_flag or _values(sources, folder, name, value)):
            return
        yield from [name, value] if is_flag else [value]


def _options(text: str) -> Iterator[_Option]:
    """Yields what a script declares with argparse, click, Typer, Fire or ``sys.argv``."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError):
        return
    mains = re.findall(r"(?:Fire|typer\.run)\((\w+)\)", text)
    for node in sorted(nodes, key=lambda node: getattr(node, "lineno", 0)):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            names = [name for name in map(_literal, node.args) if isinstance(name, str)]
            if names and node.func.attr in ("add_argument", "option", "argument"):
                yield _declared(names, {str(k.arg): _literal(k.value) for k in node.keywords})
        elif isinstance(node, ast.FunctionDef) and node.name in mains:
            required = node.args.args[: len(node.args.args) - len(node.args.defaults)]
            yield from (_Option([each.arg], required=True) for each in required)
    if not re.search(r"len\(sys\.argv\) *>", text):
        used = {n: code for code, n in re.findall(r"(?m)^(.*?)sys\.argv\[([1-9])\]", text)[::-1]}
        yield from (_Option([used[number].strip()], required=True) for number in sorted(used))


def _declared(names: list[str], keys: dict[str, object]) -> _Option:
    flags = [name for name in names if name.startswith("-")]
    positional = not flags and keys.get("nargs") not in ("?", "*") and "default" not in keys
    choices = keys.get("choices")
    # Many scripts list their formats only in the help.
    if re.search("include|format", names[-1]) and "onnx" in str(keys.get("help")).lower():
        choices = choices or ["onnx"]
    return _Option(
        flags or names[:1],
        required=keys.get("required", positional) is True,
        default=keys.get("default"),
        choices=tuple(choices) if isinstance(choices, list | tuple) else (),
        is_switch=bool(keys.get("is_flag")) or str(keys.get("action")).startswith("store_"),
    )


def _literal(node: ast.expr) -> object:
    """Returns a constant's value, or the node itself for what only a run could tell."""
    with suppress(ValueError, TypeError, RecursionError):
        return ast.literal_eval(node)
    return node
