"""Puts a commit's submodules into its tree, each at the commit that it records."""

import posixpath
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from trt_ci.errors import TrtbotError
from trt_runner.isolation.paths import inside
from trt_runner.workspace.git.checkout import checkout
from trt_runner.workspace.git.history import add_history
from trt_runner.workspace.git.lfs import lfs_storage, pointers_in
from trt_runner.workspace.git.program import Git

_MOST_NESTED = 5


@dataclass(frozen=True)
class Submodule:
    path: str
    """From the root of the outermost repository."""
    commit: str
    url: str


Obtain = Callable[[Submodule], Git]
"""Returns a repository that has the submodule's commit. Raises ``TrtbotError``."""


def add_submodules(
    git: Git, commit: str, url: str, top: Path, obtain: Obtain, within: tuple[str, ...] = ()
) -> list[str]:
    """Writes the submodules, and returns a sentence for each missing one. ``url`` is ``git``'s."""
    missing = []
    for submodule in _listed(git, commit, url, within[-1] if within else ""):
        try:
            if len(within) >= _MOST_NESTED or not inside(top, top / submodule.path):
                raise TrtbotError("it lies outside the repository, or is nested too deep")
            own = obtain(submodule)
            for pointer in pointers_in(checkout(own, submodule.commit, top / submodule.path)):
                pointer.fill_from(lfs_storage(own))
            # With this, `git submodule update` in a command finds nothing left to do.
            add_history(own, submodule.commit, top / submodule.path)
        except TrtbotError as error:
            missing.append(f"The submodule {submodule.path} is missing: {str(error).rstrip('.')}.")
        else:
            inner = (*within, submodule.path)
            missing += add_submodules(own, submodule.commit, submodule.url, top, obtain, inner)
    return missing


def fetched(
    submodule: Submodule, beside: Path, settings: Mapping[str, str], env: Mapping[str, str]
) -> Git:
    """Fetches just the submodule's commit into a new repository beside a tree."""
    folder = Path(tempfile.mkdtemp(prefix="submodule-", dir=beside.parent))
    git = Git(folder, settings, {"GIT_DIR": str(folder), **env})
    git.init_for(submodule.commit, "--bare")
    git.run("fetch", "--quiet", "--depth=1", "--no-tags", "--", submodule.url, submodule.commit)
    return git


def _listed(git: Git, commit: str, url: str, prefix: str) -> Iterator[Submodule]:
    values = git.config(f"--blob={commit}:.gitmodules", "--list")
    urls = {
        path: values.get(key.removesuffix("path") + "url", "")
        for key, path in values.items()
        if key.endswith(".path")
    }
    for entry in git.entries("ls-tree", "-r", "--full-tree", commit) if urls else ():
        facts, _, path = entry.partition("\t")
        if facts.split()[1] == "commit" and path in urls:
            place = posixpath.join(prefix, path)
            yield Submodule(place, facts.split()[2], _resolved(urls[path], url))


def _resolved(url: str, parent: str) -> str:
    """Returns the absolute URL. As for git, ``../other.git`` lies beside the parent's remote."""
    if not url.startswith(("./", "../")):
        return url
    while (step := url.partition("/"))[0] in (".", ".."):
        parent = parent.rstrip("/").rpartition("/")[0] if step[0] == ".." else parent
        url = step[2]
    return f"{parent}/{url}"
