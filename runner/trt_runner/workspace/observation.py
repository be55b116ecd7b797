"""Runs a command in a side's copy, and finds out what it read and wrote there."""

import os
import posixpath
import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.isolation.sandbox import Finished
from trt_runner.isolation.tracing import Trace, Use
from trt_runner.workspace import inputs
from trt_runner.workspace.git.listing import is_environment
from trt_runner.workspace.inputs import Inputs
from trt_runner.workspace.tree import Tree

_UNKNOWN = "unknown"


@dataclass(frozen=True)
class Observation:
    """One run of a command. Names start at the repository's root."""

    finished: Finished
    inputs: Inputs
    """As they were before it ran. Where it could not be observed, they are the whole tree."""
    uses: list[Use]
    observed: bool
    """Whether ``uses`` has all that was done to the tree."""
    written: list[str]
    """The files, links and folders that it made, changed or removed, outer ones first."""
    created: list[str]
    """Those of ``written`` that are new."""
    installed: bool
    """Whether it made a Python environment in the tree, or wrote into one."""

    @property
    def inputs_are_known(self) -> bool:
        """False if it replaced a file unobserved, since that file's old content is lost."""
        return _UNKNOWN not in self.inputs.values()

    def followed_by(self, second: "Observation") -> "Observation":
        """Returns a second run's observation, with what this one read and left in the tree."""
        return replace(
            second,
            inputs=second.inputs | self.inputs,
            written=sorted({*self.written, *second.written}),
            installed=self.installed or second.installed,
        )


class _Snapshot:
    """The status of each entry of a tree, but for those in ``.git`` and Python environments."""

    def __init__(self, top: Path) -> None:
        self.status: dict[str, os.stat_result] = {}
        self.entries: dict[str, list[str]] = {}
        self.environments: set[str] = set()
        pending = [""]
        while pending:
            folder = pending.pop()
            self.entries[folder] = []
            with suppress(OSError):
                for entry in os.scandir(top / folder):
                    self.entries[folder].append(entry.name)
                    name = posixpath.join(folder, entry.name)
                    if entry.name in (".git", "__pycache__"):
                        continue
                    is_folder = entry.is_dir(follow_symlinks=False)
                    if is_folder and is_environment(top / name):
                        self.environments.add(name)
                        continue
                    self.status[name] = entry.stat(follow_symlinks=False)
                    pending += [name] if is_folder else []

    def version(self, name: str) -> tuple[int, ...] | None:
        """Returns a value that changes when the entry is written. A folder's entries are apart."""
        if (status := self.status.get(name)) is None:
            return None
        if stat.S_ISDIR(status.st_mode):
            return ()
        return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def files(self) -> list[str]:
        return [name for name, status in self.status.items() if stat.S_ISREG(status.st_mode)]


def observe(
    tree: Tree,
    run: Callable[[Trace | None], Finished],
    *,
    outputs: Sequence[str] = (),
    supply: Callable[[Use], Iterable[str]] = lambda use: (),
    traced: bool = True,
) -> Observation:
    """Returns what ``run`` did. ``supply`` is told of each use first, and returns what it added.

    ``outputs`` are the files that the command is expected to replace.
    """
    top = tree.top
    for name in outputs:
        _backdate(top, name)
    found = inputs.states(tree, (f"path {name}" for name in outputs))
    before = _with_reads_showing(top)
    environments = tuple(f"{name}/" for name in before.environments)
    supplied: set[str] = set()

    def before_use(use: Use) -> None:
        supplied.update(supply(use))
        # Packages are part of a key by their names and versions.
        if f"{use.name}/".startswith(environments):
            return
        uses = [use]
        if use.kind == "moves" and use.name in before.entries:
            below = [name for name in before.status if f"{name}/".startswith(f"{use.name}/")]
            uses += [Use("lists" if n in before.entries else "opens", n) for n in below]
        for each in uses:
            if (input_id := inputs.input_id(each)).startswith("entries "):
                found[input_id] = inputs.entries_state(before.entries.get(each.name, ()))
            elif input_id not in found:
                found.update(inputs.states(tree, [input_id]))

    with closing(Trace(top, before_use)) as trace:
        finished = run(trace if traced else None)
    after = _Snapshot(top)
    names = sorted((before.status.keys() | after.status.keys()) - supplied)
    written = [name for name in names if before.version(name) != after.version(name)]
    read = [
        name
        for name in before.files()
        if name in after.status and after.status[name].st_atime != before.status[name].st_atime
    ]
    # A daemon, such as Docker's, works on the tree for the command, and outside its processes.
    used = {use.name for use in trace.uses}
    moved = tuple(f"{name}/" for kind, name in trace.uses if kind == "moves")
    observed = trace.complete and all(n in used or n.startswith(moved) for n in (*read, *written))
    written_to = (f"{name}/" for kind, name in trace.uses if kind in ("writes", "moves"))
    if not observed:
        kept = inputs.states(tree, (f"path {n}" for n in before.status.keys() - set(written)))
        lost = {f"path {name}": _UNKNOWN for name in written if name in before.status}
        entries = {f"entries {n}": inputs.entries_state(e) for n, e in before.entries.items()}
        found = kept | lost | entries | {k: v for k, v in found.items() if k in lost}
    else:
        # A path that did not exist is met again below a new folder, or one that has been moved.
        new = (name for name in written if name not in before.status)
        found |= {f"path {name}": inputs.MISSING for name in new}
    return Observation(
        finished,
        found,
        trace.uses,
        observed,
        written,
        [name for name in written if name not in before.status],
        installed=after.environments != before.environments
        or any(name.startswith(environments) for name in written_to),
    )


def _backdate(top: Path, name: str) -> None:
    """Makes a file look old, so that make does not take the command for done."""
    with suppress(OutsideRepositoryError, OSError):
        os.utime(locate(top, name), (0, 0))  # It stays, since the command may rewrite it in place.


def _with_reads_showing(top: Path) -> _Snapshot:
    """Returns a snapshot after which each read of a file moves its access time.

    With ``relatime``, a read moves a file's access time only if that is its oldest time.
    """
    snapshot = _Snapshot(top)
    for name in snapshot.files():
        if (status := snapshot.status[name]).st_atime_ns > status.st_ctime_ns:
            with suppress(OSError):
                os.utime(top / name, ns=(0, status.st_mtime_ns))
                snapshot.status[name] = (top / name).lstat()
    return snapshot
