"""Runs a repository's exports, has each model sized in a worker, and writes the config."""

import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from trt_ci.config.file import CONFIG_PATHS, models_found, read_config
from trt_ci.config.schema import Config, Model
from trt_ci.errors import TrtbotError, UsageError
from trt_ci.report import Environment
from trt_ci.wording import listing
from trt_runner.check.loader import load
from trt_runner.check.request import CheckRequest
from trt_runner.commands.init.arguments import MODEL_FILE
from trt_runner.commands.init.deployment import tensorrt_versions, triton_config, with_trtexec
from trt_runner.commands.init.dialog import Dialog
from trt_runner.commands.init.exporting import Exporting, chosen_exports
from trt_runner.commands.init.packages import Packages
from trt_runner.commands.init.sources import NOT_SHIPPED, Sources
from trt_runner.commands.init.text import Draft, Entry, Export, Setup, config_text
from trt_runner.commands.init.trial import Trial, Trials
from trt_runner.commands.progress import progress_display
from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.sandbox import Isolation
from trt_runner.isolation.workers.pool import Pool, open_pool
from trt_runner.isolation.workers.process import WorkerError
from trt_runner.workspace.artifacts import Artifacts
from trt_runner.workspace.cache import Cache, default_cache_dir, file_digest
from trt_runner.workspace.git.local import working_tree
from trt_runner.workspace.git.program import Git
from trt_runner.workspace.side import Side
from trt_runner.workspace.tree import Tree


def write_config(folder: Path, exports: list[str], dialog: Dialog) -> tuple[Path, Draft]:
    """Returns the new config's path and content. ``exports`` replace those that would be found."""
    tree = working_tree(folder)
    if taken := [path for path in CONFIG_PATHS if os.path.lexists(tree.root / path)]:
        raise UsageError(f"{taken[0]} is there already. Edit it, or remove it to start again.")
    with (
        open_pool(Isolation.local()) as pool,
        closing(Artifacts(default_cache_dir(), pool.scratch)) as artifacts,
    ):
        draft = _draft(Sources(tree), Trials(tree, pool, artifacts), exports, dialog)
    relative = ".github/trtbot.yml" if (tree.root / ".github").is_dir() else "trtbot.yml"
    content = config_text(draft).encode()
    if Git(tree.root).ask("check-ignore", relative):
        dialog.say(f"git ignores {relative}. To commit it, run `git add -f {relative}`.")
    read_config(content, relative)
    try:
        with (tree.root / relative).open("xb") as file:
            file.write(content)
    except OSError as error:
        raise TrtbotError(f"Cannot write {relative}: {error.strerror}.") from None
    return tree.root / relative, draft


