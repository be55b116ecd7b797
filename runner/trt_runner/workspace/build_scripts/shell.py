"""Splits shell text into commands, with the variables that it sets put in."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from trt_runner.models.formulas import evaluate

UNKNOWN = re.compile("\0([^\0]*)\0")
"""Stands in a word for what only a run could tell, and holds it as it was written."""

_NESTED = r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|\$\{(?:[^{}]|\{[^{}]*\})*\}|`[^`]*`"
_QUOTED = rf"""'[^']*'|"(?:{_NESTED}|\\.|[^"\\])*\""""
_TOKEN = re.compile(
    rf"""[ \t]+|\\\n|\#[^\n]*
    |(?P<redirection>\d*(?:[<>]+&?|&>+))
    |(?P<end>;;|[\n;&|()])
    |(?P<array>\w+\+?=)\(
    |(?P<word>(?:{_QUOTED}|{_NESTED}|\\.|[^\s;&|()<>\\])+)""",
    re.VERBOSE | re.DOTALL,
)
_PART = re.compile(rf"{_QUOTED}|{_NESTED}|\$\w+|\$[@*#?]|\\.|.", re.DOTALL)
_EXPANSION = re.compile(rf"{_NESTED}|\$\w+|\$[@*#?]|\\[\n\"\\$`]")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_DECLARES = ("export", "local", "readonly", "declare")
_TESTS = (["["], ["[["], ["test"])
_MOST_CHARACTERS, _MOST_ROUNDS = 100_000, 64
"""Of a variable, and of all loops together. A few lines could otherwise take all memory."""


# So that a stand-in is neither split nor expanded, its text is moved to Unicode's private area.
_HIDDEN = {code: 0xF000 + code for code in range(1, 128) if not chr(code).isalnum()}
_SHOWN = {hidden: code for code, hidden in _HIDDEN.items()}


def unknown(text: str) -> str:
    return f"\0{as_written(text)[:80].translate(_HIDDEN)}\0"


def as_written(word: str) -> str:
    return word.replace("\0", "").translate(_SHOWN)


@dataclass(frozen=True)
class Command:
    line: int
    words: list[str]


@dataclass
class Variables:
    values: dict[str, str] = field(default_factory=dict)

    def set(self, name: str, value: str, *, maybe: bool = False) -> None:
        """``maybe`` is for a line under a condition, which leaves a changed value in doubt."""
        doubtful = (maybe and self.values.get(name) != value) or len(value) > _MOST_CHARACTERS
        self.values[name] = unknown(f"${name}") if doubtful else value

    def words(self, raw: str) -> list[str]:
        """Returns the words that one written word becomes."""
        if array := re.fullmatch(r'"(\$\{\w+\[@\]\})"', raw):
            raw = array[1]
        words = [""]
        for part in _PART.findall(raw):
            first, *more = (
                re.split("[ \t\n]+", self.text(part)) if part[0] == "$" else [self.text(part)]
            )
            words[-1:] = words[-1] + first, *more
        return list(filter(None, words))

    def text(self, raw: str) -> str:
        """Returns a word with its quotes removed and its variables put in."""

        def one(part: str) -> str:
            if len(part) > 1 and part[0] in "'\\":
                return part[1:-1] if part[0] == "'" else part[1].strip("\n")
            inner = part[1:-1] if len(part) > 1 and part[0] == '"' else part
            return _EXPANSION.sub(lambda found: self._expansion(found[0]), inner)

        return "".join(map(one, _PART.findall(raw)))

    def _expansion(self, written: str) -> str:
        if written[0] == "\\":
            return written[1].strip("\n")
        if written.startswith("$(("):
            numbers = {name: int(text) for name, text in self.values.items() if text.isdecimal()}
            size = evaluate(re.sub("[${}]", "", written[3:-2]).replace("/", "//"), numbers)
            return unknown(written) if size is None else str(size)
        found = re.fullmatch(r"\$(\w+)|\$\{(\w+)(?:\[[@*]\])?(?::?([-=])(.*))?\}", written)
        if not found:
            return unknown(written)
        name = found[1] or found[2]
        if not found[3] or self.values.get(name):
            return self.values.get(name, unknown(f"${name}"))
        # The script is taken as it runs with no arguments.
        default = self.text(found[4])
        if found[3] == "=":
            self.set(name, default)
        return default


