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
WEIGHTS_FILE = re.compile(r"\.(pt|pth|ckpt|safetensors|npz|bin|pkl|tar|h5|t7|weights)$")
DEFAULT_OUTPUT, _CHECKPOINT = "model.onnx", "checkpoint.pth"
_SUFFIXES = {
    "output": MODEL_FILE,
    "weights": WEIGHTS_FILE,
    "config": re.compile(r"\.(ya?ml|json|toml|cfg|data)$|(cfg|conf)\w*/.*\.py$"),
}
_NAMES = {
    "": re.compile(r"(size|shape|type|arch|opset|version|names?|format|dim|classes|decay)s?$"),
    "output": re.compile(r"(?<![a-z])(out|dst|dest|save|export)|onnx|^-o$"),
    "config": re.compile(r"cfg|config|ya?ml"),
    "weights": re.compile(r"(weight|ckpt|checkpoint|model|pth|state|resume|^-w$)(?!.*dir$)"),
}
_ELSEWHERE = re.compile(
    r"^[/~]|^[A-Za-z]:[\\/]|(^|/)(path[/_-]to|your[\w-]*|xxx+)([/_.-]|$)|^[^/.]*[_ -](file|path)$"
    r"|^[\w-]*path/|^path$|\.\.\.|\*|^[^/.]*[^\0-\x7f][^/.]*$",
    re.IGNORECASE,
)
_MOST_TRIED, _MOST_HINTS = 3, 500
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
    """Returns the arguments as given, if they could run, and then with the repository's files.

    The last is without an optional checkpoint that the repository lacks.
    """
    declared = list(_options(sources.text(script))) if script else []
    options = {name: option for option in declared for name in option.names}
    given = [*given, *_lacking(sources, declared, folder, given)]
    hints = [
        word for word in given if not word.startswith("-") and _role("", word) in ("", "config")
    ]
    hints += [o.default for o in declared if isinstance(o.default, str) and _names_a_net(o, given)]
    choices: list[list[list[str]]] = []
    for before, word in itertools.pairwise(["", *given]):
        flag, sign, value = word.rpartition("=")
        if value.startswith("-"):
            choices.append([[word]])
            continue
        follows = not flag and before.startswith("-") and "=" not in before
        follows &= not (before in options and options[before].is_switch)
        name, start = (before, choices.pop()[0]) if follows else (flag, [])
        # A usage line shows a positional argument by its name.
        if not name and (named := options.get(as_written(value).strip("${}").lower())):
            name, value = named.name, _default_of(named)
        values = _values(sources, folder, name, value, " ".join(hints))
        ways = [[*start, flag + sign + each] for each in values]
        if (option := options.get(name)) and _role(name, value) == "weights":
            has_default = not option.default or sources.has(f"{folder}/{option.default}")
            lacks = _is_absent(sources, folder, "weights", value)
            if lacks and has_default and not option.required:
                ways.append([])
            # The failure then names a file to put there.
            ways = ways or ([[*start, flag + sign + _CHECKPOINT]] if option.required else [])
        choices.append(ways or [[]])  # The script's default takes its place.
    # Each checkpoint is tried with the likeliest config, before the next config is.
    places = sorted(
        range(len(choices)), key=lambda n: _role("", "".join(choices[n][0][-1:])) != "config"
    )
    picks = itertools.islice(itertools.product(*(choices[n] for n in places)), 2 * _MOST_TRIED)
    return [
        [w for _, each in sorted(zip(places, pick, strict=True)) for w in each] for pick in picks
    ]


def _names_a_net(option: _Option, given: list[str]) -> bool:
    """Whether an option's default chooses the network, which a checkpoint may be named after."""
    chooses = re.search("net|arch|backbone|model.?(type|name)", option.name)
    return bool(chooses) and set(option.names).isdisjoint(given)


def _default_of(option: _Option) -> str:
    is_plain = isinstance(option.default, str | int | float) and option.default != ""
    return str(option.default) if is_plain else unknown(option.name.lstrip("-"))


def _role(name: str, value: str) -> str:
    """Returns what an argument is: ``output``, ``weights``, ``config``, or else nothing."""
    if found := [role for role, suffix in _SUFFIXES.items() if suffix.search(as_written(value))]:
        return found[0]
    words = (name or as_written(value)).lower().strip("${}")
    return next((role for role, like in _NAMES.items() if like.search(words)), "")


