"""Makes a side ready from its own parts: submodules, Python, ``prepare`` and exports."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from uuid import uuid4

from trt_ci.config.file import CONFIG_PATHS
from trt_ci.errors import TrtbotError
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.isolation.workers.pool import Pool, side_by_side
from trt_runner.workspace import inputs
from trt_runner.workspace.artifacts import Artifacts
from trt_runner.workspace.cache import digest_of
from trt_runner.workspace.export_cache import remove
from trt_runner.workspace.exports import Exporter
from trt_runner.workspace.git.copies import scratch_copy
from trt_runner.workspace.ignored_files import IgnoredFiles
from trt_runner.workspace.model_files import calls_code, data_files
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
    _sides: list[Side] = field(default_factory=list)
    _copy_of_head: Side | None = None

    @contextlib.contextmanager
    def prepared(self, sides: Sequence[Side], *, shells: bool) -> Iterator[list[Side]]:
        """Yields the sides with their models made, and with ``shells`` for a suite's commands.

        Give base first: what the sides can share is then made by the trusted one. A later call is
        for a patched head. Its commands run again only if the patch changes them or what they read.
        """

        def prepare(side: Side) -> Side:
            return _Preparation(self, side, shells).run()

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
                yield [*base, prepare(replace(new, tree=tree, root=tree.root))]
            return
        if patch.keys() - CONFIG_PATHS and not head.tree.disposable:
            if self._copy_of_head is None:
                tree = self._unprepared_copy(head.tree, head)
                self._copy_of_head = prepare(replace(head, tree=tree, root=tree.root))
            head = self._copy_of_head
        with _patched(head.tree, patch if head.tree.disposable else {}):
            settings = {key: getattr(new, key) for key in ("file", "config", "models", "target")}
            yield [*base, replace(head, tree=head.tree.but(patch=patch), **settings)]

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
    """Whether a side's commands single out one of these files, as `git status` does not."""

    def used(name: str) -> bool:
        return f"path {side.tree.from_top(name)}" in side.inputs

    return any(map(used, names)) and not all(map(used, side.tree.files))


