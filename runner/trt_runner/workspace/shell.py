"""Runs one side's commands in its copy, each with what its stage may have."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.paths import remove
from trt_runner.isolation.sandbox import Finished, run_shell
from trt_runner.isolation.sandbox.terms import harmless_pip_settings
from trt_runner.isolation.tracing import Trace, Use
from trt_runner.isolation.workers.pool import Pool
from trt_runner.workspace.ignored_files import IgnoredFiles
from trt_runner.workspace.inputs import Inputs
from trt_runner.workspace.observation import Observation, observe
from trt_runner.workspace.python.environment import PythonEnvironment
from trt_runner.workspace.tree import Tree


@dataclass
class SideShell:
    name: str
    tree: Tree
    pool: Pool
    python: PythonEnvironment
    env: Mapping[str, str]
    ignored: IgnoredFiles | None
    log: Callable[[str], None]
    copied: list[str] = field(default_factory=list)
    """The ignored files that its commands were given, from the repository's root."""
    inputs: Inputs = field(default_factory=dict)
    written: set[str] = field(default_factory=set)

    def note(self, inputs: Inputs, written: Iterable[str]) -> None:
        """Adds what a command read and wrote to that of those before it."""
        self.inputs = inputs | self.inputs
        self.written.update(written)

    def run(
        self,
        command: str,
        *,
        fetches: bool = False,
        gpu: bool = False,
        writable: Sequence[Path] = (),
        trace: Trace | None = None,
    ) -> Finished:
        """Runs a command. If it ``fetches``, it gets the network and secrets that are allowed."""
        isolation, variables = self.pool.isolation, dict(self.env)
        if fetches:
            # A sandbox hides the operator's settings.
            variables = harmless_pip_settings(os.environ) | variables | isolation.secrets
            isolation = isolation.but(network=isolation.network or isolation.prepare_network)
        finished = run_shell(
            command,
            self.tree.root,
            isolation,
            time_limit=time_limit(),
            env=variables,
            readable=self.python.readable,
            writable=[self.python.home, *writable],
            gpu=gpu,
            trace=trace,
            on_start=self.pool.adopt,
        )
        self.log(f"$ {command}  # {self.name}\n{finished.output}")
        return finished

    def observe(
        self,
        command: str,
        *,
        fetches: bool = False,
        outputs: Sequence[str] = (),
        may_do_without: bool = False,
    ) -> Observation:
        """Runs a command without the user's ignored files, and once more if it missed any.

        With ``may_do_without``, that holds for a run that succeeded too.
        """
        attempt = partial(
            observe,
            self.tree,
            lambda trace: self.run(command, fetches=fetches, trace=trace),
            outputs=outputs,
        )
        ignored, top = self.ignored, self.tree.top
        with closing(_Originals(self.tree, self.pool.scratch, outputs)) as originals:
            first = attempt(supply=originals.keep) if ignored else attempt()
            failed, unobserved = bool(first.finished.problem), not first.observed
            missed = ignored.missed(first) if ignored and (failed or may_do_without) else set()
            # Tracing may be why it failed, and a base that fails by chance would seem repaired.
            again = missed or (failed and (unobserved or self.name == "base"))
            if first.finished.cut_short or not again:
                return first
            made = {name for name in first.created if not (top / name).is_dir()}
            remove(top, first.created)
            originals.restore()
        missed = missed if first.observed or not failed else set()
        if ignored and not missed and unobserved:
            self.copied += ignored.copy_all(but=made)
        if not (ignored and missed):
            return first.followed_by(attempt(traced=not unobserved))
        supplied: list[str] = []

        def supply(use: Use) -> list[str]:
            supplied.extend(names := ignored.supply(use, missed, made))
            return names

        second = attempt(supply=supply)
        # A file that was only listed, or that `rm -f` asked for, played no part.
        uses = set(second.uses)
        self.copied += [
            name
            for name in supplied
            if not (top / name).is_dir()
            if not second.observed
            or ("opens", name) in uses
            or (("asks", name) in uses and (top / name).exists())
        ]
        return first.followed_by(second)


class _Originals:
    """Keeps the tracked files that a run changes, so that a second run starts as the first did."""

    def __init__(self, tree: Tree, scratch: Path, outputs: Sequence[str]) -> None:
        self._top, self._folder = tree.top, Path(tempfile.mkdtemp(dir=scratch))
        self._unchanged = set(map(tree.from_top, tree.files)).difference(outputs)
        self._kept: list[str] = []

    def keep(self, use: Use) -> list[str]:
        if use.kind in ("writes", "moves") and use.name in self._unchanged:
            self._unchanged.remove(use.name)
            with suppress(FileNotFoundError):
                shutil.copy2(self._top / use.name, self._folder / str(len(self._kept)))
                self._kept.append(use.name)
        return []

    def restore(self) -> None:
        remove(self._top, self._kept)
        for number, name in enumerate(self._kept):
            (self._top / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._folder / str(number), self._top / name)

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
