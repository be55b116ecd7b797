"""Runs a side's export commands, and caches all that each wrote under what it was seen to read."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from trt_ci.errors import TrtbotError
from trt_ci.formats import is_program
from trt_ci.results import Record
from trt_runner.isolation.paths import OutsideRepositoryError, entry_at, locate, remove
from trt_runner.isolation.workers.process import WorkerEnv
from trt_runner.models.facts import Relocation
from trt_runner.models.tracer_warnings import TracerWarning, tracer_warnings
from trt_runner.workspace import inputs
from trt_runner.workspace.artifacts import Artifacts
from trt_runner.workspace.cache import content_digest, digest_of, file_digest
from trt_runner.workspace.git.lfs import pointer_at
from trt_runner.workspace.git.listing import matches, mentions
from trt_runner.workspace.inputs import Inputs
from trt_runner.workspace.model_files import external_data
from trt_runner.workspace.shell import SideShell
from trt_runner.workspace.side import Export, Problem, Side, StageError
from trt_runner.workspace.tree import Tree

_RELOCATE = "trt_runner.models.onnx.relocation:relocate"
_MANIFEST = "manifest.json"


class Manifest(Record):
    """One run of an export. Names start at the repository's root."""

    inputs: Inputs
    written: dict[str, str]
    """The state that it left each path in. A file's digest is also the name of its copy."""
    warnings: list[TracerWarning] = []
    portable: bool = True
    """False if it also left what serves only its own copy: packages, or that copy's path."""


def matching(artifacts: Artifacts, key: str, tree: Tree) -> Iterator[tuple[Manifest, Path]]:
    """Yields the stored runs whose inputs the tree has, each with its folder."""
    for folder in artifacts.find(key):
        try:
            manifest = Manifest.model_validate_json((folder / _MANIFEST).read_bytes())
        except (OSError, ValueError):
            continue
        copies = _copies(manifest).values()
        if inputs.unchanged(tree, manifest.inputs) and all(
            file_digest(folder / digest) == digest for digest in copies
        ):
            yield manifest, folder


def restore(manifest: Manifest, folder: Path, tree: Tree) -> None:
    """Does to the tree what the run did."""
    # A sparse tree would otherwise write a tracked file later, over the export's.
    tree.contents.need(*(n for n, state in manifest.written.items() if state != inputs.FOLDER))
    for name, state in manifest.written.items():
        kind, _, value = state.partition(" ")
        remove(tree.top, [name])
        if kind == inputs.MISSING:
            continue
        place = entry_at(tree.top, name)
        place.parent.mkdir(parents=True, exist_ok=True)
        if kind == inputs.FOLDER:
            place.mkdir()
        elif kind == "link":
            place.symlink_to(value)
        else:
            shutil.copy(folder / value, place)


def store(artifacts: Artifacts, key: str, manifest: Manifest, tree: Tree) -> None:
    """Keeps a run that has just ended. One that cannot be kept costs speed, never a result."""
    with contextlib.suppress(OSError, ValueError, OutsideRepositoryError):
        folder = artifacts.new(key, shared=True)
        for name, digest in _copies(manifest).items():
            shutil.copy(locate(tree.top, name), folder / digest)
        (folder / _MANIFEST).write_text(manifest.model_dump_json())
        artifacts.finish(folder)


def _copies(manifest: Manifest) -> dict[str, str]:
    states = {name: state.partition(" ") for name, state in manifest.written.items()}
    return {name: value for name, (kind, _, value) in states.items() if kind in ("file", "program")}


