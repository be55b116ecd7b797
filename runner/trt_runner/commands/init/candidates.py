"""Finds the commands that may export a repository's models. Only a run tells which of them do."""

import ast
import posixpath
import re
import shlex
from dataclasses import dataclass, replace
from itertools import pairwise

from trt_runner.commands.init.arguments import MODEL_FILE, completions
from trt_runner.commands.init.sources import Line, Sources, kind_of
from trt_runner.workspace.build_scripts.shell import UNKNOWN, as_written
from trt_runner.workspace.python.toml import Table

_EXPORTS = re.compile(
    r"onnx\.(dynamo_|_)?export\b|\.to_onnx\(|\btf2onnx\b|\bonnx\.save|\bexport\.save\b"
    r"|torch\.onnx import .*export|\bmain_export\(|\.export\(.*onnx"
)
_TRAINS = re.compile(r"\.backward\(|\.fit\(|\.train\(\)")
_SAYS_SO = re.compile(r"export|(2|to[-_]?)onnx", re.IGNORECASE)
_OTHER_STAGE = re.compile(
    r"onnx(2|[-_]?to)|trt|tensorrt|engine|quant|qat|sim|slim|ncnn|tflite|coreml"
)
_OTHER_FORMAT = re.compile(r"trt|tensorrt|engine|ncnn|tflite|coreml|openvino|rknn|saved_model|pb")
_PUBLISHES = re.compile(r"--?(push|upload|publish)")
_TOOLS = ("optimum-cli", "yolo", "paddle2onnx")
_HARMLESS = ("mkdir", "echo", "set", "cp", "mv", "ls", "test", "[", "[[", "exit")
_PYTHON = re.compile(r"(.*/)?python[\d.]*|\0.*PY.*\0", re.IGNORECASE)
_RUNNER = re.compile(r"(uv|poetry|pdm|pipenv|hatch|pixi|conda) run ")
_MOST_BY_DEFAULT = 4


@dataclass(frozen=True)
class Invocation:
    """A command line, and the folder that it runs in."""

    words: tuple[str, ...]
    program: str
    """Its script, or else the program that it calls."""
    folder: str = "."
    settings: tuple[str, ...] = ()
    """The variables that it was seen to need, each as ``NAME=VALUE``."""
    guessed: bool = False
    """trtbot picked the files among its arguments."""

    def __str__(self) -> str:
        line = " ".join([*self.settings, *self.words])
        if self.settings and re.search("[;&|]", self.words[0]):
            line = f"export {' '.join(self.settings)}; {self.words[0]}"
        return line if self.folder == "." else f"cd {shlex.quote(self.folder)} && {line}"

    @property
    def output(self) -> str:
        """The last model file that it names, from the repository's root."""
        names = (
            word.strip("'\"").rpartition("=")[2] for line in self.words for word in line.split()
        )
        paths = (posixpath.normpath(posixpath.join(self.folder, name)) for name in names)
        return "".join([p for p in paths if re.match(r"\w", p) and MODEL_FILE.search(p)][-1:])


@dataclass(frozen=True)
class Candidate:
    """One export, with the ways to call it in the order to try them."""

    ways: list[Invocation]
    source: str
    """The document that shows it, or else its script."""
    documented: bool = True
    likely: bool = True
    """Whether to run it where nobody can be asked."""
    spare: tuple[Invocation, ...] = ()
    """Other exports, to try if none of its ways is a call that can run."""

    @property
    def program(self) -> str:
        return self.ways[0].program

    @property
    def named(self) -> bool:
        """Whether its words speak of an export. A script may have other uses too."""
        line = str(self.ways[-1])
        return bool(_SAYS_SO.search(line)) or "onnx" in line.lower()


def candidates(sources: Sources) -> list[Candidate]:
    """Returns the exports that the repository documents, and then its other export scripts."""
    scripts = [n for n in sources.files if n.endswith(".py") and _EXPORTS.search(sources.text(n))]
    shown = {id(line): one for line in sources.lines if (one := _shown(sources, line, scripts))}
    found = [_wrapped(sources, line, shown) for line in sources.lines if id(line) in shown]
    found.sort(key=lambda one: (one.program not in scripts, not one.named, one.ways[0].guessed))
    others = sorted(set(scripts) - {one.program for one in found}, key=_by_name)
    found += [_from_options(sources, script) for script in others if _runs(sources.text(script))]
    unique = {str(one.ways[0]): one for one in reversed(found)}
    found = [one for one in found if unique[str(one.ways[0])] is one]
    marked = _with_likely(found, scripts)
    if sum(one.likely for one in marked) > 1:
        return marked
    return [_with_spares(sources, one, found) if one.likely else one for one in marked]


