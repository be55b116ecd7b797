"""The config's ``python``: the packages and the interpreter of the repository's own code."""

import posixpath
import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, model_validator

from trt_ci.config.fields import OneOrMore, RepoFolder, RepoPath, Section

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def _python_version(value: object) -> str:
    text = str(value).strip()
    if isinstance(value, float) and text in ("3.1", "3.2"):
        text += "0"  # YAML reads 3.10 as a number.
    if not re.fullmatch(r"3\.([89]|[1-9][0-9])(\.[0-9]{1,2})?", text):
        raise ValueError(f'{text[:40]!r} is no Python version from 3.8 on; write it like "3.12"')
    return text


def _project_folder(path: str) -> str:
    folder, name = posixpath.split(path)
    return (folder or ".") if name in PROJECT_FILES else path


def _extra_or_group(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", name, re.ASCII):
        raise ValueError(f"{name[:40]!r} is no name; list several like [export, test]")
    return name


def _package(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*(\[[\w,. -]+\])? *([<>=!~][\w.*+!,<>=~ ]+)?", text):
        raise ValueError(f"{text[:40]!r} is no package; write it like onnx or 'torch<2.9'")
    # uv would install an archive from the repository, whose content no cache key covers.
    if re.match(r"[\w.-]+\.(txt|whl|zip|t[bglx]z|tar(\.\w+)?)(?![\w.-])", text, re.IGNORECASE):
        raise ValueError(f"{text[:40]!r} is a file; use `requirements` for it")
    return text


_Version = Annotated[str, BeforeValidator(_python_version, json_schema_input_type=str | float)]
_Names = OneOrMore[Annotated[str, AfterValidator(_extra_or_group)]]


class Python(Section):
    """Gives each side a Python environment of its own."""

    requirements: OneOrMore[RepoPath] = []
    """pip requirements files, a pylock.toml, or a pyproject.toml."""
    project: Annotated[RepoFolder, AfterValidator(_project_folder)] | None = None
    """The folder of a project to install. Its uv.lock or pylock.toml is used if it has one."""
    extras: _Names = []
    """The project's optional dependencies to install."""
    groups: _Names = []
    """The project's dependency groups to install."""
    packages: OneOrMore[Annotated[str, AfterValidator(_package)]] = []
    """Packages that no file lists, each with the versions that will do, as in torch<2.9."""
    version: _Version | None = None
    """The Python to use. Default: that of .python-version, or else the one at hand."""

    @property
    def title(self) -> str:
        """What it installs, for a message."""
        project = "the project" if self.project == "." else self.project
        parts = [project, *self.requirements, *self.packages]
        return " ".join(filter(None, parts)) or f"Python {self.version}"

    @model_validator(mode="after")
    def _says_enough(self) -> "Python":
        if (self.extras or self.groups) and not self.project:
            raise ValueError("extras and groups are a project's; add `project: .`")
        if not (self.requirements or self.project or self.packages or self.version):
            raise ValueError("give `requirements`, `project`, `packages` or `version`")
        return self
