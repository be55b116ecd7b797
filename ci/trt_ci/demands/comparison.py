"""The direction in which each key of the config asks more, and the comparison of two configs."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from trt_ci.config.dataset import Dataset
from trt_ci.config.fields import Section
from trt_ci.config.gates import Budget, Drift, Limit, allowed_slowdown
from trt_ci.config.model import DEFAULT_TOLERANCE, Dim, Model, ToleranceConfig
from trt_ci.config.schema import Config, Conformance, OwnTests, Rule
from trt_ci.config.target import Target
from trt_ci.demands.orders import (
    Direction,
    Lowered,
    Order,
    as_written,
    at_least,
    at_most,
    below,
    by,
    free,
    kept,
    lowered,
    same,
    same_if_set,
    subset,
    superset,
)
from trt_ci.demands.rules import Renames, new_rules, with_renames
from trt_ci.demands.shapes import narrowed_dims, narrowed_inputs, profiles_of
from trt_ci.formats import is_program
from trt_ci.rules import glob_matches
from trt_ci.vocabulary import SUITES, SuiteName

_ON_TENSORRT = ("auto", "tensorrt", "tensorrt-rtx", "torch-tensorrt")
_EXCUSES = ("TRTBOT_LEGACY_EXPORT", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
"""The variables with which an export passes that fails as it is written."""


@dataclass(frozen=True)
class Demands:
    """What one side asks."""

    config: Config
    models: Mapping[str, Model]
    """Those that the config lists or, if it lists none, that were found."""
    renames: Renames = field(default_factory=dict)
    """For base: what head calls its models and tests."""


def compare(base: Demands, head: Demands) -> list[Lowered]:
    """Returns each key for which head asks less than base."""
    if not _suites(base):
        return []
    directions = DIRECTIONS[Config].items()
    found = (each for key, direction in directions for each in direction(key, base, head))
    return list(dict.fromkeys(found))


def asks_as_much(base: Target, head: Target) -> bool:
    return not any(_section(base, head))


def renamed_tests(base: Mapping[str, OwnTests], head: Mapping[str, OwnTests]) -> dict[str, str]:
    """Returns head's name for each command of base's that kept its text or reports, but no name."""
    found: dict[str, str] = {}
    for keys in (["run", "junit"], ["run"], ["junit"]):
        for old in (name for name in base if name not in head and name not in found):
            unpaired = (name for name in head if name not in base and name not in found.values())
            for new in unpaired:
                if all(getattr(base[old], key) == getattr(head[new], key) for key in keys):
                    found[old] = new
                    break
    return found


def _section(base: Section, head: Section) -> Iterator[Lowered]:
    for key, direction in DIRECTIONS[type(base)].items():
        yield from direction(key, base, head)


def _nested(key: str, base: Any, head: Any) -> Iterable[Lowered]:
    """Compares an optional section, which must stay and ask no less."""
    old, new = getattr(base, key), getattr(head, key)
    if old is None or new is None:
        return [lowered([key], old, None)] if old else []
    return below([key], _section(old, new))


def _models(key: str, base: Demands, head: Demands) -> Iterator[Lowered]:
    for old_name, old in base.models.items():
        name = base.renames.get(old_name, old_name)
        found = [lowered([], {"path": old.path}, None)]
        if name in head.models:
            found = list(_section(old, head.models[name]))
        yield from (replace(each, model=name) for each in below([key, name], found))


def _suites(side: Demands) -> list[SuiteName]:
    """Returns the suites that run and have something to check."""
    config = side.config
    has_work = dict.fromkeys(SUITES, bool(side.models)) | {
        "parity": any(model.reference for model in side.models.values()),
        "conformance": config.conformance is not None or "conformance" in config.suites,
        "tests": bool(config.tests),
    }
    return [suite for suite in SUITES if has_work[suite] and suite in (config.suites or SUITES)]


def _fewer_suites(key: str, base: Demands, head: Demands) -> Iterator[Lowered]:
    before, after = base.config, head.config
    runs = set(after.suites or SUITES)
    if not (after.conformance or before.conformance or after.suites):
        runs.remove("conformance")
    if not runs.issuperset(_suites(base)):
        yield lowered([key], before.suites or None, after.suites or None)


def _rules(key: str, base: Demands, head: Demands) -> Iterator[Lowered]:
    def written(rules: Sequence[Rule], match: str) -> str:
        shown = {"action", "when"}
        alike = (rule for rule in rules if rule.match == match)
        texts = [as_written(r.model_dump(include=shown, exclude_defaults=True)) for r in alike]
        return " and ".join(texts) or as_written(None)

    before, after = base.config.rules, head.config.rules
    for match, rule in {r.match: r for r in new_rules(before, after, base.renames)}.items():
        model = match.partition("/")[0]
        yield Lowered(
            (key, match),
            written(with_renames(before, base.renames), match),
            written(after, match),
            model if model in head.models else "",
            (key, after.index(rule)),
        )


def _tests(key: str, base: Demands, head: Demands) -> Iterator[Lowered]:
    for name, old in base.config.tests.items():
        if name not in head.config.tests and f"tests/{name}" not in base.renames:
            yield lowered([key, name], old, None)


def _targets(key: str, base: Demands, head: Demands) -> Iterator[Lowered]:
    """Requires a target of head's, of any name, that asks as much for each model format."""
    targets = head.config.all_targets()
    formats = {is_program(model.path) for model in base.models.values()} or {False}
    for name, old in base.config.all_targets().items():
        able = [
            [new for new in targets.values() if _takes(new, program)]
            for program in formats
            if _takes(old, program)
        ]
        for rivals in able or [list(targets.values())]:
            if any(asks_as_much(old, new) for new in rivals):
                continue
            if name in targets:
                backend = lowered(["backend"], old.backend, targets[name].backend)
                yield from below([key, name], list(_section(old, targets[name])) or [backend])
            elif base.config.targets:
                yield lowered([key, name], old, None)
            else:
                yield lowered([key], None, targets)


