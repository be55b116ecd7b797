"""Follows a shell script as it runs with no arguments, and lists its commands. It runs none."""

import fnmatch
import itertools
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from trt_runner.models.formulas import evaluate

UNKNOWN = re.compile("\0([^\0]*)\0")
"""Stands in a word for what only a run could tell, and holds it as it was written."""
Include = Callable[[str], str]
"""Returns the text of a file that a script includes, or nothing."""

_NESTED = r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|\$\{(?:[^{}]|\{[^{}]*\})*\}|`[^`]*`"
_QUOTED = rf"""'[^']*'|"(?:{_NESTED}|\\.|[^"\\])*\""""
_TOKEN = re.compile(
    rf"""[ \t]+|\\\n|\#[^\n]*
    |(?P<redirection>\d*(?:[<>]+&?|&>+))
    |(?P<end>;;|&&|\|\||\(\)|[\n;&|()])
    |(?P<array>\w+\+?=)\(
    |(?P<word>(?:{_QUOTED}|{_NESTED}|\\.|[^\s;&|()<>\\])+)""",
    re.VERBOSE | re.DOTALL,
)
_HERE_DOCUMENT = re.compile(
    r"""(?m)^([^#\n]*(?<!<)<<-? *["'\\]?([A-Za-z_]\w*).*\n)((?:.*\n){0,500}?)[ \t]*\2$"""
)
_PART = re.compile(rf"{_QUOTED}|{_NESTED}|\$\w+|\$[@*#?]|\\.|.", re.DOTALL)
_EXPANSION = re.compile(rf"{_NESTED}|\$\w+|\$[@*#?]|\\[\n\"\\$`]")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_DECLARES = ("export", "local", "readonly", "declare")
_OPENS, _CLOSES = ("if", "case", "for", "while", "until", "{"), ("fi", "esac", "done", "}")
_KEYWORDS = ("if", "then", "elif", "else", "while", "until", "do", "{", "time")
_COMPARISONS = {"-eq": operator.eq, "-ne": operator.ne, "-gt": operator.gt, "-ge": operator.ge}
_COMPARISONS |= {"-lt": operator.lt, "-le": operator.le}
_MOST_CHARACTERS, _MOST_ROUNDS, _MOST_WORK, _DEEPEST = 100_000, 64, 300_000, 8
"""A few lines could otherwise take all memory. Rounds are those of all loops together."""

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
    skipped: bool = False
    """The script's own values lead past it."""


class Variables(dict[str, str]):
    """By name. Within a function, ``@`` holds its arguments, each after a line end."""

    def set(self, name: str, value: str, *, maybe: bool = False) -> None:
        """``maybe`` is for a line under a condition, which leaves a changed value in doubt."""
        doubtful = (maybe and self.get(name) != value) or len(value) > _MOST_CHARACTERS
        self[name] = unknown(f"${name}") if doubtful else value

    def words(self, *written: str) -> list[str]:
        """Returns the words that written ones become."""
        words = []
        for raw in written:
            words.append("")
            for part in _PART.findall(re.sub(r'"(\$@|\$\{\w*\[?@\]?\})"', r"\1", raw)):
                text = self.text(part)
                first, *more = re.split("[ \t\n]+", text) if part[0] == "$" else [text]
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

    def _value(self, name: str) -> str | None:
        if name in ("@", "*"):
            return self.get("@", "")
        doubt, *arguments = self.get("@", "").split("\n")
        if name == "#":
            return doubt or str(len(arguments))
        if "@" in self and re.fullmatch("[1-9]", name):
            return doubt or "".join(arguments[int(name) - 1 :][:1])
        return self.get(name)

    def _expansion(self, written: str) -> str:
        if written[0] == "\\":
            return written[1].strip("\n")
        if written.startswith("$(("):
            numbers = {name: int(text) for name, text in self.items() if _is_number(text)}
            size = evaluate(re.sub("[${}]", "", written[3:-2]).replace("/", "//"), numbers)
            return unknown(written) if size is None else str(size)
        form = r"\$([\w@*#]+)|\$\{(\w+|[@*])(?:\[[@*]\])?(?:(:?[-=+?]|//?)(.*))?\}"
        if not (found := re.fullmatch(form, written)):
            return unknown(written)
        name, sign, operand = found[1] or found[2], found[3] or " ", found[4]
        value = self._value(name)
        is_set = bool(value) if sign[0] == ":" else value is not None
        if sign[-1] in "-=" and not is_set:
            value = self.text(operand)
            if sign[-1] == "=":
                self.set(name, value)
        elif sign[-1] == "+" and value is not None and not UNKNOWN.fullmatch(value):
            value = self.text(operand) if is_set else ""
        elif sign[-1] == "/" and value:
            old, _, new = map(self.text, operand.partition("/"))
            if re.search(r"^[#%]|^$|[*?\[\0]", old) or len(value) * len(new) > _MOST_CHARACTERS:
                return unknown(written)
            value = value.replace(old, new, 1 if sign == "/" else -1)
        return unknown(f"${name}") if value is None else value


def _is_number(text: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,18}", text))