def _values(sources: Sources, folder: str, name: str, value: str, hints: str = "") -> list[str]:
    """Returns the values to try for one argument, in order. ``hints`` are those of the others."""
    role, unset = _role(name, value), UNKNOWN.search(value)
    if name == "--device" and re.fullmatch(r"\d|cuda.*|gpu", value):
        return ["cpu"]  # A runner gives an export no GPU.
    if role == "output" and _stands_in(folder, value):
        base = posixpath.basename(value)
        is_folder = re.search("dir|folder", name + as_written(value), re.IGNORECASE)
        usual = "onnx" if is_folder and not MODEL_FILE.search(value) else DEFAULT_OUTPUT
        return [base if base and not UNKNOWN.search(base) else usual]
    if role in ("weights", "config") and _is_absent(sources, folder, role, value):
        found = [posixpath.relpath(f, folder) for f in _files(sources, role, value, hints.lower())]
        # A script may download a file that it is given by name.
        if role == "weights" and not _stands_in(folder, value):
            return [value, *found]
        own = value if role == "config" else posixpath.basename(value)
        return found or ([] if unset else [own])
    return [] if unset else [value]


def _stands_in(folder: str, value: str) -> bool:
    """Whether a value is a placeholder, or a path outside the copy that the export runs in."""
    leaves = posixpath.normpath(f"{folder}/{value}").startswith("..")
    return bool(leaves or UNKNOWN.search(value) or _ELSEWHERE.search(value))


def _is_absent(sources: Sources, folder: str, role: str, value: str) -> bool:
    lacking = _SUFFIXES[role].search(value) and not sources.has(f"{folder}/{value}")
    return bool(lacking) or _stands_in(folder, value)


def _files(sources: Sources, role: str, value: str, hints: str) -> list[str]:
    """Returns the repository's likeliest weights or configs for a path that it lacks."""
    like = as_written(value)
    fixed = re.split(r"\0[^\0]*\0|\*|xxx+", value.removeprefix("./"))
    pattern = re.compile(".*".join(map(re.escape, fixed)) + "$")
    if role == "config":
        hints = " ".join(map(posixpath.basename, filter(WEIGHTS_FILE.search, sources.present)))

    def rank(name: str) -> tuple[int, ...]:
        own = posixpath.basename(name)
        stem = posixpath.splitext(own)[0].lower()
        shared = SequenceMatcher(None, stem, hints.lower()[:_MOST_HINTS]).find_longest_match().size
        return (
            own != posixpath.basename(like),
            not pattern.search(name),
            -shared if shared >= _LEAST_SHARED else 0,
            bool(re.search(r"backbone|optim|data|sample|base|__init__|\.(npz|bin|pkl|tar)$", name)),
            not re.search("best|final", name),
            not re.search("weight|checkpoint|ckpt|pretrain|saved|zoo", name),
        )

    names = (name.removesuffix(".dvc") for name in sources.present)
    found = {n for n in names if _SUFFIXES[role].search(n) and not NOT_SHIPPED.search(n)}
    found = {n for n in found if not re.search(r"(^|/)\.", n)}
    if _SUFFIXES[role].search(like):
        found = {name for name in found if _format(name) == _format(like)}
    if role == "config":
        found = {name for name in found if re.search("cfg|conf|param|exp|option", name.lower())}
        found -= {n for n in found if re.search(r"(?m)^(class|def) ", sources.text(n))}
    return sorted(sorted(found), key=rank)[:_MOST_TRIED]


def _format(name: str) -> str:
    suffix = posixpath.splitext(name)[1]
    return {".pth": ".pt", ".ckpt": ".pt", ".tar": ".pt", ".yml": ".yaml"}.get(suffix, suffix)


def _lacking(
    sources: Sources, options: list[_Option], folder: str, given: list[str]
) -> Iterator[str]:
    """Yields the arguments that the script needs beyond these. A value may be left unknown."""
    flags = {word.partition("=")[0] for word in given}
    for option in options:
        name, default = option.name, option.default if isinstance(option.default, str) else ""
        is_flag = name.startswith("-")
        counts = is_flag and (option.required or name == "--device")
        if flags.intersection(option.names) or (given and not counts):
            continue
        role, value = _role(name, default), _default_of(option)
        if option.is_switch:
            yield from [name] if re.fullmatch(r"--((export|to)[-_])?onnx", name) else []
            continue
        if option.choices:
            needed = option.required or "onnx" in option.choices
            value = "onnx" if "onnx" in option.choices else str(option.choices[0])
        elif default:
            needed = option.required or _values(sources, folder, name, default) != [default]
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
    positional = not flags and keys.get("nargs") in (None, 1, "+")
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
