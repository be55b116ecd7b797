"""The step: checks the configuration that serves a model, and the ensembles that use it."""

import difflib
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from trt_ci.results import Result
from trt_runner.execution.session import ModelSession
from trt_runner.suites.contract.triton import messages
from trt_runner.suites.contract.triton.messages import Problem
from trt_runner.suites.contract.triton.worker import ensembles, form, pbtxt, ranges, tensors
from trt_runner.suites.contract.triton.worker.fixes import candidate_edits
from trt_runner.suites.contract.triton.worker.pbtxt import ConfigFile
from trt_runner.suites.contract.triton.worker.served import DIRECTIONS, Served, backend_of
from trt_runner.suites.step import Step
from trt_runner.workspace.triton_layout import Layout, layout_of

_BACKENDS = ("tensorrt", "onnxruntime")


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    task = session.task
    if not (layout := layout_of(task)):
        return
    file = pbtxt.read(task.root, layout.config)
    if file.config is None:
        yield from messages.results(step, file.problems)
        return
    if not task.model.triton and not _serves(file.config, layout):
        yield messages.serves_another(step, file.path)
        return
    neighbors = [pbtxt.read(task.root, path) for path in layout.neighbors]
    backend = backend_of(file.config, layout.entry)
    if found := _problems(session, layout, neighbors, file):
        yield from messages.results(step, found, partial(candidate_edits, file))
    elif backend in _BACKENDS:
        served = Served(file, task.facts, as_plan=backend == "tensorrt")
        unknown = served.as_plan and served.batches
        unknown = unknown and not ranges.batch_range(served, session.profiles)
        folders = [ensemble.folder for ensemble in _ensembles(file, neighbors)]
        yield messages.agrees(step, file.path, folders, batch_unknown=unknown)
    else:
        yield messages.other_backend(step, file.path, backend)


def _problems(
    session: ModelSession, layout: Layout, neighbors: list[ConfigFile], file: ConfigFile
) -> list[Problem]:
    found = [*file.problems, *form.problems(file), *_name(file, layout)]
    members = {each.folder: ensembles.member(each) for each in (*neighbors, file)}
    if (backend := backend_of(file.config, layout.entry)) in _BACKENDS:
        served = Served(file, session.task.facts, as_plan=backend == "tensorrt")
        found += tensors.problems(served, session.task)
        if served.as_plan:
            found += ranges.problems(served, session.profiles)
        listed = members[file.folder].names
        names = {d: listed[d] or list(served.specs(d)) for d in DIRECTIONS}
        members[file.folder] = ensembles.Member(file, names)
    for ensemble in _ensembles(file, neighbors):
        found += ensemble.problems
        found += ensembles.problems(ensemble, members) if ensemble.config else ()
    return found


def _ensembles(file: ConfigFile, neighbors: list[ConfigFile]) -> list[ConfigFile]:
    members = {each.folder for each in (file, *neighbors)}
    return [each for each in (file, *neighbors) if _uses(each, file, members)]


def _serves(config: Any, layout: Layout) -> bool:
    """Whether a file that lies in a version's folder is one that Triton loads, or its source."""
    if not (entry := layout.entry):
        return False
    files = [config.default_model_filename or "model", *config.cc_model_filenames.values()]
    version, policy = int(entry.parent.name), config.version_policy
    if policy.HasField("specific"):
        loaded = version in policy.specific.versions
    else:
        later = sum(int(other) > version for other in layout.versions)
        loaded = policy.HasField("all") or later < (policy.latest.num_versions or 1)
    return bool(loaded and entry.stem in (PurePosixPath(name).stem for name in files))


def _name(file: ConfigFile, layout: Layout) -> Iterator[Problem]:
    """A folder with no versions is not the one that is deployed, and ``$NAME`` is filled in."""
    name = file.config.name
    filled_in = "$" in name or "{" in name
    if name and file.folder and layout.versions and name != file.folder and not filled_in:
        yield messages.other_name(file.at("name"), name, file.folder)


def _uses(ensemble: ConfigFile, model: ConfigFile, members: set[str]) -> bool:
    if ensemble.config is None:
        return "ensemble_scheduling" in ensemble.text and f'"{model.folder}"' in ensemble.text
    names = [step.model_name for step in ensemble.config.ensemble_scheduling.step]
    misspelled = difflib.get_close_matches(model.folder, [n for n in names if n not in members])
    return bool(names and (ensemble is model or model.folder in names or misspelled))