def commands(text: str, variables: Variables, line: int = 1) -> Iterator[Command]:
    """Yields each simple command. One in a loop over a written list comes once for each item."""
    return _Script(variables).run(list(_written(text, line)))


def _written(text: str, line: int) -> Iterator[Command]:
    """Yields the commands with their words as written. An array's items follow its ``NAME=(``."""
    words: list[str] = []
    start, in_array, redirected = line, False, False
    for token in _TOKEN.finditer(text + "\n\n"):
        if token["end"] and (token["end"] == ")" or not in_array):
            yield from [Command(start, words)] if words else []
            yield from [Command(line, [";;"])] if token[0] == ";;" else []
            words, in_array = [], False
        elif (token["word"] or token["array"]) and not redirected:
            start = start if words else line
            words.append(token[0])
            in_array = in_array or bool(token["array"])
        if token.lastgroup:
            redirected = bool(token["redirection"])
        line += token[0].count("\n")


@dataclass
class _Script:
    variables: Variables
    conditions: list[dict[str, str]] = field(default_factory=list)
    """For each open `if` or `case`, the variables as they were before its branches."""
    rounds: int = 0

    def run(self, written: list[Command]) -> Iterator[Command]:
        remaining = iter(written)
        tested = 0
        for command in remaining:
            words = list(command.words)
            self._follow_branches(words[0])
            while words and words[0] in ("then", "else", "do", "{", "!", "time", *_DECLARES):
                del words[0]
            if words[:1] == ["for"] and len(words) > 1:
                yield from self._loop(words, list(_body(remaining)))
                continue
            # As in `[ -n "$1" ] && FLAGS=--int8`.
            maybe, tested = tested == command.line, command.line * (words[:1] in _TESTS)
            if not self._assign(words, maybe=maybe):
                expanded = [word for raw in words for word in self.variables.words(raw)]
                yield Command(command.line, expanded)

    def _follow_branches(self, keyword: str) -> None:
        """What a branch has set holds inside it, and is in doubt after it."""
        if keyword in ("if", "case"):
            self.conditions.append(dict(self.variables.values))
        elif keyword in ("else", "elif", ";;", "fi", "esac") and self.conditions:
            for name, _ in self.variables.values.items() - self.conditions[-1].items():
                self.variables.set(name, unknown(f"${name}"))
            del self.conditions[len(self.conditions) - (keyword in ("fi", "esac")) :]

    def _loop(self, words: list[str], body: list[Command]) -> Iterator[Command]:
        items = [item for raw in words[3:] for item in self.variables.words(raw)]
        self.rounds += len(items)
        if not items or self.rounds > _MOST_ROUNDS or any("*" in item for item in items):
            items = [unknown(f"${words[1]}")]
        for item in items:
            self.variables.set(words[1], item)
            yield from self.run(body)

    def _assign(self, words: list[str], *, maybe: bool) -> bool:
        """Returns whether the command does nothing but set variables, and sets them if so."""
        if words and words[0].endswith("=("):
            items = (item for raw in words[1:] for item in self.variables.words(raw))
            found = [(words[0][:-1], " " + " ".join(items))]
        elif all(map(_ASSIGNMENT.fullmatch, words)):
            found = [(word, "") for word in words]
        else:
            return False
        for word, given in found:
            name, appends, raw = _ASSIGNMENT.findall(word)[0]
            value = self.variables.values.get(name, "") * bool(appends)
            value += given or self.variables.text(raw)
            self.variables.set(name, value, maybe=maybe)
        return True


def _body(remaining: Iterator[Command]) -> Iterator[Command]:
    """Takes the commands up to the loop's ``done``."""
    depth = 1
    for command in remaining:
        depth += sum(word in ("for", "while", "until") for word in command.words[:2])
        depth -= command.words[0] == "done"
        if not depth:
            return
        yield command
