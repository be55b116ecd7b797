"""The bar that base sets: its demands and rules, and the results for a head that lowers them.

Demands are compared after loading, since only the models show that a renamed axis asks the same.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from typing_extensions import Self

from trt_ci.config.file import MAX_CONFIG_BYTES, models_found, valid_part
from trt_ci.config.schema import Config, Model
from trt_ci.demands.comparison import Demands, compare, renamed_tests
from trt_ci.demands.orders import Lowered
from trt_ci.demands.rules import Renames, rules_in_force
from trt_ci.errors import ConfigError
from trt_ci.render.escape import clip
from trt_ci.results import BaseOutcome, Result
from trt_ci.vocabulary import Conversion
from trt_runner.check.equivalents import in_same_terms
from trt_runner.check.pairing import by_path
from trt_runner.check.request import CheckRequest
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.suites.suite import Checked
from trt_runner.workspace.cache import digest_of
from trt_runner.workspace.side import Side, find_config

_KEY_CHARACTERS, _VALUE_CHARACTERS = 200, 300


@dataclass(frozen=True)
class Bar:
    demands: Demands
    deleted: str
    """The path of base's config, if head has none."""
    some_models: bool
    """Only the models that the command named are checked, so the others' entries do not count."""

    def with_renames(self, names: Renames) -> Self:
        earlier = self.demands.renames
        renames = {old: new for old, new in names.items() if old not in earlier.values()}
        renames |= {old: names.get(new, new) for old, new in earlier.items()}
        return replace(self, demands=replace(self.demands, renames=renames))

    def imposed_on(self, head: Side) -> Side:
        """Returns head with the rules that hold until its new ones are accepted."""
        base = self.demands
        rules = rules_in_force(base.config.rules, head.config.rules, base.renames)
        return replace(head, config=head.config.model_copy(update={"rules": rules}))

    def lowered(
        self, head: Side, after: Mapping[str, Checked], before: Mapping[str, Checked]
    ) -> list[Lowered]:
        """Returns where head asks less. The loaded models tell what only has another name."""
        base_models, head_models = dict(self.demands.models), dict(head.config.models | head.models)
        for old, model in self.demands.models.items():
            name = self.demands.renames.get(old, old)
            if name in before and name in after:
                pair = in_same_terms(model, before[name].task, head, name, after[name].task)
                base_models[old], head_models[name] = pair
        found = compare(
            replace(self.demands, models=base_models), Demands(head.config, head_models)
        )
        if self.deleted:
            found.insert(0, Lowered(("file",), self.deleted, "deleted"))
        return [each for each in found if not self.some_models or each.model in ("", *head.models)]

    def results(
        self,
        head: Side,
        after: Mapping[str, Checked],
        before: Mapping[str, Checked],
        more: Sequence[Lowered] = (),
    ) -> list[Result]:
        """Returns a failure that can be accepted for each lowered key. No rule applies to them."""
        by_key = {each.keys: each for each in (*more, *self.lowered(head, after, before))}
        return list(map(_result, by_key.values()))

    def unordered(self, head: Side) -> dict[str, dict[str, object]]:
        """Returns, by model, base's settings that only a trial can compare with head's."""
        names = {old: self.demands.renames.get(old, old) for old in self.demands.models}
        return {
            name: settings
            for old, name in names.items()
            if name in head.models
            if (settings := dict(_unordered(self.demands.models[old], head.models[name], head)))
        }