def commands(
    text: str, variables: Variables, line: int = 1, include: Include = lambda name: ""
) -> list[Command]:
    """Returns each simple command, once for each round of its loop and call of its function."""
    script = _Script(variables, include)
    script.run(_parsed(text, line))
    # The script's caller may choose one of these.
    for name in [name for name in script.functions if name not in script.called]:
        with script.branch(None):
            script.run(script.functions[name].body)
    return script.found


@dataclass
class _Written:
    """A command or keyword as it is written. An array's items follow its ``NAME=(``."""

    line: int
    words: list[str]
    end: str = ""
    """The sign that ends it."""
    body: list["_Written"] = field(default_factory=list)
    """For a keyword that opens a block: all up to the one that closes it."""


def _parsed(text: str, line: int) -> list[_Written]:
    blocks = [_Written(line, [])]
    for each in _written(_HERE_DOCUMENT.sub(_without_data, text), line):
        if each.words[0] not in _CLOSES:
            blocks[-1].body.append(each)
            blocks += [each] if each.words[0] in _OPENS and len(blocks) < _DEEPEST else []
        elif len(blocks) > 1:
            blocks.pop().end = each.end
    return blocks[0].body


def _without_data(document: re.Match[str]) -> str:
    """Empties a here-document, unless a shell reads it."""
    is_code = re.search(r"(?<![\w.])(ba|s)?sh\b", document[1])
    return document[1] + (document[3] if is_code else "\n" * document[3].count("\n"))


def _written(text: str, line: int) -> Iterator[_Written]:
    words: list[str] = []
    start, in_array, redirected = line, False, False
    for token in _TOKEN.finditer(text + "\n\n"):
        if (token["word"] or token["array"]) and not redirected:
            start = start if words else line
            words.append(token[0])
            in_array = in_array or bool(token["array"])
        ends = token["end"] and (token["end"] == ")" or not in_array)
        if words[:1] == ["function"] and len(words) == 2:
            yield _Written(start, [words.pop()], "()")
            words = []
        elif words and (ends or words[0] in _KEYWORDS or words[::2] == ["case", "in"]):
            yield _Written(start, words, "" if in_array else token["end"] or "")
            words, in_array = [], False
        yield from [_Written(line, [";;"])] if token[0] == ";;" else []
        if token.lastgroup:
            redirected = bool(token["redirection"])
        line += token[0].count("\n")


def _split(body: list[_Written], *keywords: str) -> list[list[_Written]]:
    """Returns the parts before, between and after these keywords."""
    cuts = [-1, *(n for n, each in enumerate(body) if each.words[0] in keywords), len(body)]
    return [body[start + 1 : end] for start, end in itertools.pairwise(cuts)]