def _with_spares(sources: Sources, only: Candidate, found: list[Candidate]) -> Candidate:
    """Adds the other exports that are documented, or whose script is named like to_onnx.py."""
    ways = []
    for one in (one for one in found if one.likely and one.named):
        name = posixpath.basename(one.program)
        is_to_onnx = "onnx" in name and _SAYS_SO.search(name) and not _OTHER_STAGE.search(name)
        ways += one.ways[:1] if one.documented or is_to_onnx else []
    if only.documented and only.program.endswith(".py") and _SAYS_SO.search(only.program):
        ways += _from_options(sources, only.program).ways[:1]
    known = set(map(str, only.ways))
    return replace(only, spare=tuple({str(w): w for w in ways if str(w) not in known}.values()))


def _with_likely(found: list[Candidate], scripts: list[str]) -> list[Candidate]:
    """Keeps as likely the first export, and those beside it that write other files."""
    chosen: dict[str, Candidate] = {}
    for one in (one for one in found if one.likely):
        first, output = next(iter(chosen.values()), one), one.ways[-1].output
        alike = one.source == first.source and (one.program in scripts) == (
            first.program in scripts
        )
        repeats = not output and any(one.program == other.program for other in chosen.values())
        if alike and one.named == first.named and not repeats and len(chosen) < _MOST_BY_DEFAULT:
            chosen.setdefault(output or one.program, one)
    return [replace(one, likely=one in chosen.values()) for one in found]


def _shown(sources: Sources, line: Line, scripts: list[str]) -> Candidate | None:
    """Returns the export that a line of a document runs, if it runs one."""
    settings = [word for word in line.words if re.match(r"[A-Z_0-9]+=", word)]
    settings = [word for word in settings if line.words.index(word) < len(settings)]
    words = line.words[len(settings) :]
    if _RUNNER.match(" ".join(words)):
        programs = (n for n, w in enumerate(words) if re.search(r"^python|\.py$", w) or w in _TOOLS)
        words = words[next(programs, 2) :]
    if not words or any(map(_PUBLISHES.match, words)) or words[-1] in ("-h", "--help"):
        return None
    if words[0].endswith(".py") or _PYTHON.fullmatch(words[0]):
        rest = words[not words[0].endswith(".py") :]
        words = ["python", *(rest[1:] if rest[:1] == ["-u"] else rest)]
    length = 1 if words[0] != "python" else 3 if words[1:2] == ["-m"] else 2
    start, given = words[:length], words[length:]
    # Of `--size small or large`, the first is meant.
    given = [w for n, w in enumerate(given) if "or" not in given[max(n - 1, 0) : n + 1]]
    given = _for_onnx_alone(given)
    # A page may leave out the `cd` to its script.
    beside = [posixpath.dirname(name) or "." for name in scripts]
    folder, script = _script_of(sources, start, [*line.folders, *beside])
    program, text = script or start[-1], as_written(" ".join(words)).lower()
    says_so = bool(_SAYS_SO.search(text))
    if script in scripts:
        named = says_so or any(re.match("--.*onnx$", word) for word in given)
        is_export = named or not _TRAINS.search(sources.text(script))
        is_export &= named or not _OTHER_STAGE.search(posixpath.basename(script))
        parts = (
            p for word in given if not re.search("[./]", word) for p in re.split(r"[\W_2]", word)
        )
        is_export &= not any(map(_OTHER_FORMAT.fullmatch, parts))
    else:
        entries = Table.parse(sources.text("pyproject.toml"))["project"]["scripts"]
        own = bool(script) or program in entries
        known = own or program in _TOOLS or (length == 3 and "onnx" in text)
        of_onnx = "onnx" in text + sources.text(script).lower() or (own and bool(scripts))
        is_export = known and says_so and of_onnx and not _OTHER_STAGE.search(program.lower())
        is_export &= not re.search("trt|tensorrt|engine", text)
    if not is_export or any(map(UNKNOWN.search, start)):
        return None
    # The GPU that a README happens to choose may not exist.
    start = [w for w in settings if not (UNKNOWN.search(w) or w.startswith("CUDA_"))] + start
    return Candidate(_ways(sources, script, folder, start, given), line.file)


def _for_onnx_alone(words: list[str]) -> list[str]:
    """Drops the other formats of `--include onnx engine` or `--onnx --coreml`."""

    def is_other(word: str, after: str) -> bool:
        is_switch = "--onnx" in words and after.startswith("-")
        name = word.removeprefix("--") if is_switch else word if "onnx" in words else ""
        return bool(_OTHER_FORMAT.fullmatch(name))

    return [word for word, after in pairwise([*words, "-"]) if not is_other(word, after)]


