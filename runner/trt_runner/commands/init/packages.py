"""Finds the packages that a repository's export needs."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from trt_ci.config.python import Python
from trt_runner.commands.init.imports import holds, known_package, outside_imports
from trt_runner.commands.init.sources import Line, Sources
from trt_runner.workspace.python.toml import Table

Part = tuple[str, str]
"""A key of the config's ``python``, and one value for it."""

_FOR_EXPORT = re.compile(r"export|onnx|convert", re.IGNORECASE)
_LIST = re.compile(r"(^|/)([\w-]*requirements[^/]*|requirements/[^/]*)\.txt$")
_OPTIONS = {"-r": "requirements", "--requirement": "requirements", "--with": "groups"}
_OPTIONS |= {"--extra": "extras", "--extras": "extras", "-E": "extras", "--group": "groups"}
_INSTALLS = re.compile(r"\b(pip\d?|poetry|pdm) install (.*)|\b(poetry|pdm) install|\buv (sync|run)")
_OTHER_INDEX = re.compile(r"(^|\s)(-i|--index-url|--no-index)\b")
_FOR_A_GPU = re.compile(r"pycuda|(nvidia-)?tensorrt.*|cupy.*|flash-attn|.*-gpu|nvidia-pyindex")


@dataclass(frozen=True)
class Packages:
    sources: Sources
    script: str
    """The export's script, or its program."""
    document: str
    """Where the export is shown."""

    @cached_property
    def imports(self) -> list[str]:
        """The modules that the export is sure to load, with those of PyTorch's exporter."""
        found = outside_imports(self.sources, self.script)
        if "torch" not in found:
            return found
        is_old = re.search("<|==|~=", self.pin("torch")) and not self.expects_dynamo
        return [*found, "onnx", *([] if is_old else ["onnxscript"])]

    @property
    def expects_dynamo(self) -> bool:
        """Whether the script or its PyTorch is one for the exporter that is the default today."""
        named = re.search(r"dynamo\b(?! *= *False)|dynamic_shapes", self.sources.text(self.script))
        return bool(named or re.search(r"(>=?|==|~=)(2\.(9|\d\d)|[3-9])", self.pin("torch")))

    def environments(self, lacked: list[str]) -> dict[str, Python]:
        """Returns the ways to get the export's imports and these modules, the truest first.

        They are all that the repository declares, only the imports at the declared versions, and
        the imports at their newest.
        """
        modules = [*self.imports, *lacked]
        names = {module: name for module in modules if (name := self.package(module))}
        parts, found = self._declared(lacked), {}
        listed = [each for part in parts for each in self._parts[part]]
        unused = (each.name for each in listed if each.name not in names.values())
        keys = {key: [name for kind, name in parts if kind == key] for key, _ in parts}
        project = {"project": self._project} if keys.keys() - {"requirements"} else {}
        if parts and (project or not any(_FOR_A_GPU.fullmatch(n.lower()) for n in unused)):
            more = {n + self.pin(m) for m, n in names.items() if not _holder(m, listed)}
            found["declared"] = keys | project | {"packages": sorted(more)}
        found["pinned"] = {"packages": sorted({n + self.pin(m) for m, n in names.items()})}
        found["newest"] = {"packages": sorted(set(names.values()))}
        valid = {}
        for kind, settings in found.items():
            with suppress(ValueError):
                valid[kind] = Python.model_validate(settings)
        return valid

    def package(self, module: str) -> str | None:
        """Returns the package of a module, if it is well known or the repository names it."""
        holder = _holder(module, self._named)
        if holder and canonicalize_name(holder.name) in self._from_elsewhere:
            holder = None
        name = known_package(module) or (canonicalize_name(holder.name) if holder else None)
        return None if name == "pycuda" else name  # It is built against CUDA, and needs a GPU.

    def conflicts(self, python: Python, versions: Mapping[str, str]) -> bool:
        """Whether these settings ask for another version of a package than the one installed."""
        installed = {canonicalize_name(name): version for name, version in versions.items()}
        parts = [("project", python.project or "")]
        parts += [
            (k, name) for k in ("requirements", "extras", "groups") for name in getattr(python, k)
        ]
        listed = (each for part in parts for each in self._parts.get(part, []) if not each.marker)
        return any(
            not wanted.specifier.contains(installed[name], prereleases=True)
            for wanted in (*listed, *_requirements(python.packages))
            if (name := canonicalize_name(wanted.name)) in installed
        )

    @property
    def names_any(self) -> bool:
        """Whether the repository names any package."""
        return bool(self._named)

    def pin(self, module: str) -> str:
        """Returns the versions that the repository allows of a module's package, as in ``<2``."""
        holder = _holder(module, self._named)
        # A version such as 2.1.0+cu118 is only in an index of its own.
        return re.sub(r"\+[\w.]+", "", str(holder.specifier)) if holder else ""

    @cached_property
    def _named(self) -> list[Requirement]:
        """Each requirement in a list or a call of pip, those of the export's own lists first."""
        words = " ".join(self._calls).split()
        listed = (
            each for part in (*self._declared([]), *self._parts) for each in self._parts[part]
        )
        return [each for each in (*listed, *_requirements(words)) if _applies(each)]

    @cached_property
    def _calls(self) -> list[str]:
        """The arguments of each call of pip."""
        calls = (_INSTALLS.search(" ".join(line.words)) for line in self.sources.lines)
        return [call[2] for call in calls if call and call[2]]

    @cached_property
    def _from_elsewhere(self) -> set[str]:
        """Packages with a source of their own. On the usual index, the name may be a stranger's."""
        found = [each for each in self._named if each.url]
        for (key, name), listed in self._parts.items():
            if key == "requirements" and _OTHER_INDEX.search(self.sources.text(name)):
                found += listed
        for call in self._calls:
            editable = re.findall(r"(?:-e|--editable) (\S+)", call)
            found += _requirements(call.split() if _OTHER_INDEX.search(call) else editable)
        uv = Table.parse(self.sources.text(f"{self._project}/pyproject.toml"))["tool"]["uv"]
        return set(map(canonicalize_name, [*uv["sources"], *(each.name for each in found)]))

    def _declared(self, modules: Iterable[str]) -> list[Part]:
        """Returns what the repository says to install, and the parts that hold these modules."""
        lines = sorted(self.sources.lines, key=lambda line: line.file != self.document)
        shown = [(line.file, p) for line in lines for p in self._shown(line) if p in self._parts]
        parts = [part for file, part in shown if file == shown[0][0]]
        parts = [part for part in parts if not self._is_for_another_tool(part)]
        if any(_FOR_EXPORT.search(name) for key, name in parts if key in ("extras", "groups")):
            parts = [p for p in parts if p[0] == "project" or _FOR_EXPORT.search(p[1])]
        folders = {posixpath.dirname(self.script), ""}
        usual = [("requirements", posixpath.join(f, "requirements.txt")) for f in sorted(folders)]
        parts = parts or [p for p in (*usual, ("project", self._project)) if p in self._parts]
        for module in modules:
            holders = [part for part in self._parts if _holder(module, self._parts[part])]
            holders = [part for part in holders if not self._is_for_another_tool(part)]
            holders.sort(key=lambda part: (not _FOR_EXPORT.search(part[1]), len(self._parts[part])))
            parts += holders[:1] if set(holders).isdisjoint(parts) else []
        return list(dict.fromkeys(parts))

    def _is_for_another_tool(self, part: Part) -> bool:
        """Whether it is a list that lies with other scripts, apart from the export's."""
        key, folder = part[0], Path(part[1]).parent
        if key != "requirements" or folder in (Path(), *Path(self.script).parents):
            return False
        scripts = (Path(name) for name in self.sources.files if name.endswith(".py"))
        return not _FOR_EXPORT.search(part[1]) and any(each.parent == folder for each in scripts)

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
        if not _INSTALLS.search(" ".join(line.words)):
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


def _holder(module: str, requirements: Iterable[Requirement]) -> Requirement | None:
    return next((each for each in requirements if holds(each.name, module)), None)


def _applies(requirement: Requirement) -> bool:
    with suppress(ValueError, KeyError):
        return not requirement.marker or requirement.marker.evaluate()
    return False


def _requirements(texts: list[str]) -> Iterator[Requirement]:
    for text in texts:
        with suppress(InvalidRequirement):
            yield Requirement(text.strip())
