"""What a repository's ``trtbot.yml`` may say. ``file`` reads it."""

import graphlib
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from trt_ci.config.dataset import Dataset
from trt_ci.config.fields import AnyCase, Label, Name, OneOrMore, RepoPath, Section, Text
from trt_ci.config.model import DEFAULT_TOLERANCE, Dim, Input, Model, ToleranceConfig
from trt_ci.config.python import Python
from trt_ci.config.target import Target
from trt_ci.vocabulary import BackendName, Precision, SuiteName

__all__ = [
    "DEFAULT_TOLERANCE",
    "Dataset",
    "Dim",
    "Input",
    "Label",
    "Model",
    "Python",
    "Target",
    "ToleranceConfig",
]

MAX_MODELS = 500
MAX_TARGETS = 20
MAX_TEST_COMMANDS = 20
DEFAULT_TARGET = "default"


def _version_range(text: str) -> str:
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        raise ValueError(f'{text!r} is no version range; write it like ">=10,<10.8"') from None
    return text


class Condition(Section):
    """A rule holds only where all of these do."""

    tensorrt: Annotated[str, AfterValidator(_version_range)] | None = None
    """A range of the TensorRT library's version."""
    backend: OneOrMore[AnyCase[BackendName]] = []
    precision: OneOrMore[AnyCase[Precision]] = []
    gpu: bool | str | None = None
    """Whether there is a GPU, or a word of its name."""


class Rule(Section):
    match: Text
    """A check id, or a glob of them. It also covers the ids below it."""
    when: Condition = Field(default_factory=Condition)
    action: AnyCase[Literal["skip", "xfail"]]
    reason: Text
    link: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None


class Formatter(Section):
    name: Text
    run: Text
    """A shell command that rewrites files in place."""


class Conformance(Section):
    """Turns on the suite of ONNX's own backend tests."""

    match: str = "*"
    build: Text | None = None
    """A shell command that builds the backend's libraries into `libraries`."""
    libraries: RepoPath | None = None
    """A folder that is searched first for the backend's Python package and shared libraries."""
    pin: RepoPath | None = None
    """A pip requirements file that pins the backend's version."""


class OwnTests(Section):
    """A command that runs tests of the repository's own."""

    run: Text
    """A shell command. It runs in a copy of the tree, with the repository's Python and the GPU."""
    junit: Annotated[OneOrMore[RepoPath], Field(min_length=1, max_length=100)]
    """The JUnit XML files that it writes: names, folders or globs."""


class Config(Section):
    """The config of trtbot: .github/trtbot.yml, or trtbot.yml at the root."""

    python: Python | None = None
    prepare: Text | None = None
    """A shell command that fetches weights or data. It runs once for each side, before exports."""
    models: Annotated[dict[Name, Model], Field(max_length=MAX_MODELS)] = {}
    targets: Annotated[dict[Name, Target], Field(max_length=MAX_TARGETS)] = {}
    suites: OneOrMore[AnyCase[SuiteName]] = []
    """The suites to run. Default: all that apply."""
    rules: list[Rule] = []
    formatters: list[Formatter] = []
    conformance: Conformance | None = None
    tests: Annotated[dict[Name, OwnTests], Field(max_length=MAX_TEST_COMMANDS)] = {}

    @field_validator("targets")
    @classmethod
    def _needs_resolve(cls, targets: dict[str, Target]) -> dict[str, Target]:
        for name, target in targets.items():
            if unknown := [need for need in target.needs if need not in targets]:
                raise ValueError(f"{name} needs {unknown[0]!r}, which is not a target")
        try:
            graphlib.TopologicalSorter({n: t.needs for n, t in targets.items()}).prepare()
        except graphlib.CycleError as error:
            raise ValueError(f"these need each other: {' → '.join(error.args[1])}") from None
        return targets

    def all_targets(self) -> dict[str, Target]:
        return self.targets or {DEFAULT_TARGET: Target()}