def _takes(target: Target, program: bool) -> bool:
    return target.backend == "auto" or (target.backend == "torch-tensorrt") == program


def _backend(base: str, head: str) -> bool:
    """Whether head's backend checks as much. Every backend's check includes the CPU's."""
    return base in (head, "ort-cpu") or (base == "auto" and head in _ON_TENSORRT)


def _no_new_excuse(base: Container[str], head: Container[str]) -> bool:
    """Compares two commands, or two sets of variables."""
    return all(name in base for name in _EXCUSES if name in head)


def _converts_nothing(model: Model) -> bool:
    return any(set(pattern) == {"*"} for pattern in model.keep_fp32)


def _keep_fp32(key: str, base: Model, head: Model) -> Iterator[Lowered]:
    """Flags a ``keep_fp32`` of all nodes, which drops the lower precisions."""
    if {*base.precisions} - {"fp32"} and _converts_nothing(head) > _converts_nothing(base):
        yield lowered([key], base.keep_fp32 or None, head.keep_fp32)


def _tolerance(key: str, base: Model, head: Model) -> Iterator[Lowered]:
    """Flags wider tolerances, at the precisions that base checks or has a tolerance for."""
    for precision, defaults in DEFAULT_TOLERANCE.items():
        if precision not in ("fp32", *base.precisions, *base.tolerance):
            continue
        old, new = (model.tolerance.get(precision, ToleranceConfig()) for model in (base, head))
        for figure, default in zip(("rtol", "atol"), defaults, strict=True):
            for output in (None, *(old.outputs | new.outputs)):
                before, after = (_in_effect(each, output, figure, default) for each in (old, new))
                if after > before:
                    place = ["outputs", output] if output else []
                    yield lowered([key, precision, *place, figure], before, after)
                    if output is None:
                        break


def _in_effect(given: ToleranceConfig, output: str | None, figure: str, default: float) -> float:
    own = (entry for glob, entry in given.outputs.items() if output and glob_matches(glob, output))
    values = (getattr(each, figure) for each in (next(own, given), given))
    return next((value for value in values if value is not None), default)


def _drift(key: str, base: Model, head: Model) -> Iterable[Lowered]:
    old, new = base.drift or Drift(), head.drift or Drift()
    if old.forbid and not new.forbid:
        return [lowered([key], "forbid", head.drift)]
    return [] if new.forbid else below([key], _section(old, new))


