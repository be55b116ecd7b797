"""Finds the ``trtexec`` commands in a shell script, a Makefile or a Dockerfile."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

from trt_runner.workspace.build_scripts.shell import (
    UNKNOWN,
    Command,
    Include,
    Variables,
    commands,
    unknown,
)

_MAKE_ASSIGNMENT = re.compile(r"(?:export\s+|override\s+)?([\w.-]+)\s*([:?+!]*)=\s*(.*)")
_MAKE_REFERENCE = re.compile(r"\$(?:[({]((?:[^(){}]|[({][^(){}]*[)}])*)[)}]|(.))")
_MOST_REFERENCES, _MOST_INCLUDES = 10_000, 16


def trtexec_commands(path: str, text: str, include: Include = lambda name: "") -> list[Command]:
    """Returns each command that builds an ONNX file, with its words from the first flag on."""
    return [build for command in commands_in(path, text, include) for build in _builds(command)]


def commands_in(path: str, text: str, include: Include = lambda name: "") -> Iterable[Command]:
    """Returns each simple command of a file, which is read as its name suggests."""
    name = PurePosixPath(path).name.lower()
    if not name.endswith((".sh", ".bash")):
        if "makefile" in name or name.endswith(".mk"):
            return _of_makefile(text, include)
        if "dockerfile" in name or "containerfile" in name:
            return _of_dockerfile(text)
    return commands(text, Variables(), include=include)


def _builds(command: Command) -> Iterator[Command]:
    words = command.words
    for place, word in enumerate(words):
        if word in ("echo", "printf"):
            return
        is_code = "ssh" in words[:place] or re.fullmatch(r"-\w*c\w*|eval", words[place - 1])
        if place and is_code and " " in word:
            for inner in commands(word, Variables(), command.line):
                yield from _builds(replace(inner, skipped=inner.skipped or command.skipped))
        elif _is_trtexec(word, words[:place]) and any(w.startswith("--onnx=") for w in words):
            yield replace(command, words=words[place + 1 :])
            return


def _is_trtexec(word: str, before: list[str]) -> bool:
    """A program that a variable names is known by its flag ``--onnx``."""
    first = all(re.fullmatch(r"\w+=.*|sudo|env|exec", each) for each in before)
    named = re.search(r"(^|/)(trtexec|tensorrt_rtx)(\.exe)?$", word)
    return bool(named or (UNKNOWN.fullmatch(word) and (first or "trtexec" in word.lower())))


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Yields each line with those that continue it, and its number."""
    number = 1
    for line in re.findall(r"(?:.*\\[ \t]*\n)*.*\n?", text):
        yield number, re.sub(r"\\[ \t]*\n\t?", "", line).rstrip("\n")
        number += line.count("\n")


def _of_makefile(text: str, include: Include) -> Iterator[Command]:
    variables, rule = Variables(), ""
    recipes: list[tuple[int, str, str, bool]] = []
    of_targets: list[tuple[str, str]] = []
    # For each open `ifeq`, whether each of its branches so far holds. None is for doubt.
    conditions: list[list[bool | None]] = []
    lines, includes = list(_joined(text))[::-1], 0
    while lines:
        number, line = lines.pop()
        bare = line.partition("#")[0].strip()
        keyword, _, rest = bare.partition(" ")
        earlier = [None if holds is None else not holds for c in conditions for holds in c[:-1]]
        needed = [*earlier, *(each[-1] for each in conditions)]
        if line.startswith("\t") and rule:
            recipes.append((number, line.lstrip("\t @+-"), rule, False in needed))
        elif re.match(r"ifn?(eq|def)\b", bare):
            conditions.append([_holds(bare, variables)])
        elif keyword == "else" and conditions:
            conditions[-1].append(_holds(rest, variables) if rest else True)
        elif keyword == "endif":
            del conditions[-1:]
        elif keyword in ("include", "-include") and (includes := includes + 1) < _MOST_INCLUDES:
            texts = map(include, _make_text(rest, variables).split()[:_MOST_INCLUDES])
            lines += [(number, each) for _, each in _joined("\n".join(texts))][::-1]
        elif _MAKE_ASSIGNMENT.fullmatch(bare):
            if False not in needed:
                _assign(bare, variables, maybe=None in needed)
        elif _MAKE_ASSIGNMENT.fullmatch(setting := bare.partition(":")[2].strip()):
            of_targets.append((_make_text(bare.partition(":")[0], variables), setting))
        elif ":" in bare:
            rule = bare
    with_recipe = {_make_text(rule, variables).partition(":")[0].strip() for *_, rule, _ in recipes}
    for number, line, rule, skipped in recipes:
        target, _, prerequisites = map(str.strip, _make_text(rule, variables).partition(":"))
        sources = [name.replace("%", unknown("%")) for name in prerequisites.split()]
        own = Variables(
            variables | {"@": target, "<": "".join(sources[:1]), "^": " ".join(sources)}
        )
        for targets, setting in of_targets:
            # A target with no recipe hands its values to whichever it needs.
            if target in targets.split() or not with_recipe.issuperset(targets.split()):
                _assign(setting, own, maybe=target not in targets.split())
        for command in commands(_make_text(line, own), Variables(), number):
            yield replace(command, skipped=command.skipped or skipped)


def _assign(line: str, variables: Variables, *, maybe: bool) -> None:
    name, kind, value = _MAKE_ASSIGNMENT.findall(line)[0]
    old = variables.get(name)
    if ":" in kind:
        value = _make_text(value, variables).replace("$", "$$")
    value = unknown(f"$({name})") if kind == "!" else value
    value = f"{old} {value}" if kind == "+" and old else value
    variables.set(name, old if kind == "?" and old else value, maybe=maybe)


def _holds(condition: str, variables: Variables) -> bool | None:
    """Returns the outcome of an ``ifeq`` or ``ifneq`` on values that the Makefile sets itself."""
    found = re.fullmatch(r"if(n?)eq *\(([^\0,]*), *([^\0,]*)\)", _make_text(condition, variables))
    return found and (found[2] == found[3]) != bool(found[1])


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
                commands(rest, variables)
        elif instruction.upper() in ("RUN", "CMD", "ENTRYPOINT"):
            with suppress(ValueError, TypeError):
                rest = shlex.join(json.loads(rest))
            heredoc = "".join(re.findall(r"<<-?[\"']?(\w+)", rest)[:1])
            yield from commands(rest, Variables(variables), number)