@dataclass
class Exporter:
    side: Side
    shell: SideShell
    artifacts: Artifacts | None
    """None to run every export."""
    setting: str
    """A digest of what decides an export's outcome besides the tree and its own command."""
    before_running: Callable[[], None]
    """Makes the side's Python ready, which a cached export does not need."""

    def export(self, command: str, *, last: bool) -> dict[str, Export]:
        """Returns the export of each of the command's models, by its path. Raises ``StageError``.

        ``last`` says that no code of the repository's runs after it.
        """
        tree, root = self.side.tree, self.side.root
        models = [model for model in self.side.config.models.values() if model.export == command]
        patterns = [pattern for model in models for pattern in model.depends_on]
        tree.contents.need_matching(*patterns)
        listed = [matches(root, pattern) for pattern in patterns]
        declared = all(listed) and all(model.depends_on for model in models)
        digests = {name: content_digest(root, name) for names in listed for name in names}
        paths = sorted({model.path for model in models})
        key = digest_of(command, paths, digests, tree.folder, self.setting)
        artifacts = self.artifacts if declared else None
        tracked = {path: self._set_aside(path) for path in paths}
        for path in paths:
            with contextlib.suppress(OutsideRepositoryError, OSError):
                locate(root, path).parent.mkdir(parents=True, exist_ok=True)
        run = self._restore(artifacts, key, last=last) if artifacts else None
        run = run or self._run(command, paths, key, artifacts)
        self.shell.note(run.inputs, run.written)
        # What it installed or built for its own copy is an input of the exports that follow.
        self.setting = digest_of(self.setting, "" if run.portable else inputs.digest(run.inputs))
        return {
            path: Export(
                warnings=run.warnings,
                written=not self._names(path).isdisjoint(run.written),
                key=key,
                inputs=run.inputs,
                declared=declared,
                tracked=tracked[path],
            )
            for path in paths
        }

    def _restore(self, artifacts: Artifacts, key: str, *, last: bool) -> Manifest | None:
        tree, ignored = self.side.tree, self.shell.ignored
        for manifest, folder in matching(artifacts, key, tree):
            absent = inputs.missing(manifest.inputs).difference(manifest.written)
            if (last or manifest.portable) and not (ignored and ignored.optional(absent)):
                try:
                    restore(manifest, folder, tree)
                except (OSError, OutsideRepositoryError) as error:
                    raise TrtbotError(f"Cannot restore a cached export: {error}") from error
                return manifest
        return None

    def _run(
        self, command: str, paths: list[str], key: str, artifacts: Artifacts | None
    ) -> Manifest:
        side, shell, top = self.side, self.shell, self.side.tree.top
        self.before_running()
        outputs = [name for path in paths for name in self._names(path)]
        packages = shell.python.installed()
        run = shell.observe(command, outputs=outputs, may_do_without=True)
        # `git status` opens every file, and makes nothing of them.
        opened = () if inputs.GIT in run.inputs else run.uses
        pointers = [name for kind, name in opened if kind == "opens" and pointer_at(top / name)]
        if run.finished.problem or pointers:
            shell.note(run.inputs, run.written)
            raise StageError(Problem("export", command, run.finished, key, run.inputs, pointers))
        models = [path for path in paths if not self._names(path).isdisjoint(run.written)]
        for path in models:
            # A program's key leaves its folders out by itself.
            if not is_program(path):
                self._relocate(path)
        written = dict.fromkeys(run.written, "")
        manifest = Manifest.model_construct(
            inputs=run.inputs,
            written=written,
            warnings=tracer_warnings(run.finished.output, tuple(side.tree.files)),
        )
        if self.artifacts and any(model.depends_on for model in side.config.models.values()):
            written |= {name: inputs.path_state(top / name) for name in written}
            bound = any(self._names_this_copy(n, s) for n, s in written.items() if n not in outputs)
            installed = run.installed or shell.python.installed() != packages
            manifest = manifest.model_copy(update={"portable": not (bound or installed)})
        whole = models == paths and run.inputs_are_known
        if artifacts and whole and side.trusted and not shell.copied:
            store(artifacts, key, manifest, side.tree)
        return manifest

    def _names_this_copy(self, name: str, state: str) -> bool:
        top, folders = self.side.tree.top, [str(self.side.tree.top), str(self.shell.python.home)]
        if state.startswith("link "):
            return any(folder in state for folder in folders)
        return (top / name).is_file() and bool(mentions(top / name, folders))

    def _names(self, path: str) -> set[str]:
        """Returns the names under which a write to a model's path is observed: a link has two."""
        with contextlib.suppress(OutsideRepositoryError):  # Loading reports a bad path.
            file = locate(self.side.root, path)
            places = (file.parent.resolve() / file.name, file.resolve())
            return {os.path.relpath(place, self.side.tree.top) for place in places}
        return set()

    def _set_aside(self, relative: str) -> Path | None:
        """Copies the committed model and its external data, and returns the copy's path."""
        root, tree, model = self.side.root, self.side.tree, PurePosixPath(relative)
        if relative not in tree.files:
            return None
        folder = Path(tempfile.mkdtemp(prefix="tracked-", dir=self.shell.pool.scratch))
        names = {relative, *external_data(root, relative)}.intersection(tree.files)
        tree.contents.need(*names)
        for name in names:
            with contextlib.suppress(OutsideRepositoryError):
                if (file := locate(root, name)).is_file():
                    copy = folder / PurePosixPath(name).relative_to(model.parent)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
        return folder / model.name

    def _relocate(self, relative: str) -> None:
        """Takes the folders of this one run out of the file's stack traces, and so of its key."""
        python, root = self.shell.python, self.side.root
        folders = {f"{self.side.tree.top}/": "./", f"{python.home}/": "/python/"}
        folders |= {f"{python.shared}/": "/python/"} if python.shared else {}
        try:
            file = locate(root, relative)
        except OutsideRepositoryError:
            return  # Loading reports it.
        if mentions(file, folders):
            with self.shell.pool.worker(WorkerEnv(role="export", writable=(root,))) as worker:
                call = Relocation(file=file, folders=folders)
                list(worker.call(_RELOCATE, call, Record))
                worker.close()