def _budget(key: str, base: Model, head: Model) -> Iterator[Lowered]:
    old, new = base.budget or Budget(), head.budget or Budget()
    yield from below([key], _section(old, new))
    if any(limit and not limit.relative for limit in (old.flops, old.latency)):
        # A ceiling holds at the first profile's opt shape, so a smaller one meets it more easily.
        before, after = (next(iter(profiles_of(model).values())) for model in (base, head))
        for name, dim in before.items():
            now = after.get(name)
            if isinstance(dim, Dim) and isinstance(now, Dim) and now.opt < dim.opt:
                yield lowered(["dims", name, "opt"], dim.opt, now.opt)


def _limit(base: Limit | None, head: Limit | None) -> bool:
    """Whether head's limit is of base's kind, a growth or a ceiling, and no higher."""
    if base is None or head is None:
        return base is None
    return base.relative == head.relative and head.amount <= base.amount


def _latency(key: str, base: Budget, head: Budget) -> Iterator[Lowered]:
    ceiling = base.latency if base.latency and not base.latency.relative else None
    if not _limit(ceiling, head.latency):
        yield lowered([key], base.latency, head.latency)
    elif not _limit(before := allowed_slowdown(base), after := allowed_slowdown(head)):
        yield lowered([key], before, after)


def _metric(key: str, base: Dataset, head: Dataset) -> Iterator[Lowered]:
    if (base.top_k or base.metric) != (head.top_k or head.metric):
        key = "k" if base.metric == head.metric else "metric"
        yield lowered([key], getattr(base, key), getattr(head, key))


def _expected(key: str, base: Dataset, head: Dataset) -> Iterator[Lowered]:
    """Flags a worse expected score, or a wider tolerance around it."""
    if base.expected is None:
        return
    better: Order = at_most if base.falls_as_it_improves else at_least
    if head.expected is None or not better(base.expected, head.expected):
        yield lowered(["expected"], base.expected, head.expected)
    elif head.tolerance > base.tolerance:
        yield lowered(["tolerance"], base.tolerance, head.tolerance)


DIRECTIONS: dict[type[Section], dict[str, Direction]] = {
    Config: {
        "python": free,
        "prepare": free,
        "models": _models,
        "targets": _targets,
        "suites": _fewer_suites,
        "rules": _rules,
        "formatters": free,
        "conformance": lambda key, base, head: _nested(key, base.config, head.config),
        # What another `run` or `junit` leaves out shows as the tests that head no longer reports.
        "tests": _tests,
    },
    Model: {
        "path": free,
        "export": by(lambda base, head: not base or (bool(head) and _no_new_excuse(base, head))),
        "depends_on": free,
        "reference": by(same_if_set),
        "dims": narrowed_dims,
        "profiles": narrowed_dims,
        "inputs": narrowed_inputs,
        "trtexec": by(kept),
        "triton": by(same_if_set),
        "samples": by(kept),
        "precisions": by(superset),
        "keep_fp32": _keep_fp32,
        "tolerance": _tolerance,
        "dataset": _nested,
        "drift": _drift,
        "budget": _budget,
        "probes": by(at_least),
    },
    Dataset: {
        "path": by(same),
        "labels": by(same),
        "metric": _metric,
        "k": _metric,
        "lower_is_better": by(same, "falls_as_it_improves"),
        "output": by(same),
        "class_axis": by(same_if_set),
        "ignore_label": by(lambda base, head: head in (base, None)),
        "max_drop": by(at_most),
        "expected": _expected,
        "tolerance": _expected,
    },
    Drift: {"forbid": by(kept), "min_cosine": by(at_least), "min_agreement": by(at_least)},
    Budget: {
        "parameters": by(_limit),
        "flops": by(_limit),
        "file_size": by(_limit),
        "plan_size": by(_limit),
        "engine_memory": by(_limit),
        "latency": _latency,
    },
    Target: {
        "runs_on": by(same_if_set),
        "backend": by(_backend),
        "tensorrt": by(same_if_set),
        "weakly_typed": by(kept),
        "gpu": by(kept),
        "needs": free,
        "env": by(_no_new_excuse),
        "plugins": free,
        "exclude_ops": by(subset),
        "allow_fallback": by(at_most),
        "keep_gpu_memory": free,
    },
    Conformance: {
        "match": by(lambda base, head: glob_matches(head, base)),
        "build": free,
        "libraries": by(kept),
        "pin": free,
    },
}
"""Each key of these sections must be here. The other sections are compared as a whole."""
