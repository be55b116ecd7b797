"""A check of the files on this machine, as the command line asks for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from trt_ci.acceptance import accept_all
from trt_ci.config.file import CONFIG_PATHS
from trt_ci.errors import TrtbotError, UsageError
from trt_ci.protocol.messages import Selection
from trt_ci.results import Note, Report, Suggestion
from trt_ci.vocabulary import BackendName, SuiteName
from trt_runner.check.request import CheckRequest
from trt_runner.check.rewriting import rewrite
from trt_runner.check.run import run_check
from trt_runner.isolation.sandbox import Isolation
from trt_runner.workspace.cache import prune_large_entries
from trt_runner.workspace.cache_dir import default_cache_dir
from trt_runner.workspace.git.local import checkout_base, working_tree
from trt_runner.workspace.git.unpacking import Unpacking
from trt_runner.workspace.tree import Tree
from trt_runner.workspace.watch import stamp

MAX_FIX_ROUNDS = 4


@dataclass
class LocalCheck:
    path: Path
    base: str | None
    scratch: Path
    progress: Callable[[str], None]
    backend: BackendName | None = None
    target: str | None = None
    suites: Sequence[SuiteName] = ()
    models: Sequence[str] = ()
    no_cache: bool = False
    accept: bool = False
    save: Path | None = None
    unpacking: Unpacking | None = None
    log: list[str] = field(default_factory=list)
    _runs: int = 0

    def run(self) -> Report:
        try:
            report = run_check(self._request(), self.progress, self.log.append)
        finally:
            prune_large_entries(default_cache_dir())
        return accept_all(report, "--accept") if self.accept else report

    def run_and_fix(self) -> Report:
        """The report once nothing verified is left to apply, with a note for each fix."""
        repository = working_tree(self.path)
        project = self._project(repository, repository.root)
        applied: list[Note] = []
        for _round in range(MAX_FIX_ROUNDS):
            stamps = {name: stamp(project.root / name) for name in (*project.files, *CONFIG_PATHS)}
            report = self.run()
            if not (fixes := sorted((s for s in report.suggestions if s.verified), key=_path)):
                break
            # A file that was edited meanwhile gets its fixes from the next round.
            for relative, group in groupby(fixes, key=_path):
                ours = list(group)
                if rewrite(project.root, relative, ours, stamps.get(relative)):
                    applied += map(_fixed, ours)
        else:
            report = self.run()
        return report.but(notes=applied + report.notes)

    def save_reproducers(self, report: Report, folder: Path) -> None:
        try:
            for reproducer in filter(None, (result.reproducer for result in report.results)):
                folder.mkdir(parents=True, exist_ok=True)
                (folder / reproducer.file_name).write_bytes(reproducer.content)
        except OSError as error:
            raise TrtbotError(f"Cannot save reproducers in {folder}: {error.strerror}.") from None

    def _project(self, tree: Tree, repository: Path) -> Tree:
        """A folder with a config of its own is checked as if it were the repository."""
        if not (own := self._folder(repository)):
            return tree
        prefix = f"{own}/"
        files = [name.removeprefix(prefix) for name in tree.files if name.startswith(prefix)]
        (tree.root / prefix).mkdir(parents=True, exist_ok=True)
        return tree.but(root=tree.root / prefix, files=files, folder=own)

    def _folder(self, repository: Path) -> str:
        folder = self.path.resolve()
        if folder == repository or not any((folder / name).is_file() for name in CONFIG_PATHS):
            return ""
        return folder.relative_to(repository).as_posix()

    def _request(self) -> CheckRequest:
        repository, only_file = working_tree(self.path), None
        head = self._project(repository, repository.root)
        if self.path.is_file():
            if self.path.suffix.lower() in (".yml", ".yaml"):
                raise UsageError(
                    f"{self.path} is a config. Give its repository, or a model's file."
                )
            file = self.path.parent.resolve() / self.path.name
            only_file = file.relative_to(head.root.resolve()).as_posix()
        self._runs += 1
        into = self.scratch / f"base-{self._runs}"
        base = (
            checkout_base(repository.root, self.base, into, head.folder, self.unpacking)
            if self.base
            else None
        )
        return CheckRequest(
            head=head,
            base=self._project(base, repository.root) if base else None,
            only_file=only_file,
            target_name=self.target,
            backend=self.backend,
            selection=Selection(suites=list(self.suites), models=list(self.models)),
            # Without a cache, one that ends with the command still spares --fix a second build.
            cache_dir=self.scratch / "cache" if self.no_cache else default_cache_dir(),
            reuse_exports=not self.no_cache,
            isolation=Isolation.local(),
            save=self.save,
        )


def _path(fix: Suggestion) -> str:
    return fix.path


def _fixed(fix: Suggestion) -> Note:
    message = f"Fixed {fix.path}:{fix.start_line}: {fix.title}. {fix.cost}"
    return Note(kind="info", message=message.strip())