@contextlib.contextmanager
def _patched(tree: Tree, patch: Mapping[str, bytes]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for name, content in patch.items():
            file = locate(tree.root, name)
            undo.callback(file.write_bytes, file.read_bytes())
            file.write_bytes(content)
        yield


class _Preparation:
    def __init__(self, preparer: Preparer, side: Side, with_shell: bool) -> None:
        self._preparer, self._side, self._with_shell = preparer, side, with_shell
        self._installed, self._setting = False, ""
        self._install_problem: Problem | None = None

    def run(self) -> Side:
        side, own = self._side, self._preparer.own
        models = side.models.values()
        writes = bool(models and side.config.prepare) or any(model.export for model in models)
        writes |= self._with_shell
        runs_python = any(map(calls_code, models))
        writes |= runs_python and side.config.python is not None
        read = [*(model.path for model in models), *side.target.plugins, *data_files(models)]
        lacks = any(not (side.root / name).exists() for name in read)
        # A copy of the working tree may also lack a model's external data.
        lacks |= bool(own and side.name == "head" and side.tree.disposable)
        if not (writes or runs_python or lacks):
            return side
        missing_parts = side.tree.add_submodules() if side.tree.add_submodules else []
        tree = self._copy(side.tree) if writes else side.tree
        missing_parts += [
            f"{name} is left out, since it is a link that leads outside the repository."
            for name in sorted(set(side.tree.files) - set(tree.files))
        ]
        paths = [model.path for model in (*models, *side.config.models.values())]
        ignored = IgnoredFiles(own, tree, paths) if own and tree.disposable else None
        side = replace(side, tree=tree, root=tree.root)
        if writes or runs_python:
            side = self._produce(side, ignored)
        if ignored:
            side = self._with_ignored_data(side, ignored)
        return replace(side, missing_parts=missing_parts + (ignored.withheld() if ignored else []))

    def _copy(self, tree: Tree) -> Tree:
        if not tree.disposable:
            tree = scratch_copy(tree, self._preparer.pool.scratch / self._side.name)
        # An untracked file from an earlier export must not pass for this one's.
        for path in {model.path for model in self._side.config.models.values() if model.export}:
            if path not in tree.files:
                tree.contents.need(path)  # A link may make it the name of a tracked file.
                with contextlib.suppress(OutsideRepositoryError, OSError):
                    locate(tree.root, path).unlink()
        if tree.add_history:
            tree.add_history(tree.top)
        return tree

    def _produce(self, side: Side, ignored: IgnoredFiles | None) -> Side:
        preparer, pool = self._preparer, self._preparer.pool
        home = Path(tempfile.mkdtemp(prefix=f"{side.name}-python-", dir=pool.scratch)).resolve()
        python = PythonEnvironment(
            side.config.python, side.tree, home, pool.isolation, side.target.env
        )
        original = preparer.own.top if preparer.own else None
        interpreter = python.interpreter(original, is_base=side.name == "base")
        env = side.target.env | interpreter.env
        shell = SideShell(side.name, side.tree, pool, python, env, ignored, preparer.log)
        named: list[str] = []
        ready: SideShell | Problem | None = None
        for name in ignored.environments if ignored else ():
            # It is made only if a command runs, and a cached export must find the same tree.
            with contextlib.suppress(FileExistsError):
                (side.tree.top / name).mkdir(parents=True)
                (side.tree.top / name / "pyvenv.cfg").touch()
        shell.note(built := python.built_from(), ())
        try:
            prepared = self._run_prepare(side, shell)
        except StageError as error:
            problems, exports = dict.fromkeys(side.models, error.problem), dict[str, Export]()
            ready = error.problem
        else:
            if ignored and not side.config.prepare:
                named = ignored.copy_matching(n for m in side.models.values() for n in m.depends_on)
            problems, exports = self._export(side, shell, digest_of(prepared, built))
            if self._with_shell:
                ready = self._for_commands(side, shell)
        cached = any(export.declared for export in exports.values())
        return replace(
            side,
            shell=ready,
            problems=problems,
            exports=exports,
            inputs=shell.inputs,
            written=frozenset(shell.written),
            python_key=python.key,
            setting=self._setting,
            python=interpreter.but(observed=side.tree.top if cached else None),
            python_folders=python.readable,
            copied=list(dict.fromkeys(named + shell.copied)),
            copied_unproven=bool(ignored and ignored.unproven.intersection(shell.copied)),
        )

    def _for_commands(self, side: Side, shell: SideShell) -> SideShell | Problem:
        try:
            self._install(side, shell)
        except StageError as error:
            return error.problem
        return shell

    def _run_prepare(self, side: Side, shell: SideShell) -> str:
        """Returns a digest of what it read, which decides what it does outside the tree."""
        if not (command := side.config.prepare):
            return ""
        self._install(side, shell)
        self._preparer.progress(f"{shell.name}: prepare")
        run = shell.observe(command, fetches=True)
        shell.note(run.inputs, run.written)
        if run.finished.problem:
            raise StageError(Problem("prepare", command, run.finished))
        return digest_of(
            command, inputs.digest(run.inputs) if run.inputs_are_known else str(uuid4())
        )

    def _export(
        self, side: Side, shell: SideShell, prepared: str
    ) -> tuple[dict[str, Problem], dict[str, Export]]:
        preparer = self._preparer

        def before_running() -> None:
            self._install(side, shell)
            preparer.progress(f"{side.name}: exporting")

        own = [packages_in(each) for each in self._own_environments(shell)]
        secrets = sorted(preparer.pool.isolation.secrets)
        setting = digest_of(prepared, shell.python.key, own, side.target.env, secrets)
        artifacts = preparer.artifacts if preparer.reuse_exports else None
        exporter = Exporter(side, shell, artifacts, setting, before_running)
        problems, exports = dict[str, Problem](), dict[str, Export]()
        runs_code = self._with_shell or any(map(calls_code, side.models.values()))
        commands = _export_commands(side)
        for command in commands:
            chosen = {name: m for name, m in side.models.items() if m.export == command}
            try:
                if any(map(calls_code, chosen.values())):
                    self._install(side, shell)
                if command:
                    last = command == commands[-1] and not runs_code
                    by_path = exporter.export(command, last=last)
                    exports |= {name: by_path[model.path] for name, model in chosen.items()}
            except StageError as error:
                problems |= dict.fromkeys(chosen, error.problem)
        self._setting = exporter.setting
        return problems, exports

    def _own_environments(self, shell: SideShell) -> list[Path]:
        """Returns the Python environments that lie in the user's working tree."""
        own, ignored = self._preparer.own, shell.ignored
        return [own.top / name for name in ignored.environments] if own and ignored else []

    def _install(self, side: Side, shell: SideShell) -> None:
        """Makes the side's Python ready, once, before any of its code runs."""
        side.tree.contents.need_all()
        python, wanted = shell.python, side.config.python

        def run(script: str, writable: Sequence[Path]) -> None:
            finished = shell.run(script, fetches=True, writable=writable)
            if finished.problem:
                what = " ".join(wanted.requirements) if wanted else "a layer over the active Python"
                self._install_problem = Problem("python", what, finished, python.key)
                raise StageError(self._install_problem)

        if self._install_problem:
            raise StageError(self._install_problem)
        if self._installed:
            return
        self._installed = True
        if wanted:
            self._preparer.progress(f"{side.name}: installing the requirements")
        python.install(self._preparer.artifacts, run, trusted=side.trusted)
        if shell.ignored and (own := self._preparer.own):
            for name in shell.ignored.environments:
                shell.run(python.overlay(own.top / name / "bin/python", side.tree.top / name))

    def _with_ignored_data(self, side: Side, ignored: IgnoredFiles) -> Side:
        """Copies in ignored samples and datasets, and for head also ignored models and plugins."""
        if side.name == "head" and not side.config.prepare:
            for model in side.models.values():
                if not model.export:
                    ignored.copy_model(model.path)
        if side.name == "head":
            ignored.copy(side.target.plugins)
        return replace(side, copied_data=ignored.copy(data_files(side.models.values())))


def _export_commands(side: Side) -> list[str | None]:
    """Returns the exports of the chosen models and all before them, whose files they may read."""
    chosen = [model.export for model in side.models.values()]
    listed = list(dict.fromkeys(model.export for model in side.config.models.values()))
    end = max((listed.index(command) + 1 for command in chosen if command), default=0)
    return [*([None] if None in chosen else []), *filter(None, listed[:end])]
