"""Opens base and head for one request: their configs, models, target and the files to read."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_

from pydantic import BaseModel

from trt_ci.config.file import ConfigFile, read_config
from trt_ci.config.schema import Config, Target
from trt_ci.demands.comparison import asks_as_much
from trt_ci.errors import ConfigError, TrtbotError, UsageError
from trt_ci.report import Note
from trt_ci.results import Result
from trt_ci.vocabulary import REPOSITORY_SUITES, SuiteName
from trt_ci.wording import listing
from trt_runner.backends.gpu import find_gpu
from trt_runner.check.bar import Bar, bar_of
from trt_runner.check.build_scripts import results_of, with_scripts, with_shapes
from trt_runner.check.loader import Loaded
from trt_runner.check.pairing import renamed
from trt_runner.check.request import CheckRequest
from trt_runner.suites.registry import suite_named
from trt_runner.suites.suite import Needs
from trt_runner.workspace.build_scripts.script import Script
from trt_runner.workspace.model_files import calls_code, data_files
from trt_runner.workspace.side import Side, find_config, open_side
from trt_runner.workspace.tree import Tree
from trt_runner.workspace.triton_layout import need_layout

# The keys whose files are known by name. One that is not listed here takes the whole tree.
_CONFIG_KEYS = {"python", "models", "targets", "suites", "rules"}
_MODEL_KEYS = {
    *("path", "export", "depends_on", "trtexec", "triton", "samples", "dataset"),
    *("dims", "profiles", "inputs", "precisions", "keep_fp32", "tolerance"),
    *("drift", "budget", "probes"),
}


@dataclass(frozen=True)
class Sides:
    target_name: str
    head: Side
    base: Side | None
    notes: list[Note]
    asked_for: list[SuiteName]
    """The suites that the command or the config named, as opposed to the defaults."""
    some_models: bool
    """Only the models that the command named are checked."""
    bar: Bar | None = None
    """What base asks."""
    scripts: Mapping[str, Mapping[str, Script]] = field(default_factory=dict)
    """By side and model, the build scripts whose shapes wait for the model to load."""

    @property
    def both(self) -> list[Side]:
        """Base, if there is one, and then head."""
        return [side for side in (self.base, self.head) if side]

    @property
    def needs(self) -> Needs:
        """What the suites' work on the repository as a whole takes."""
        return self.needs_of(self.head)

    def needs_of(self, side: Side) -> Needs:
        arguments = side.config, self.asked_for, self.some_models
        # The others need nothing, and importing them would hold up the workers' start.
        named = (n for n in REPOSITORY_SUITES if n in self.asked_for or getattr(side.config, n))
        return reduce(or_, (suite_named(name).needs(*arguments) for name in named), Needs.NOTHING)

    def with_sides(self, both: Sequence[Side]) -> "Sides":
        return replace(self, head=both[-1], base=both[0] if self.base else None)

    def with_script_shapes(
        self, head: Mapping[str, Loaded], base: Mapping[str, Loaded]
    ) -> tuple["Sides", list[Result], list[Result]]:
        """Returns the sides with their scripts' shapes, and head's and base's results on those."""
        both, results = [], defaultdict[str, list[Result]](list)
        for side in self.both:
            models, loaded = dict(side.models), head if side is self.head else base
            for name, script in self.scripts.get(side.name, {}).items():
                with suppress(*[ConfigError] if side is self.base else []):
                    if facts := loaded[name].facts:
                        models[name], misfits = with_shapes(models[name], script, facts)
                        results[side.name] += results_of(name, script, misfits)
            both.append(replace(side, models=models))
        bar = self.bar
        if bar and (scripted := self.scripts.get("base")):
            asked = {
                old: both[0].models[name] if name in scripted else model
                for old, model in bar.demands.models.items()
                for name in [bar.demands.renames.get(old, old)]
            }
            bar = replace(bar, demands=replace(bar.demands, models=asked))
        return replace(self.with_sides(both), bar=bar, scripts={}), results["head"], results["base"]


