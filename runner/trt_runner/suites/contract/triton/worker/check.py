"""The step: checks the configuration that serves a model, and the ensembles that use it."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from trt_ci.diffs import suggestions_between
from trt_ci.results import Result, Suggestion
from trt_runner.execution.session import ModelSession
from trt_runner.suites.contract.triton import messages
from trt_runner.suites.contract.triton.messages import Problem
from trt_runner.suites.contract.triton.worker import files, form, pbtxt
from trt_runner.suites.contract.triton.worker.ensembles import ENSEMBLES
from trt_runner.suites.contract.triton.worker.model import ORT, PLAN, TritonModel
from trt_runner.suites.contract.triton.worker.pbtxt import ConfigFile
from trt_runner.suites.contract.triton.worker.rules import Table, broken
from trt_runner.suites.contract.triton.worker.settings import SETTINGS
from trt_runner.suites.contract.triton.worker.tensors import TENSORS
from trt_runner.suites.contract.triton.worker.warmup import WARMUP
from trt_runner.suites.step import Step
from trt_runner.workspace.triton_layout import is_file, layout_of

_NOTHING_TO_LOAD = (*form.VERSIONS, *files.MODEL_FILE)
_CORE = (*form.BEFORE_AUTO_COMPLETE, *_NOTHING_TO_LOAD)
# For one field, the first rule that is broken speaks. The backends' know the value to write.
OF_A_MODEL = (*_CORE, *SETTINGS, *TENSORS, *form.AFTER_AUTO_COMPLETE, *WARMUP, *files.FILES)
OF_AN_ENSEMBLE = (*_CORE, *form.AFTER_AUTO_COMPLETE, *ENSEMBLES, *files.FILES)


_VALUE = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\[[^\]#]*\]|[\w.+-]+"""
_COST = "If the model is what is wrong, change that instead: Triton's clients must follow this."


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    """Yields each reason why Triton would not load the model, or else one pass."""
    task = session.task
    if not (layout := layout_of(task)):
        return
    file = pbtxt.read(task.root, layout.config)
    if file.config is None:
        yield from messages.results(step, file.problems)
        return
    repository: dict[str, TritonModel | None] = {}
    model = TritonModel(file, layout.versions, repository, task, session.profiles, layout)
    if not task.model.triton and not model.serves_entry:
        found = _problems(model, _NOTHING_TO_LOAD)
        yield from (
            messages.results(step, found) if found else [messages.serves_another(step, file.path)]
        )
        return
    neighbors = [
        # A model with no config is served as with an empty one.
        pbtxt.read(task.root, path) if is_file(task.root, path) else pbtxt.parse(path, "")
        for path in layout.neighbors
    ]
    for each in neighbors:
        versions = layout.neighbors[each.path]
        repository[each.folder] = each.config and TritonModel(each, versions, repository)
    repository[file.folder] = model
    ensembles = [each for each in neighbors if _uses(each, file, repository)]
    found = [*file.problems, *_problems(model, OF_AN_ENSEMBLE if model.is_ensemble else OF_A_MODEL)]
    for each in ensembles:
        ensemble = repository[each.folder]
        found += [*each.problems, *(_problems(ensemble, OF_AN_ENSEMBLE) if ensemble else ())]
    if found:
        yield from messages.results(step, found, partial(_candidate_edits, file))
    elif model.backend in (PLAN, ORT):
        unknown = model.backend == PLAN and model.written.max_batch_size and not model.batch_ranges
        folders = [each.folder for each in ensembles]
        yield messages.agrees(step, file.path, folders, batch_unknown=bool(unknown))
    else:
        yield messages.other_backend(step, file.path, model.backend or model.written.platform)


def _problems(model: TritonModel, tables: Sequence[Table]) -> list[Problem]:
    return [problem for _, problem in broken(model, tables)]


def _uses(ensemble: ConfigFile, model: ConfigFile, members: Iterable[str]) -> bool:
    """Whether one of its steps runs the model, or an unknown one of nearly that name."""
    if ensemble.config is None:
        return "ensemble_scheduling" in ensemble.text and f'"{model.folder}"' in ensemble.text
    names = {step.model_name for step in ensemble.config.ensemble_scheduling.step}
    misspelled = difflib.get_close_matches(model.folder, names.difference(members))
    return bool(model.folder in names or misspelled)


def _candidate_edits(file: ConfigFile, problem: Problem) -> Iterator[Suggestion]:
    """Yields an edit for each field of that name on the problem's line and the next."""
    # Bytes that are no UTF-8 were replaced, and could not be written back.
    if not (problem.write and problem.at.path == file.path) or "\ufffd" in file.text:
        return
    field, value = problem.write
    for match in re.finditer(rf"\b({field})\s*:\s*({_VALUE})", file.text):
        if file.text.count("\n", 0, match.start()) + 1 < problem.at.line:
            continue
        text = file.text[: match.start(2)] + value + file.text[match.end(2) :]
        if len(edits := suggestions_between(file.path, file.text, text)) == 1:
            if edits[0].start_line > problem.at.line + 1:
                return
            yield edits[0].but(title=f"Set {match[1]} to {value}", cost=_COST, evidence="static")
