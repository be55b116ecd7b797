"""Runs one side's commands in its copy, each with what its stage may have."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.sandbox import Finished, Isolation, run_shell
from trt_runner.isolation.tracing import Trace, Use
from trt_runner.isolation.workers.pool import Pool
from trt_runner.workspace.export_cache import remove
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
        """A command that ``fetches`` gets the network and the secrets that the operator allows."""
        isolation, variables = self.pool.isolation, dict(self.env)
        if fetches:
            variables = _index_settings(isolation) | variables | isolation.secrets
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
        first, ignored = attempt(), self.ignored
        failed, unobserved = bool(first.finished.problem), first.uses is None
        missed = ignored.missed(first) if ignored and (failed or may_do_without) else set()
        # Tracing may be why it failed. A base that fails by chance would pass for a repaired one.
        if first.finished.cut_short or not (missed or (failed and (unobserved or self.is_base))):
            return first
        made = {name for name in first.created if not (self.tree.top / name).is_dir()}
        remove(self.tree.top, sorted(made))
        if ignored and unobserved:
            self.copied += ignored.copy_all(but=made)
        if not (ignored and missed):
            return first.followed_by(attempt(traced=not unobserved))
        supplied: list[str] = []

        def supply(use: Use) -> list[str]:
            supplied.extend(names := ignored.supply(use, missed, made))
            return names

        second = attempt(supply=supply)
        # A file that was only listed, or that `rm -f` asked for, played no part.
        top, uses = self.tree.top, set(second.uses or (Use("opens", name) for name in supplied))
        self.copied += [
            name
            for name in supplied
            if not (top / name).is_dir()
            if ("opens", name) in uses or (("asks", name) in uses and (top / name).exists())
        ]
        return first.followed_by(second)

    @property
    def is_base(self) -> bool:
        return self.name == "base"


def _index_settings(isolation: Isolation) -> dict[str, str]:
    """The operator's pip settings, which a sandbox hides. An address may hold a token."""
    given = os.environ.items() if isolation.sandbox else ()
    harmless = ((name, value) for name, value in given if "://" not in value and "@" not in value)
    return {name: value for name, value in harmless if name.startswith("PIP_")}