def _script_of(sources: Sources, start: list[str], folders: list[str]) -> tuple[str, str]:
    """Returns the folder in which a call of Python finds a script of ours, and that script."""
    names = start[1:2]
    if len(start) == 3:
        stem = start[2].replace(".", "/")
        names = [f"{top}{stem}{end}.py" for top in ("", "src/") for end in ("", "/__main__")]
    places = ((f, posixpath.normpath(f"{f}/{name}")) for f in folders for name in names)
    found = (place for place in places if place[1].endswith(".py") and sources.has(place[1]))
    return next(found, (".", ""))


def _ways(
    sources: Sources, script: str, folder: str, start: list[str], given: list[str]
) -> list[Invocation]:
    def quoted(word: str) -> str:
        name, sign, value = word.partition("=")
        return (
            name + sign + shlex.quote(value) if value and name.isidentifier() else shlex.quote(word)
        )

    program = script or start[-1]
    return [
        Invocation(tuple(map(quoted, [*start, *each])), program, folder, guessed=each != given)
        for each in completions(sources, script, folder, given)
    ]


def _wrapped(sources: Sources, line: Line, shown: dict[int, Candidate]) -> Candidate:
    """Puts first the make target or shell script around a line, if it does nothing but export.

    A later change to the flags there is then checked too.
    """
    inner, kind = shown[id(line)], kind_of(line.file)
    beside = [other for other in sources.lines if other.file == line.file]
    if kind == "makefile":
        text = sources.text(line.file).split("\n")
        rules = [n for n, each in enumerate(text, 1) if re.match(r"[^\s#][^=]*:(?!=)", each)]
        top = max((n for n in rules if n < line.number), default=1)
        end = min((n for n in rules if n > line.number), default=len(text) + 1)
        beside = [other for other in beside if top < other.number < end]
        target, _, needed = text[top - 1].partition("#")[0].partition(":")
        folder, call = posixpath.dirname(line.file) or ".", ["make", target.strip()]
        # Another target, which it would make first, may train for days.
        plain = all(sources.has(f"{folder}/{name}") for name in needed.split())
        plain &= bool(re.fullmatch(r"[\w./-]+", call[1]))
    elif kind == "script":
        folder, call, plain = ".", ["bash", line.file], True
    else:
        return inner
    if not plain or any(id(o) not in shown and o.words[0] not in _HARMLESS for o in beside):
        return inner
    given = _arguments_of(sources, call)
    if inner.ways[0].guessed and not given:
        return inner
    outer = Invocation(tuple(map(shlex.quote, [*call, *given])), inner.program, folder)
    return replace(inner, ways=[outer, *inner.ways])


def _arguments_of(sources: Sources, call: list[str]) -> list[str]:
    """Returns the arguments that a document gives to a make target or a shell script."""
    for line in sources.lines:
        words = [word.removeprefix("./") for word in line.words]
        known = not any(map(UNKNOWN.search, words))
        if known and call[1] in words[:2] and words[0] in (*call, "sh"):
            return line.words[words.index(call[1]) + 1 :]
    return []


def _from_options(sources: Sources, script: str) -> Candidate:
    folder, name = posixpath.split(script)
    ways = _ways(sources, script, ".", ["python", script], [])
    if re.search(r"(?m)^from \.", text := sources.text(script)):
        module = script.removeprefix("src/").removesuffix(".py").replace("/", ".")
        ways = _ways(sources, script, ".", ["python", "-m", module], [])
    elif folder:
        ways += _ways(sources, script, folder, ["python", name], [])[:1]
    # A script such as torch2ncnn.py goes by way of ONNX, and needs no GPU.
    other_stage = _OTHER_STAGE.search(name) and not re.search("ncnn|tflite|coreml", name)
    likely = bool(_SAYS_SO.search(name)) or not (_TRAINS.search(text) or other_stage)
    return Candidate(ways, script, documented=False, likely=likely)


def _by_name(script: str) -> tuple[bool, bool, int, bool]:
    name = posixpath.basename(script)
    other_stage = bool(_OTHER_STAGE.search(name))
    return not _SAYS_SO.search(name), other_stage, script.count("/"), "onnx" not in name


def _runs(text: str) -> bool:
    """Whether a module does more than define things. One that cannot be parsed is taken to."""
    try:
        body = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError):
        return True
    calls = (isinstance(each, ast.Expr) and isinstance(each.value, ast.Call) for each in body)
    return any(calls) or any(isinstance(each, ast.If | ast.With | ast.For) for each in body)
