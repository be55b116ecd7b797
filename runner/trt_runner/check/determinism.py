"""Exports head again where its outputs drifted from base's, to see whether every export's do.

Nothing in a file tells a new checkpoint from an unseeded layer, so only a second export can.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from trt_ci.errors import TrtbotError
from trt_ci.results import Record, Result
from trt_runner.check.judging import Assessment
from trt_runner.check.loader import load
from trt_runner.check.request import CheckRequest
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.suites.second_export import Exports, Noise, with_noise
from trt_runner.workspace.cache import key_of
from trt_runner.workspace.side import Export, Side

_NOISE = "trt_runner.suites.drift.worker.second_export:noise"


class _Deterministic(Record):
    """Marks code whose export has given the same model twice."""


def with_determinism(
    found: Assessment, request: CheckRequest, export_again: Callable[[Side], Side]
) -> Assessment:
    """Returns the assessment with a remark in the place of each drift that is only noise."""
    drifts = [r for r in found.results if _may_be_noise(r, found)]
    if not (drifts and found.production):
        return found
    context = found.production.context
    head, cache = context.head, context.cache
    keys = {r.model: _code_key(head, r.model) for r in drifts}
    unknown = {name for name, key in keys.items() if cache.get(key, _Deterministic) is None}
    if not unknown:
        return found
    context.progress("head: exporting again, to see whether the export is deterministic")
    noises: dict[str, Noise] = {}
    # Where this cannot be told, the drift stands as it was measured.
    with suppress(TrtbotError, OSError, NotRunError):
        again = export_again(replace(head, models={name: head.models[name] for name in unknown}))
        for name in sorted(unknown.intersection(again.exports)):
            if noise := _noise(name, found, again, request):
                noises[name] = noise
            elif head.trusted:
                cache.put(keys[name], _Deterministic())
    results = [
        with_noise(r, head.models[r.model].export or "", noises[r.model])
        if r in drifts and r.model in noises
        else r
        for r in found.results
    ]
    return replace(found, results=results)


def _may_be_noise(result: Result, found: Assessment) -> bool:
    """Whether it reports a drift that comes with other weights, from an export that ran."""
    export = found.sides.head.exports.get(result.model) if found.sides else None
    reported = result.status in ("warned", "failed") and result.suite == "drift"
    return bool(reported and export and export.written and result.metrics.get("changed_weights"))


def _code_key(side: Side, name: str) -> str:
    """Returns a key that new weights leave the same, so that retraining exports only once."""
    export = side.exports[name]
    return key_of("deterministic", side.models[name].export, name, side.python_key, _code(export))


def _code(export: Export) -> list[tuple[str, str]]:
    text = (".py", ".sh", ".json", ".yml", ".yaml", ".toml", ".cfg", ".txt", "Makefile")
    return sorted(item for item in export.inputs.items() if item[0].endswith(text))


def _noise(name: str, found: Assessment, again: Side, request: CheckRequest) -> Noise | None:
    """Returns how the second export differs from the first, or None if it answers alike."""
    assert found.production
    context, head, base = found.production.context, found.head[name].task, found.base[name].task
    second = load(name, again, request, context.pool, context.cache)
    if not (head and base and second.file and second.facts):
        raise NotRunError("the second export does not load")
    if second.content == found.production.head[name].content:
        return None
    task = head.but(root=again.root, file=second.file, facts=second.facts)
    env = context.head.worker_env(context.pool.isolation, "reference")
    if env.readable:
        folders = context.base.python_folders if context.base else ()
        env = replace(env, readable=(*env.readable, again.root, base.root, *folders))
    with context.pool.worker(env) as worker:
        noises = list(worker.call(_NOISE, Exports(head=head, again=task, base=base), Noise))
    return noises[0] if noises else None