def _draft(sources: Sources, trials: Trials, given: list[str], dialog: Dialog) -> Draft:
    tree, (versions, remarks) = sources.tree, tensorrt_versions(sources.tree)
    setup = Setup(fetch="dvc pull" if ".dvc/config" in tree.files else "")
    chosen = chosen_exports(sources, given, dialog)
    committed = list(filter(MODEL_FILE.search, sources.tree.files))
    shipped = [path for path in committed if not NOT_SHIPPED.search(path)]
    exporting = Exporting(sources, trials, dialog, setup, has_models=bool(shipped))
    made: dict[str, Trial] = {}
    runs = []
    for candidate in chosen:
        runs.append(trial := exporting.run(candidate))
        if trial.failure:
            dialog.say(trial.failure)
    remarks += exporting.remarks
    one_ran = any(trial.models for trial in runs)
    for candidate, trial in zip(chosen, runs, strict=True):
        # A page's example may need a checkpoint that only its reader has, or leave out an argument.
        lacks = (trial.absent_weights and (one_ran or shipped)) or (trial.misused and one_ran)
        if lacks and not given:
            remarks.append(f"`{trial.command}` is left out, since {trial.gist}.")
            continue
        # Beside committed models, a wrong guess of trtbot's is no fault of the repository's.
        if trial.failure and shipped and not (candidate.documented and (trial.problem or given)):
            remarks.append(f"`{trial.command}` made no model. Only committed files are checked.")
            continue
        # Another export's file, or a committed one, must not stand in for the one that is missing.
        taken = trial.path in made or (trial.path in committed and not trial.problem)
        missing = f"missing-{len(made) + 1}.onnx" if taken else trial.path
        made = dict.fromkeys(trial.models or [missing], trial) | made
    lying = list(filter(MODEL_FILE.search, sources.present))
    paths = sorted({*made, *shipped}) if made else committed or lying
    if not paths:
        raise UsageError(
            f"There is no .onnx or .pt2 file in {tree.root}, and no export was run. "
            'Give the command that writes one: trtbot init --export "python export.py"'
        )
    if len(paths) > 1:
        question = "Check which models? Give their numbers"
        places = dialog.pick(question, paths, list(range(len(paths))))
        paths = [paths[place] for place in places if isinstance(place, int)] or paths
    # In the order of the exports, since one may read what another wrote.
    commands = list(dict.fromkeys(trial.command for trial in reversed(made.values())))
    models = sorted(
        models_found(paths).items(),
        key=lambda item: commands.index(made[item[1].path].command) if item[1].path in made else -1,
    )
    entries, exports = {}, {}
    with progress_display() as progress:
        for name, model in models:
            if run := made.get(model.path):
                exports[name] = _export(run, model.path, tree)
            if run and run.failure:
                entries[name] = Entry(path=model.path)
                continue
            progress(f"trying sizes for {model.path}")
            holder = run.side.tree if run and exports[name].active else tree
            entries[name] = _entry(name, model, holder, sources, trials.pool)
    if ignored := sorted({name for trial in made.values() for name in trial.side.copied}):
        remarks.append(
            f"The export needs {listing(ignored)}, which git ignores and a runner would lack. "
            "Add a `prepare` command that fetches it."
        )
    packages = (Packages(sources, one.program, one.source) for one in chosen[:1])
    declared = next(
        (python for each in packages for python in each.environments([]).values()), None
    )
    in_use = any(e.active for e in exports.values()) or not set(paths) <= {*committed, *made}
    return Draft(entries, exports, exporting.setup, in_use, declared, versions, remarks)


def _export(trial: Trial, path: str, tree: Tree) -> Export:
    """A committed model is what gets deployed, so only an export that reproduces it is named."""
    export = Export(trial.command, [] if trial.failure else trial.depends_on(), trial.failure)
    differs = file_digest(tree.root / path) != file_digest(trial.side.root / path)
    return replace(export, active=bool(trial.failure) or not (path in tree.files and differs))


def _entry(name: str, model: Model, tree: Tree, sources: Sources, pool: Pool) -> Entry:
    """Returns a model with its sizes. ``tree`` holds its file."""
    side = Side("head", tree, None, Config(), {name: model})
    loaded = load(name, side, CheckRequest(head=tree), pool, Cache(None))
    if not (loaded.facts and loaded.file):
        return Entry(path=model.path, remark=loaded.failure.message if loaded.failure else "")
    triton = triton_config(sources.tree, model.path, loaded.facts)
    model, entry = with_trtexec(sources, model.model_copy(update={"triton": triton}), loaded.facts)
    task = loaded.task(name, side, Environment(backend="ort-cpu", version="")).but(model=model)
    try:
        with pool.worker(side.worker_env(pool.isolation, "reference")) as worker:
            [sized] = worker.call(
                "trt_runner.commands.init.worker:fit", task, Entry, time_limit=time_limit()
            )
    except WorkerError as error:
        sized = Entry(path=model.path, remark=f"No sizes were tried. {error}")
    remark = f"{entry.remark} {sized.remark}".strip()
    settings = [*entry.settings, *sized.settings]
    return entry.but(facts=loaded.facts, triton=triton, settings=settings, remark=remark)
