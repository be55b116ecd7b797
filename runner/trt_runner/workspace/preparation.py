"""Makes a side ready from its own parts: submodules, Python, ``prepare`` and exports."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from uuid import uuid4

from trt_ci.config.file import CONFIG_PATHS
from trt_ci.errors import TrtbotError
from trt_runner.isolation.paths import OutsideRepositoryError, locate, remove
from trt_runner.isolation.workers.pool import Pool, side_by_side
from trt_runner.workspace import inputs
from trt_runner.workspace.artifacts import Artifacts
from trt_runner.workspace.cache import digest_of
from trt_runner.workspace.exports import Exporter
from trt_runner.workspace.git.copies import scratch_copy
from trt_runner.workspace.git.program import is_repository
from trt_runner.workspace.ignored_files import IgnoredFiles
from trt_runner.workspace.model_files import calls_code, data_files, external_data
from trt_runner.workspace.python.environment import PythonEnvironment, packages_in
from trt_runner.workspace.shell import SideShell
from trt_runner.workspace.side import Export, Problem, Side, StageError
from trt_runner.workspace.tree import Tree


@dataclass
class Preparer:
    own: Tree | None
    """The user's working tree, if head is one. Nothing runs in it that might write."""
    pool: Pool
    artifacts: Artifacts
    progress: Callable[[str], None]
    log: Callable[[str], None]
    reuse_exports: bool = True
    only_file: str | None = None
    _sides: list[Side] = field(default_factory=list)
    _copy_of_head: Side | None = None

    @contextlib.contextmanager
    def prepared(self, sides: Sequence[Side], *, shells: bool) -> Iterator[list[Side]]:
        """Yields the sides with their models made, and with ``shells`` for a suite's commands.

        Give base first: what the sides can share is then made by the trusted one. A later call is
        for a patched head. Its commands run again only if the patch changes them or what they read.
        """
        prepare = functools.partial(self._prepare, with_shell=shells)
        if not self._sides:
            cached = (model.depends_on for side in sides for model in side.models.values())
            shares = (self.reuse_exports and any(cached)) or any(s.config.python for s in sides)
            self._sides = side_by_side(prepare, sides, 1 if shares else 2)
            yield self._sides
            return
        (*base, head), new = self._sides, sides[-1]
        patch = new.tree.patch
        if _commands(new) != _commands(head) or _reads_any(head, patch):
            tree = self._unprepared_copy(new.tree, head)
            with _patched(tree, patch):
                yield [*base, prepare(replace(new, tree=tree))]
            return
        if patch.keys() - CONFIG_PATHS and not head.tree.disposable:
            head = self._copy_of_head = self._copy_of_head or self._copied(head, prepare)
        with _patched(head.tree, patch if head.tree.disposable else {}):
            settings = {key: getattr(new, key) for key in ("file", "config", "models", "target")}
            yield [*base, replace(head, tree=head.tree.but(patch=patch), **settings)]

    def exported_again(self, side: Side) -> Side:
        """Returns a prepared side once its commands have run anew, in a fresh copy."""
        fresh = replace(side, tree=self._unprepared_copy(side.tree, side))
        return replace(self, reuse_exports=False)._prepare(fresh, with_shell=False)

    def _prepare(self, side: Side, with_shell: bool) -> Side:
        """Returns the side as it is if it has all that is read, and else with what it lacked."""
        own, models = self.own, side.models.values()
        runs_python = any(map(calls_code, models))
        writes = bool(models and side.config.prepare) or any(model.export for model in models)
        writes |= with_shell or (runs_python and side.config.python is not None)
        read = [*(model.path for model in models), *side.target.plugins, *data_files(models)]
        lacks = any(not (side.root / name).exists() for name in read)
        # A copy of the working tree may also lack a model's external data.
        lacks |= bool(own and side.name == "head" and side.tree.disposable)
        if not (writes or runs_python or lacks):
            return side
        missing_parts = side.tree.add_submodules() if side.tree.add_submodules else []
        tree = _writable(side, self.pool.scratch) if writes else side.tree
        missing_parts += [
            f"{name} is left out, since it is a link that leads outside the repository."
            for name in sorted(set(side.tree.files) - set(tree.files))
        ]
        paths = [model.path for model in (*models, *side.config.models.values())]
        ignored = IgnoredFiles(own, tree, paths) if own and tree.disposable else None
        side = replace(side, tree=tree)
        if writes or runs_python:
            side = _Stages(self, side, ignored).run(with_shell=with_shell)
        if ignored:
            side = _with_ignored_data(side, ignored)
        return replace(side, missing_parts=missing_parts + (ignored.withheld() if ignored else []))

    def _copied(self, head: Side, prepare: Callable[[Side], Side]) -> Side:
        """Returns the user's own side as a prepared copy, in which a patch may be written."""
        if self.only_file and not (head.file or is_repository(head.root)):
            # A lone file may lie in a home folder, the rest of which is none of our business.
            names = [self.only_file, *external_data(head.root, self.only_file)]
            into = Path(tempfile.mkdtemp(dir=self.pool.scratch), "head")
            return replace(head, tree=scratch_copy(head.tree, into, names))
        return prepare(replace(head, tree=self._unprepared_copy(head.tree, head)))

    def _unprepared_copy(self, tree: Tree, prepared: Side) -> Tree:
        """Returns a copy of a tree, without what its commands have added to it."""
        copy = scratch_copy(tree, Path(tempfile.mkdtemp(dir=self.pool.scratch), "head"))
        if not tree.disposable:
            return copy
        before = {name: prepared.inputs.get(f"path {name}") for name in prepared.written}
        new = {name for name, was in before.items() if was in (None, inputs.MISSING)}
        models = {tree.from_top(model.path) for model in prepared.config.models.values()}
        if edited := sorted(before.keys() - new - models):
            raise TrtbotError(f"The commands cannot run again, since they changed {edited[0]}.")
        remove(copy.top, sorted(new))
        return copy.but(add_submodules=lambda: list(prepared.missing_parts))