def open_sides(request: CheckRequest, file: ConfigFile | None) -> Sides:
    """Returns both sides with their configs, chosen models and target. ``file`` is head's.

    Raises ``ConfigError`` for a build script of head's that cannot be used.
    """
    base_file, later, notes = (
        _base_configs(request.base, file) if request.base else (None, None, [])
    )
    head, base = open_side("head", request.head, file or later, request.only_file), None
    # No annotation or suggestion can point into a file that the branch does not have.
    head = replace(head, file=file)
    bar = None
    if request.base:
        base = open_side("base", request.base, base_file or later, request.only_file)
        bar = bar_of(base, head, request, has_config=bool(file or later))
        base = renamed(base, bar.demands.renames)
    if unknown := [name for name in request.selection.models if name not in head.models]:
        known = listing(list(head.models)) or "none"
        raise UsageError(f"There is no model {listing(unknown)}. The models are: {known}.")
    name, target = _choose_target(request, head.config, bar.demands.config if bar else None)
    target = _as_configured_by(head.config, name, target)

    scripts: dict[str, dict[str, Script]] = {}

    def settled(side: Side) -> Side:
        wanted = set(request.selection.models or side.models)
        if base and not wanted <= base.models.keys():
            # Any model that head lacks may turn out to be the chosen one under its old name.
            wanted |= base.models.keys() - head.models.keys()
        side = replace(
            side,
            models={name: model for name, model in side.models.items() if name in wanted},
            target=_as_configured_by(side.config, name, target),
        )
        try:
            side, scripts[side.name] = with_scripts(side)
        except ConfigError as error:
            if side.name == "head":
                raise
            notes.append(Note(message=f"Base was checked without its script: {error}"))
        # Plugins and variables can load any file of the tree, which no cache key covers.
        foreign_code = (
            request.isolation.sandbox and base and (side.target.plugins or side.target.env)
        )
        return replace(
            side, trusted=side.name == "base" or (request.trust_head and not foreign_code)
        )

    asked_for = request.selection.suites or head.config.suites
    both = settled(head), settled(base) if base else None
    return Sides(name, *both, notes, asked_for, request.some_models, bar, scripts)


def _base_configs(
    base: Tree, head_file: ConfigFile | None
) -> tuple[ConfigFile | None, ConfigFile | None, list[Note]]:
    """Returns base's config and, for a branch that is older than any, the base branch's."""
    try:
        own = find_config(base.root)
    except ConfigError as error:
        message = (
            "Base's config is invalid, so base was checked with head's, and head's was compared "
            f"with its valid part: {error}"
        )
        return head_file, None, [Note(message=message)]
    if own or head_file or not base.later_config:
        return own, None, []
    path, content = base.later_config
    try:
        later = read_config(content, path)
    except ConfigError as error:
        raise TrtbotError(
            f"This branch is older than {path}, and the base branch's is invalid: {error}"
        ) from None
    message = (
        f"This branch is older than {path}, so it was checked with the base branch's. If a model "
        "cannot be produced that way, merge or rebase onto the base branch."
    )
    return None, later, [Note(message=message)]


def _choose_target(
    request: CheckRequest, config: Config, on_base: Config | None = None
) -> tuple[str, Target]:
    """Returns the named target, or the first that suits this machine and the backend asked for.

    One that asks as much as base's choice goes first, so that none is replaced by an easier one.
    """
    targets = config.all_targets()
    name = request.target_name
    if name and request.target:
        return name, request.target
    if name and name not in targets:
        raise UsageError(f"There is no target {name!r}. The config has {listing(list(targets))}.")
    ranked = _suitable(request, targets)
    if on_base:
        theirs = on_base.all_targets()
        usual = theirs[_suitable(request, theirs)[0]]
        ranked.sort(key=lambda n: (_lacks_gpu(targets[n]), not asks_as_much(usual, targets[n])))
    chosen = name or ranked[0]
    target = targets[chosen]
    if request.backend in (None, "auto", target.backend):
        return chosen, target
    # Another backend makes it another target, unless the user named this one or it takes any.
    gpu = target.gpu and bool(name or target.backend == "auto")
    return chosen, target.model_copy(update={"backend": request.backend, "gpu": gpu})


def _suitable(request: CheckRequest, targets: dict[str, Target]) -> list[str]:
    fitting = [n for n, t in targets.items() if request.backend in (None, "auto", t.backend)]
    return sorted(fitting or targets, key=lambda name: _lacks_gpu(targets[name]))


def _lacks_gpu(target: Target) -> bool:
    return target.gpu and not find_gpu()


def _as_configured_by(config: Config, name: str, target: Target) -> Target:
    """Returns the target with this side's variables and plugins, which are code under test."""
    own = config.targets.get(name) or next(iter(config.targets.values()), Target())
    # A version that is named for the first time shows what was so already, on both sides.
    version = config.targets.get(name, target).tensorrt or target.tensorrt
    return target.model_copy(update={"env": own.env, "plugins": own.plugins, "tensorrt": version})


def need_files(sides: Sides) -> None:
    """Asks the trees for the files that the configs name, or in doubt for all of them."""
    for side in sides.both:
        if sides.needs_of(side) or _may_read_anything(side):
            side.tree.contents.need_all()
    for side in sides.both:
        models = side.models.values()
        side.tree.contents.need(*(model.path for model in models), *data_files(models))
        for model in models:
            need_layout(side.tree, model)


def _may_read_anything(side: Side) -> bool:
    return (
        _has_other_keys(side.config, _CONFIG_KEYS)
        or bool(side.target.plugins or side.target.env)
        or any(
            calls_code(model)
            or _has_other_keys(model, _MODEL_KEYS)
            or not model.path.lower().endswith(".onnx")
            for model in side.models.values()
        )
    )


def _has_other_keys(section: BaseModel, known: set[str]) -> bool:
    return any(getattr(section, key) for key in section.model_fields_set - known)