def bar_of(base: Side, head: Side, request: CheckRequest, *, has_config: bool) -> Bar:
    """Returns what base asks. Of an invalid config, that is the part which can be understood.

    ``has_config`` says whether head is checked with one, be it that of the base branch's tip.
    """
    config, path = base.config, base.file.path if base.file else ""
    models = config.models or base.models
    if base.file is head.file:
        try:
            find_config(base.root)
        except ConfigError as error:
            config, path = _valid_part(base, error.path), error.path
            models = config.models or ({} if request.only_file else models_found(base.tree.files))
    if file := request.only_file:
        models = {
            name: model.model_copy(update={"export": None})
            for name, model in models.items()
            if file in (model.path, head.config.models.get(name, model).path)
        }
    renames = by_path(models, head.config.models | head.models, named=bool(config.models))
    for old, new in renamed_tests(config.tests, head.config.tests).items():
        renames[f"tests/{old}"] = f"tests/{new}"
    return Bar(Demands(config, models, renames), "" if has_config else path, request.some_models)


def _valid_part(base: Side, path: str) -> Config:
    try:
        with locate(base.root, path).open("rb") as file:
            return valid_part(file.read(MAX_CONFIG_BYTES), path)
    except (OutsideRepositoryError, OSError):
        return Config()


def under_new_rule(result: Result, excused: Result) -> Result:
    """Returns a result that head's new rules turn into ``excused``, as it is until accepted.

    A regression still blocks, so that whoever accepts the rule sees what it hides.
    """
    if excused.rule == result.rule or result.status not in ("failed", "error", "warned"):
        return result
    if not result.blocks:
        return excused
    remark = "A rule that base does not have would excuse this, so it counts until it is accepted."
    failure = result.failure.but(errors={}) if result.failure else None
    return result.but(
        acceptable=True,
        content=digest_of(result.content, excused.status, failure),
        message=f"{result.message}\n{remark}",
    )


def _unordered(old: Model, new: Model, head: Side) -> Iterator[tuple[str, object]]:
    # A given atol is absolute, and the default is a share of the output.
    changed = {precision for precision, _ in _absolute(old) ^ _absolute(new)}
    if asked := changed & {"fp32", *old.precisions}:
        others = {p: given for p, given in new.tolerance.items() if p not in asked}
        yield "tolerance", others | {p: given for p, given in old.tolerance.items() if p in asked}
    # Given values take the place of generated ones, and may be easier or harder.
    if new.inputs.keys() > old.inputs.keys():
        yield "inputs", old.inputs
    if new.samples not in (None, old.samples):
        tracked = (f"{name}/".startswith(f"{old.samples}/") for name in head.tree.files)
        if old.samples is None or any(tracked):
            yield "samples", old.samples


def _absolute(model: Model) -> set[tuple[Conversion, str]]:
    return {
        (precision, output)
        for precision, given in model.tolerance.items()
        for output, entry in {"": given, **given.outputs}.items()
        if entry.atol is not None
    }


def _result(lowered: Lowered) -> Result:
    keys = [clip(str(key), _KEY_CHARACTERS) for key in lowered.keys]
    if keys != list(map(str, lowered.keys)):
        keys.append(digest_of(lowered.keys)[:8])
    base, head = (clip(value, _VALUE_CHARACTERS) for value in (lowered.base, lowered.head))
    key = ".".join(keys)
    match lowered.keys:
        case ("file",):
            what, summary = f"The config {base} was deleted", "config deleted"
        case ("rules", _):
            what = f"`rules` excuses more for {keys[1]}: {head} here, and {base} on base"
            summary = f"rule for {keys[1]}: {head}"
        case ("models", _):
            what = f"`{key}` is no longer checked: {base} on base, and {head} here"
            summary = "no longer checked"
        case _:
            what = f"`{key}` asks less: {base} on base, and {head} here"
            summary = f"{keys[-1]}: {head}"
    return Result(
        id="/".join(["config", *keys]),
        model=lowered.model,
        suite="load",
        detail=["config", *keys],
        status="failed",
        evidence="static",
        change="regressed",
        message=f"{what}. Undo the change or, if it is intended, accept it.",
        summary=summary,
        base=BaseOutcome(status="passed", summary=base),
        acceptable=True,
        asks_less=True,
        content=digest_of(lowered.keys, lowered.base, lowered.head),
        config_keys=list(lowered.place or lowered.keys),
    )