def _commands(side: Side) -> object:
    """Returns all that the config says of how a side's files are made."""
    models = [(model.path, model.export) for model in side.config.models.values()]
    data = data_files(side.models.values())
    return side.config.python, side.config.prepare, models, data, side.target


def _reads_any(side: Side, names: Iterable[str]) -> bool:
    """Whether a side's commands use one of these files: as code, or unlike `git status` alone."""

    def used(name: str) -> bool:
        return f"path {side.tree.from_top(name)}" in side.inputs

    own = list(filter(used, names))
    is_code = any(name.endswith(".py") for name in own)
    return is_code or (bool(own) and not all(map(used, side.tree.files)))


@contextlib.contextmanager
def _patched(tree: Tree, patch: Mapping[str, bytes]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for name, content in patch.items():
            file = locate(tree.root, name)
            undo.callback(file.write_bytes, file.read_bytes())
            file.write_bytes(content)
        yield


def _writable(side: Side, scratch: Path) -> Tree:
    """Returns the side's tree, or a copy of it, as a command should find it."""
    tree = side.tree if side.tree.disposable else scratch_copy(side.tree, scratch / side.name)
    # An untracked file from an earlier export must not pass for this one's.
    for path in {model.path for model in side.config.models.values() if model.export}:
        if path not in tree.files:
            tree.contents.need(path)  # A link may make it the name of a tracked file.
            with contextlib.suppress(OutsideRepositoryError, OSError):
                locate(tree.root, path).unlink()
    if tree.add_history:
        tree.add_history(tree.top)
    return tree


def _with_ignored_data(side: Side, ignored: IgnoredFiles) -> Side:
    """Copies in ignored samples and datasets, and for head also ignored models and plugins."""
    if side.name == "head":
        for model in side.models.values():
            if not (model.export or side.config.prepare):
                ignored.copy_model(model.path)
        ignored.copy(side.target.plugins)
    return replace(side, copied_data=ignored.copy(data_files(side.models.values())))


class _Stages:
    """Runs one side's commands in its copy: the install step, ``prepare`` and the exports."""

    def __init__(self, preparer: Preparer, side: Side, ignored: IgnoredFiles | None) -> None:
        pool, own, variables = preparer.pool, preparer.own, side.target.env
        home = Path(tempfile.mkdtemp(prefix=f"{side.name}-python-", dir=pool.scratch)).resolve()
        python = PythonEnvironment(side.config.python, side.tree, home, pool.isolation, variables)
        interpreter = python.interpreter(own.top if own else None, is_base=side.name == "base")
        env = variables | interpreter.env
        self._preparer, self._python = preparer, python
        self._side = replace(side, python=interpreter)
        self._shell = SideShell(side.name, side.tree, pool, python, env, ignored, preparer.log)
        names = ignored.environments if ignored else []
        # The Python environments in the user's working tree, each with its place in the copy.
        self._environments = {own.top / n: side.tree.top / n for n in names} if own else {}
        self._installation = functools.cache(self._install)

    def run(self, *, with_shell: bool) -> Side:
        """Returns the side with what its commands made, and with the problems that they met."""
        side, shell, ignored = self._side, self._shell, self._shell.ignored
        for place in self._environments.values():
            # It is made only if a command runs, and a cached export must find the same tree.
            with contextlib.suppress(FileExistsError):
                place.mkdir(parents=True)
                (place / "pyvenv.cfg").touch()
        shell.note(built := self._python.built_from(), ())
        named: list[str] = []
        try:
            prepared = self._run_prepare()
        except StageError as error:
            problems = dict.fromkeys(side.models, error.problem)
            side = replace(side, problems=problems, exports={}, setting="", shell=error.problem)
        else:
            if ignored and not side.config.prepare:
                named = ignored.copy_matching(n for m in side.models.values() for n in m.depends_on)
            side = self._exported(digest_of(prepared, built), with_shell)
            side = replace(side, shell=(self._installation() or shell) if with_shell else None)
        cached = any(export.declared for export in side.exports.values())
        return replace(
            side,
            inputs=shell.inputs,
            written=frozenset(shell.written),
            python_key=self._python.key,
            python=side.python.but(observed=side.tree.top if cached else None),
            python_folders=self._python.readable,
            copied=list(dict.fromkeys(named + shell.copied)),
            copied_unproven=bool(ignored and ignored.unproven.intersection(shell.copied)),
        )

    def _run_prepare(self) -> str:
        """Returns a digest of what it read, which decides what it does outside the tree."""
        if not (command := self._side.config.prepare):
            return ""
        self._begin("prepare")
        run = self._shell.observe(command, fetches=True)
        self._shell.note(run.inputs, run.written)
        if run.finished.problem:
            raise StageError(Problem("prepare", command, run.finished))
        read = inputs.digest(run.inputs) if run.inputs_are_known else str(uuid4())
        return digest_of(command, read)

    def _exported(self, prepared: str, with_shell: bool) -> Side:
        """Returns the side with its exports, and a problem for each model that was not made."""
        side, preparer = self._side, self._preparer
        own = list(map(packages_in, self._environments))
        secrets = sorted(preparer.pool.isolation.secrets)
        setting = digest_of(prepared, self._python.key, own, side.target.env, secrets)
        artifacts = preparer.artifacts if preparer.reuse_exports else None
        exporter = Exporter(side, self._shell, artifacts, setting, lambda: self._begin("exporting"))
        problems, exports = dict[str, Problem](), dict[str, Export]()
        # A patch is proven against the module that its export is given, even if that is cached.
        is_patched = bool(side.tree.patch)
        runs_code = with_shell or is_patched or any(map(calls_code, side.models.values()))
        commands = _export_commands(side)
        for command in commands:
            chosen = {name: m for name, m in side.models.items() if m.export == command}
            try:
                needs_python = (command and is_patched) or any(map(calls_code, chosen.values()))
                if needs_python and (problem := self._installation()):
                    raise StageError(problem)
                if command:
                    last = command == commands[-1] and not runs_code
                    by_path = exporter.export(command, last=last)
                    exports |= {name: by_path[model.path] for name, model in chosen.items()}
            except StageError as error:
                problems |= dict.fromkeys(chosen, error.problem)
        return replace(side, problems=problems, exports=exports, setting=exporter.setting)

    def _begin(self, stage: str) -> None:
        """Shows that a command is about to run. Raises ``StageError`` if it has no Python."""
        if problem := self._installation():
            raise StageError(problem)
        self._preparer.progress(f"{self._side.name}: {stage}")

    def _install(self) -> Problem | None:
        """Makes the side's Python ready before any of its code runs, and returns what failed."""
        side, python, wanted = self._side, self._python, self._side.config.python
        side.tree.contents.need_all()
        if wanted:
            self._preparer.progress(f"{side.name}: installing the requirements")

        def run(script: str, writable: Sequence[Path]) -> None:
            finished = self._shell.run(script, fetches=True, writable=writable)
            if finished.problem:
                what = wanted.title if wanted else "a layer over the active Python"
                raise StageError(Problem("python", what, finished, python.key))

        try:
            python.install(self._preparer.artifacts, run, trusted=side.trusted)
        except StageError as error:
            return error.problem
        for original, place in self._environments.items():
            self._shell.run(python.overlay(original / "bin/python", place))
        return None


def _export_commands(side: Side) -> list[str | None]:
    """Returns the exports of the chosen models and all before them, whose files they may read."""
    chosen = [model.export for model in side.models.values()]
    listed = list(dict.fromkeys(model.export for model in side.config.models.values()))
    end = max((listed.index(command) + 1 for command in chosen if command), default=0)
    return [*([None] if None in chosen else []), *filter(None, listed[:end])]
