"""Gathers failing probes into faults, and puts each fault into words once."""

from dataclasses import dataclass, field

from trt_ci.config import Dim
from trt_ci.results import ConfigChange, Result
from trt_ci.wording import listing
from trt_runner.probing.limits import Limit, Verdict, culprits, find_limit
from trt_runner.probing.trial import Fault, Trials
from trt_runner.space import Sizes, Space, as_config, label
from trt_runner.suites.base import Step

_EVERYWHERE = 1e12


@dataclass
class Finding:
    fault: Fault
    sizes: Sizes
    """The first probe that showed it."""
    cause: Sizes
    """The part of that size which matters. Empty if no size works."""
    limits: dict[str, Limit] = field(default_factory=dict)

    def explains(self, fault: Fault, sizes: Sizes) -> bool:
        if not self.limits:
            return fault.kind == self.fault.kind and (not self.cause or fault.tag == self.fault.tag)
        broken = any(not limit.allows(sizes[name]) for name, limit in self.limits.items())
        return broken and fault.kind == self.fault.kind


def gather(space: Space, probes: list[Sizes], trials: Trials) -> list[Finding]:
    working = next((sizes for sizes in probes if not trials.at(sizes)), None)
    findings: list[Finding] = []
    for sizes in probes:
        fault = trials.at(sizes)
        if not fault or any(finding.explains(fault, sizes) for finding in findings):
            continue
        found = (
            _explore(space, fault, sizes, working, trials) if working else Finding(fault, sizes, {})
        )
        twin = next(
            (f for f in findings if f.limits and found.limits and _same_place(f.fault, fault)), None
        )
        if twin:
            twin.limits |= found.limits
        else:
            findings.append(found)
    return findings


def _same_place(first: Fault, second: Fault) -> bool:
    return (first.kind, first.tag) == (second.kind, second.tag)


def _explore(space: Space, fault: Fault, sizes: Sizes, working: Sizes, trials: Trials) -> Finding:
    def works(candidate: Sizes) -> Verdict:
        found = trials.at(candidate)
        return True if found is None else False if found.kind == fault.kind else None

    cause = culprits(sizes, working, works)
    finding = Finding(trials.at(working | cause) or fault, sizes, cause)
    # Where several dimensions each fail alone, as an odd height and an odd width do, all are found.
    for name in sizes:
        alone = working | {name: sizes[name]}
        here = trials.at(alone) if len(finding.cause) == 1 else None
        if here and (name in finding.cause or _same_place(here, fault)):
            finding.limits[name] = find_limit(
                name,
                space.dims[name],
                working[name],
                sizes[name],
                lambda size, n=name: works(working | {n: size}),  # type: ignore[misc]
            )
    return finding


def report(finding: Finding, space: Space, trials: Trials, step: Step, tried: int) -> Result:
    fault, limits = finding.fault, list(finding.limits.values())
    origins = [trials.lab.bench.origins[fault.tag]] if fault.tag else []
    node = f" in node {origins[0]}" if origins else ""
    if not finding.cause:
        at = (
            f"at all {tried} sizes tried, such as {label(finding.sizes)},"
            if tried > 1
            else "to run"
        )
    else:
        at = f"at {listing([f'{name}={size}' for name, size in finding.cause.items()])}"
    rules = [_rule(limit, space) for limit in limits]
    blamed = list(finding.limits or finding.cause) or list(space.dims)
    guessed = [name for name in blamed if name not in space.sources]
    if guessed:
        advice = (
            f"trtbot guessed the sizes of {listing(guessed)}; give the real ones in the config."
        )
    elif limits:
        advice = "Make the model handle the whole range, or narrow the profile."
    elif finding.cause:
        advice = (
            "Each of these sizes works alone. Make the model handle them together, or narrow the "
            "profile."
        )
    else:
        advice = "Mend the export, or correct `dims` and `inputs`."
    brief = (
        rules[0][1]
        if rules
        else f"fails {f'at {label(finding.cause)}' if finding.cause else 'at every size'}"
    )
    return step.result(
        "warned" if guessed else "failed",
        fault.evidence,
        " ".join(
            [f"Fails {at}{node}.", *(rule for rule, _ in rules), f"Cause: {fault.detail}.", advice]
        ),
        "/".join(filter(None, [space.name, label(finding.sizes)])),
        summary=brief + (f" at {origins[0].node.name}" if origins else ""),
        fault=fault.kind,
        extent=sum(limit.lost(space.dims[limit.name]) for limit in limits)
        if finding.cause
        else _EVERYWHERE,
        nodes=[origin.node for origin in origins],
        shape=finding.sizes,
        remedies=_remedies(limits, space, step),
    )


def _rule(limit: Limit, space: Space) -> tuple[str, str]:
    """The limit as a sentence, and as a few words."""
    name, dim = limit.name, space.dims[limit.name]
    if limit.examples:
        return (
            f"Of the sizes tried, {name} works only at {listing(limit.examples)}.",
            f"fails at some {name}",
        )
    if limit.low == limit.high:
        return f"Only {name}={limit.low} works.", f"works only for {name} {limit.low}"
    parts = []
    if limit.multiple_of > dim.multiple_of:
        parts.append(
            (
                f"{name} must be a multiple of {limit.multiple_of}.",
                f"{name} must be a multiple of {limit.multiple_of}",
            )
        )
    if limit.high + limit.multiple_of <= dim.max:
        parts.append(
            (f"The largest {name} that works is {limit.high}.", f"fails above {name} {limit.high}")
        )
    if limit.low - limit.multiple_of >= dim.min:
        parts.append(
            (f"The smallest {name} that works is {limit.low}.", f"fails below {name} {limit.low}")
        )
    return " ".join(sentence for sentence, _ in parts), parts[0][
        1
    ] if parts else f"fails at some {name}"


def _narrowing(old: Dim, new: Dim) -> str:
    if new.min == new.max:
        return str(new.min)
    if new.multiple_of > old.multiple_of and new.max + new.multiple_of > old.max:
        return f"multiples of {new.multiple_of}"
    return f"{new.min}–{new.max}"


def _remedies(limits: list[Limit], space: Space, step: Step) -> list[ConfigChange]:
    if not limits or any(limit.examples for limit in limits):
        return []
    dims = {limit.name: limit.narrowed(space.dims[limit.name]) for limit in limits}
    ranges = [f"{name} to {_narrowing(space.dims[name], dim)}" for name, dim in dims.items()]
    change = ConfigChange(
        title=f"Narrow {listing(ranges)}",
        cost="The real repair is a model that handles the whole range. This gives up the other "
        "sizes: the service must never send them.",
        values=as_config(step.model, space, dims),
    )
    return [change]
