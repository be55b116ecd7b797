"""Finds the ``trtexec`` commands in a shell script, a Makefile or a Dockerfile."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from trt_runner.workspace.build_scripts.shell import (
    UNKNOWN,
    Command,
    Variables,
    commands,
    unknown,
)

_MAKE_ASSIGNMENT = re.compile(r"(?:export\s+|override\s+)?([\w.-]+)\s*([:?+!]*)=\s*(.*)")
_MAKE_REFERENCE = re.compile(r"\$(?:[({]((?:[^(){}]|[({][^(){}]*[)}])*)[)}]|(.))")
_MOST_REFERENCES = 10_000


def trtexec_commands(path: str, text: str) -> list[Command]:
    """Returns each command that builds an ONNX file, with its words from the first flag on."""
    return [build for command in commands_in(path, text) for build in _builds(command)]


def commands_in(path: str, text: str) -> Iterator[Command]:
    """Yields each simple command of a file, which is read as its name suggests."""
    name = PurePosixPath(path).name.lower()
    text = text.replace("\r\n", "\n").replace("\0", "")
    if "makefile" in name or name.endswith(".mk"):
        return _of_makefile(text)
    if "dockerfile" in name or "containerfile" in name:
        return _of_dockerfile(text)
    return commands(text, Variables())


def _builds(command: Command) -> Iterator[Command]:
    words = command.words
    for place, word in enumerate(words):
        if "echo" in words[:place] or "printf" in words[:place]:
            return
        if place and re.fullmatch(r"-\w*c\w*|eval", words[place - 1]) and " " in word:
            for inner in commands(word, Variables(), command.line):
                yield from _builds(inner)
        elif _is_trtexec(word, first=not place) and any(w.startswith("--onnx=") for w in words):
            yield Command(command.line, words[place + 1 :])
            return


def _is_trtexec(word: str, *, first: bool) -> bool:
    """A program that a variable names is known by its flag ``--onnx``."""
    return bool(re.search(r"(^|/)trtexec(\.exe)?$", word) or (first and UNKNOWN.fullmatch(word)))


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Yields each line with those that continue it, and its number."""
    number = 1
    for line in re.findall(r"(?:.*\\[ \t]*\n)*.*\n?", text):
        yield number, re.sub(r"\\[ \t]*\n\t?", "", line).rstrip("\n")
        number += line.count("\n")


def _of_makefile(text: str) -> Iterator[Command]:
    variables, conditions = Variables(), 0
    recipes: list[tuple[int, str, str]] = []
    rule = ""
    for number, line in _joined(text):
        bare = line.partition("#")[0].strip()
        if line.startswith("\t") and rule:
            recipes.append((number, line.lstrip("\t @+-"), rule))
        elif re.match(r"ifn?(eq|def)\b|endif\b", bare):
            conditions += -1 if bare.startswith("endif") else 1
        elif found := _MAKE_ASSIGNMENT.fullmatch(bare):
            name, kind, value = found.groups()
            old = variables.values.get(name)
            if ":" in kind:
                value = _make_text(value, variables.values).replace("$", "$$")
            value = unknown(f"$({name})") if kind == "!" else value
            value = f"{old} {value}" if kind == "+" and old else value
            variables.set(name, old if kind == "?" and old else value, maybe=conditions > 0)
        elif ":" in bare:
            rule = bare
    for number, line, rule in recipes:
        target, _, needed = _make_text(rule, variables.values).partition(":")
        sources = [name.replace("%", unknown("%")) for name in needed.split()]
        own = {"@": target.strip(), "<": "".join(sources[:1]), "^": " ".join(sources)}
        yield from commands(_make_text(line, variables.values | own), Variables(), number)


def _make_text(text: str, values: dict[str, str]) -> str:
    budget = iter(range(_MOST_REFERENCES))

    def expanded(text: str, inside: tuple[str, ...]) -> str:
        def one(found: re.Match[str]) -> str:
            name = found[2] or expanded(found[1], inside)
            if name not in values or name in inside or next(budget, None) is None:
                return "$" if name == "$" else unknown(found[0])
            return expanded(values[name], (*inside, name))

        return _MAKE_REFERENCE.sub(one, text)

    return expanded(text, ())


def _of_dockerfile(text: str) -> Iterator[Command]:
    variables, heredoc = Variables(), ""
    # A comment may stand between continued lines.
    text = re.sub(r"(\\[ \t]*\n)((?:[ \t]*(?:#.*)?\n)+)", lambda m: "\\\n" * m[0].count("\n"), text)
    for number, line in _joined(text):
        instruction, _, rest = line.strip().replace("\t", " ").partition(" ")
        if heredoc:
            yield from commands(line, variables, number)
            heredoc = "" if instruction == heredoc else heredoc
        elif instruction.upper() in ("ARG", "ENV"):
            name, _, value = rest.strip().partition(" ")
            if value and "=" not in name:
                variables.set(name, variables.text(value.strip()))
            else:
                list(commands(rest, variables))
        elif instruction.upper() in ("RUN", "CMD", "ENTRYPOINT"):
            with suppress(ValueError, TypeError):
                rest = shlex.join(json.loads(rest))
            heredoc = "".join(re.findall(r"<<-?[\"']?(\w+)", rest)[:1])
            yield from commands(rest, Variables(dict(variables.values)), number)
