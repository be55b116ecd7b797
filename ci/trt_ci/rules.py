"""Applies the config's skip and xfail rules, and flags those that have gone stale."""

import re
from collections.abc import Iterable, Sequence

from trt_ci.config.schema import Condition, Config, Rule
from trt_ci.report import Environment
from trt_ci.results import AppliedRule, ConfigChange, Failure, Result
from trt_ci.vocabulary import Precision, family


def glob_matches(pattern: str, text: str) -> bool:
    """Whether the glob matches. Only ``*`` is special, since names hold brackets."""
    first, *rest = pattern.split("*")
    if not rest:
        return text == pattern
    *middle, last = rest
    if not (text.startswith(first) and text.endswith(last)) or len(first + last) > len(text):
        return False
    text = text[len(first) : len(text) - len(last)]
    for part in filter(None, middle):
        _, found, text = text.partition(part)
        if not found:
            return False
    return True


def skips_all(
    rules: Sequence[Rule], step_id: str, precision: Precision | None, environment: Environment
) -> bool:
    """Whether every result at or below this id would be skipped, so that it need not run."""
    rule = _first(rules, step_id, precision, environment)
    return rule is not None and rule.action == "skip"


def apply_rules(
    rules: Sequence[Rule], results: list[Result], environment: Environment
) -> list[Result]:
    """Returns the results, each skipped or expected to fail by the first rule that matches."""

    def ruled(result: Result) -> Result:
        if (rule := _first(rules, result.id, result.precision, environment)) is None:
            return result
        applied = AppliedRule(reason=rule.reason, link=rule.link)
        if rule.action == "skip":
            return result.with_outcome(
                "skipped", None, "Skipped by a rule.", rule=applied, change=result.change
            )
        # A command of the repository that did not run to its end has checked nothing.
        unchecked = result.prerequisite and not result.model
        if result.status in ("failed", "error", "warned") and not unchecked:
            return result.but(status="xfailed", rule=applied)
        return result

    return [ruled(result) for result in results]


def matching(rule: Rule, results: Iterable[Result]) -> list[Result]:
    """Returns the results that the rule is about, wherever its conditions hold."""
    return [result for result in results if _applies(rule, result.id, result.precision)]


def stale_rules(
    config: Config, results: list[Result], environment: Environment, unasked: Sequence[str] = ()
) -> list[Result]:
    """Returns a warning for each rule that has no effect on these unruled results.

    ``unasked`` names the checks that could not fail in this run, such as those that need a base.
    A rule that mentions one is left alone.
    """
    flagged = []
    gpu_elsewhere = any(target.gpu for target in config.targets.values())
    # With a check left undone, no one knows what a rule for the ids below it would match.
    undone = [
        f"{r.id}/"
        for r in results
        if r.status in ("not_run", "skipped", "error") and not r.needs_gpu
    ]
    undone += [f"{r.model or r.id}/" for r in results if r.prerequisite and r.status != "passed"]
    for index, rule in enumerate(config.rules):
        if not _holds(rule.when, environment) or any(name in rule.match for name in unasked):
            continue
        matched = matching(rule, results)
        # Where a GPU target will run what this one could not, the rule may be meant for that.
        heard = [r for r in matched if gpu_elsewhere or not r.needs_gpu]
        passes = bool(heard) and all(result.status == "passed" for result in heard)
        if matched and (rule.action == "skip" or not passes):
            continue
        if matched or not (undone and rule.match.startswith((*undone, "*"))):
            flagged.append(_stale(config, index, passes=bool(matched)))
    return flagged


def _stale(config: Config, index: int, *, passes: bool) -> Result:
    rule = config.rules[index]
    # Without a condition it also holds for other targets, where it may still be needed.
    shared = len(config.targets) > 1 and not (
        rule.when.backend or rule.when.tensorrt or rule.when.gpu
    )
    state = "now passes" if passes else "matches nothing"
    if shared:
        advice = "Remove it, or give it a `when` if another target needs it."
    elif passes:
        advice = "Remove it."
    else:
        advice = "Remove it if its failure is fixed, or correct its `match`."
    removal = ConfigChange(title="Remove a stale rule", values=[(["rules", index], None)])
    return Result(
        id=f"rules/{index + 1}",
        model="",
        suite="load",
        detail=["rules", str(index + 1)],
        status="warned",
        evidence="static",
        message=f"The {rule.action} rule for {rule.match} {state}. {advice}",
        summary=f"{rule.match} {state}",
        failure=Failure(kind="stale-rule", subject=rule.match),
        config_keys=["rules", index],
        candidate_fixes=[removal] if rule.action == "xfail" and not shared else [],
    )


def _first(
    rules: Sequence[Rule], check_id: str, precision: Precision | None, environment: Environment
) -> Rule | None:
    fitting = (r for r in rules if _applies(r, check_id, precision) and _holds(r.when, environment))
    return next(fitting, None)


def _applies(rule: Rule, check_id: str, precision: Precision | None) -> bool:
    names = {precision, family(precision)} if precision else set()
    if rule.when.precision and not names.intersection(rule.when.precision):
        return False
    # The first release called every quantized model INT8.
    ids = {re.sub(rf"/{precision}(?=/|$)", f"/{name}", check_id, count=1) for name in names}
    patterns = (rule.match, f"{rule.match}/*")
    return any(glob_matches(pattern, each) for pattern in patterns for each in ids or [check_id])


def _holds(when: Condition, environment: Environment) -> bool:
    if when.backend and environment.backend not in when.backend:
        return False
    if when.tensorrt is not None:
        from packaging.specifiers import SpecifierSet

        version = environment.tensorrt_version
        if not version or not SpecifierSet(when.tensorrt).contains(version, prereleases=True):
            return False
    if isinstance(when.gpu, str):
        # By whole words, so that L4 does not match an L40S.
        word = re.escape(when.gpu.strip("*")).replace(r"\*", ".{0,40}")
        return bool(re.search(rf"(?<![a-z0-9]){word}(?![a-z0-9])", environment.gpu or "", re.I))
    return when.gpu is None or when.gpu == (environment.gpu is not None)
