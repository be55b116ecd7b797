"""Finds which of a repository's declared packages its export needs."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from trt_ci.config.python import Python
from trt_runner.commands.init.sources import Line, Sources
from trt_runner.workspace.python.environment import packages_in
from trt_runner.workspace.python.toml import Table

Part = tuple[str, str]
"""A key of the config's ``python``, and one value for it."""

_FOR_EXPORT = re.compile(r"export|onnx|convert", re.IGNORECASE)
_LIST = re.compile(r"(^|/)([\w-]*requirements[^/]*|requirements/[^/]*)\.txt$")
_OPTIONS = {"-r": "requirements", "--requirement": "requirements", "--with": "groups"}
_OPTIONS |= {"--extra": "extras", "--extras": "extras", "-E": "extras", "--group": "groups"}
_OF_TORCHS_EXPORTER = ("onnx", "onnxscript")
_PACKAGE_NAMES = {
    "cv2": r"opencv(-contrib)?-python(-headless)?",
    "PIL": "pillow",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "onnxsim": "onnxsim|onnx-simplifier",
}


@dataclass(frozen=True)
class Packages:
    sources: Sources
    script: str
    """The export's script, or its program."""
    document: str
    """Where the export is shown."""

    def declared(self, modules: Iterable[str] = ()) -> Python | None:
        """Returns what the repository says to install, and the parts that hold these modules."""
        lines = sorted(self.sources.lines, key=lambda line: line.file != self.document)
        shown = [(line.file, p) for line in lines for p in self._shown(line) if p in self._parts]
        parts = [part for file, part in shown if file == shown[0][0]]
        parts = [part for part in parts if not self._is_for_another_tool(part)] or parts
        if any(_FOR_EXPORT.search(name) for key, name in parts if key in ("extras", "groups")):
            parts = [p for p in parts if p[0] == "project" or _FOR_EXPORT.search(p[1])]
        folders = {posixpath.dirname(self.script), ""}
        usual = [("requirements", posixpath.join(f, "requirements.txt")) for f in sorted(folders)]
        parts = parts or [p for p in (*usual, ("project", self._project)) if p in self._parts]
        for module in modules:
            holders = [part for part in self._parts if self._package(module, [part])]
            holders.sort(key=lambda part: (not _FOR_EXPORT.search(part[1]), len(self._parts[part])))
            parts += holders[:1] if set(holders).isdisjoint(parts) else []
        keys: dict[str, object] = {
            key: list(dict.fromkeys(name for kind, name in parts if kind == key))
            for key, _ in parts
        }
        if keys.keys() - {"requirements"}:
            keys["project"] = self._project
        with suppress(ValueError):
            return Python.model_validate(keys)
        return None

    def package(self, module: str) -> str | None:
        """Returns the package of a module, if the repository or PyTorch's exporter names one."""
        if module in _OF_TORCHS_EXPORTER:
            return module
        calls = (line.words for line in self.sources.lines if {"pip", "pip3"} & set(line.words))
        named = [word for words in calls for word in _after("install", words)]
        return self._package(module, self._parts) or _holder(module, _requirements(named))

    def may_hold(self, module: str) -> bool:
        """Whether the declared packages may bring a module. PyTorch's leave out its exporter's."""
        return module not in _OF_TORCHS_EXPORTER or bool(self._package(module, self._parts))

    def unmet(self, python: Python, environment: Path) -> list[str]:
        """Returns the requirements of these settings that an environment does not meet."""
        notes = (
            re.match(r"([^-]+)-([^-]+?)(\.\w+-info|-.*)$", n) for n in packages_in(environment)
        )
        versions = {canonicalize_name(note[1]): note[2] for note in notes if note}
        parts = [("project", python.project or "")]
        parts += [
            (k, name) for k in ("requirements", "extras", "groups") for name in getattr(python, k)
        ]
        return [
            str(wanted)
            for part in parts
            for wanted in self._parts.get(part, [])
            if not wanted.marker
            if (version := versions.get(canonicalize_name(wanted.name))) is None
            or not wanted.specifier.contains(version, prereleases=True)
        ]

    def _is_for_another_tool(self, part: Part) -> bool:
        """Whether it is a list that lies with other scripts, apart from the export's."""
        key, folder = part[0], Path(part[1]).parent
        if key != "requirements" or folder in (Path(), *Path(self.script).parents):
            return False
        scripts = (Path(name) for name in self.sources.files if name.endswith(".py"))
        return not _FOR_EXPORT.search(part[1]) and any(each.parent == folder for each in scripts)

    def _package(self, module: str, parts: Iterable[Part]) -> str | None:
        return _holder(module, (each for part in parts for each in self._parts[part]))

    @cached_property
    def _project(self) -> str:
        """The folder of the project around the script, or nothing."""
        for folder in map(str, Path(self.script).parents):
            settings = Table.parse(self.sources.text(f"{folder}/pyproject.toml"))
            declares = settings.keys() & {"project", "build-system", "dependency-groups"}
            if declares or self.sources.has(f"{folder}/setup.py"):
                return folder
        return ""

    @cached_property
    def _parts(self) -> dict[Part, list[Requirement]]:
        """All that could be installed, each with the requirements that it is seen to list."""
        sources, lists = self.sources, dict[Part, list[str]]()
        for name in filter(_LIST.search, sources.files):
            lists["requirements", name] = re.sub(r"#.*|\\", "", sources.text(name)).splitlines()
        if self._project:
            settings = Table.parse(sources.text(f"{self._project}/pyproject.toml"))
            # Only a run of setup.py would tell which of its strings are packages, and which extras.
            setup = re.findall(
                r"""["']([^"'\n]+)["'](:?)""", sources.text(f"{self._project}/setup.py")
            )
            lists["project", self._project] = settings["project"].texts("dependencies")
            lists |= {("extras", text): [] for text, colon in setup if colon}
            for key, table in (
                ("extras", settings["project"]["optional-dependencies"]),
                ("groups", settings["dependency-groups"]),
            ):
                lists |= {(key, name): table.texts(name) for name in table}
        return {part: list(_requirements(texts)) for part, texts in lists.items()}

    def _shown(self, line: Line) -> Iterator[Part]:
        """Yields what a line installs, if it is a call of pip, uv or Poetry."""
        if not re.search(r"\b(pip\d?|poetry|pdm) install|\buv (sync|run)", " ".join(line.words)):
            return
        words = [part for word in line.words for part in word.split("=", word.startswith("--"))]
        if "pip" not in " ".join(words):
            yield "project", self._project
        own = Table.parse(self.sources.text(f"{self._project}/pyproject.toml"))["project"]
        for before, word in zip(["", *words], words, strict=False):
            name, _, extras = word.rstrip("]").partition("[")
            paths = [posixpath.normpath(f"{folder}/{name}") for folder in line.folders]
            if (key := _OPTIONS.get(before)) == "requirements":
                yield from [(key, path) for path in paths if self.sources.has(path)][:1]
            elif key:
                yield from ((key, each) for each in re.split("[, ]", word))
            elif word == "--all-extras":
                yield from (part for part in self._parts if part[0] == "extras")
            elif name and (self._project in paths or name == own.text("name")):
                yield "project", self._project
                yield from (("extras", each.strip()) for each in extras.split(","))


def _after(word: str, words: Sequence[str]) -> Sequence[str]:
    return words[words.index(word) + 1 :] if word in words else []


def _holder(module: str, requirements: Iterable[Requirement]) -> str | None:
    """Returns the name of the first package that is named like a module."""
    like = _PACKAGE_NAMES.get(module, f"(py|python-)?{re.escape(canonicalize_name(module))}")
    names = (canonicalize_name(each.name) for each in requirements)
    return next((name for name in names if re.fullmatch(like, name)), None)


def _requirements(texts: list[str]) -> Iterator[Requirement]:
    for text in texts:
        with suppress(InvalidRequirement):
            yield Requirement(text.strip())