@dataclass
class _Script:
    """Wherever a ``bool | None`` tells whether something holds, None means that only a run can."""

    variables: Variables
    include: Include
    found: list[Command] = field(default_factory=list)
    functions: dict[str, _Written] = field(default_factory=dict)
    called: set[str] = field(default_factory=set)
    _frames: list[dict[str, str | None]] = field(default_factory=list)
    """For each call under way, the values that its own variables hide."""
    _skipping: bool = False
    _rounds: int = 0
    _work: int = 0
    """The characters that it has gone through."""

    def run(self, written: list[_Written]) -> bool | None:
        """Returns whether the commands end in success."""
        status: bool | None = None
        tested = False
        for before, each in itertools.pairwise([_Written(0, [""]), *written]):
            if before.end == "()" and each.words == ["{"]:
                self.functions[before.words[0]] = each
            elif each.end != "()":
                taken: bool | None = True
                if before.end not in ("&&", "||"):
                    tested = False
                    self._skipping |= each.words[0] in ("exit", "return")
                elif status is not None:
                    taken = status == (before.end == "&&")
                # A program is taken to succeed, as `cd` does in `cd build && FLAGS=--fp16`.
                elif tested or before.end == "||":
                    taken = None
                with self.branch(taken):
                    own = self._run(each)
                status = status if taken is False else taken and own
                tested |= each.words[0] in ("[", "[[", "test")
        return status

    @contextmanager
    def branch(self, taken: bool | None) -> Iterator[None]:
        """What a branch sets holds inside it. If it may not be taken, that is in doubt after it."""
        before, skipping = {} if taken else dict(self.variables), self._skipping
        self._skipping |= taken is False
        yield
        self._skipping = skipping
        if taken is False:
            self.variables.clear()
            self.variables.update(before)
        elif taken is None:
            for name, _ in self.variables.items() - before.items():
                self.variables.set(name, unknown(f"${name}"))

    def _run(self, written: _Written) -> bool | None:
        keyword, body = written.words[0], written.body
        self._work += sum(map(len, written.words)) + 10
        if keyword == "if":
            parts = (_split(part, "then") for part in _split(body, "elif", "else"))
            self._choose((self.run(part[0]) if part[1:] else True, part[-1]) for part in parts)
        elif keyword == "case":
            value = self.variables.text("".join(written.words[1:2]))
            self._choose(self._arm(value, arm) for arm in _split(body, ";;"))
        elif keyword in ("while", "until"):
            condition, *rest = _split(body, "do")
            with self.branch(False if self.run(condition) == (keyword == "until") else None):
                self.run([each for part in rest for each in part])
        elif keyword == "for":
            self._loop("".join(written.words[1:2]), self.variables.words(*written.words[3:]), body)
        elif keyword == "{":
            return self.run(body)
        elif keyword not in _KEYWORDS and not self._assign(written.words):
            return self._command(written)
        return None

    def _choose(self, branches: Iterator[tuple[bool | None, list[_Written]]]) -> None:
        """Takes the first branch whose condition holds."""
        reached: bool | None = True
        for holds, body in branches:
            with self.branch(False not in (reached, holds) and reached and holds):
                self.run(body)
            reached = False if holds or reached is False else reached if holds is False else None

    def _arm(self, value: str, arm: list[_Written]) -> tuple[bool | None, list[_Written]]:
        count = next((n for n, each in enumerate(arm, 1) if each.end == ")"), 0)
        patterns = [self.variables.text(each.words[0]) for each in arm[:count]]
        fits = any(fnmatch.fnmatchcase(value, pattern) for pattern in patterns)
        return None if UNKNOWN.search(value + "".join(patterns)) else fits, arm[count:]

    def _loop(self, name: str, items: list[str], body: list[_Written]) -> None:
        self._rounds += len(items)
        known = self._rounds <= _MOST_ROUNDS and not re.search(r"\*|\{.*\}", "".join(items))
        with self.branch(bool(items) and (known or None)):
            for item in items if known and items else [unknown(f"${name}")]:
                self.variables.set(name, item)
                self.run(body)

    def _assign(self, words: list[str]) -> bool:
        """Returns whether the command does nothing but set variables, and sets them if so."""
        variables, is_local = self.variables, words[0] == "local" and self._frames
        if words[0] in _DECLARES:
            words = list(itertools.dropwhile(lambda word: "=" not in word, words))
        if words and words[0].endswith("=("):
            found = [(words[0][:-1], " " + " ".join(variables.words(*words[1:])))]
        elif all(map(_ASSIGNMENT.fullmatch, words)):
            found = [(word, "") for word in words]
        else:
            return False
        for word, given in found:
            for name, appends, raw in _ASSIGNMENT.findall(word):
                if is_local:
                    self._frames[-1].setdefault(name, variables.get(name))
                value = variables.get(name, "") * bool(appends) + (given or variables.text(raw))
                variables.set(name, value)
        return True

    def _command(self, written: _Written) -> bool | None:
        variables = self.variables
        program, *rest = words = variables.words(*written.words) or [":"]
        may_call = self._work < _MOST_WORK and len(self._frames) < _DEEPEST
        if may_call and program in self.functions:
            given = (variables.words(raw) or [""] * (raw[0] != "$") for raw in written.words[1:])
            self._call(program, [word for each in given for word in each])
            return None
        # A function whose call is not followed is read in the end, with unknown arguments.
        self.called.discard(program)
        self.found.append(Command(written.line, words, self._skipping))
        if program in ("source", ".") and rest and may_call:
            text, start = self.include(rest[0]), len(self.found)
            self._work += len(text)
            self._frames.append({})
            self.run(_parsed(text, 1))
            self.found[start:] = [replace(c, line=written.line) for c in self.found[start:]]
            self._frames.pop()
        elif program == "shift" and "@" in variables:
            doubt, *arguments = variables["@"].split("\n")
            count = int(rest[0]) if rest and _is_number(rest[0]) else 1
            variables["@"] = "\n".join([doubt, *arguments[count:]])
        elif program in ("read", "unset"):
            variables.update({name: unknown(f"${name}") for name in rest if name in variables})
        elif program == "getopts":
            return None if variables.get("@") else False
        return _test([variables.text(raw) for raw in written.words])

    def _call(self, name: str, arguments: list[str]) -> None:
        self.called.add(name)
        self._frames.append({"@": self.variables.get("@")})
        self.variables.set("@", "\n".join(["", *arguments]))
        self.run(self.functions[name].body)
        for hidden, value in self._frames.pop().items():
            self.variables.pop(hidden, None)
            self.variables.update({} if value is None else {hidden: value})


def _test(words: list[str]) -> bool | None:
    """Returns the outcome of a plain comparison, or None for any other command."""
    match words:
        case _ if any(map(UNKNOWN.search, words)):
            return None
        case ["true" | "false" as word]:
            return word == "true"
        case ["[" | "[[", "-n" | "-z" as sign, value, "]" | "]]"]:
            return bool(value) == (sign == "-n")
        case ["[" | "[[", left, "=" | "==" | "!=" as sign, right, "]" | "]]"]:
            return fnmatch.fnmatchcase(left, right) == (sign != "!=")
        case ["[" | "[[", left, sign, right, "]" | "]]"] if sign in _COMPARISONS:
            numbers = _is_number(left) and _is_number(right)
            return bool(_COMPARISONS[sign](int(left), int(right))) if numbers else None
    return None
