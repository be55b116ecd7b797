"""A runner's copy of one remote repository, from which a job gets its exact commits.

It holds every commit that it has met but only the file contents that a job has needed, so neither
old versions of big models nor unrelated files are downloaded.
"""

import base64
import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from trt_ci.config.file import CONFIG_PATHS
from trt_ci.errors import TrtbotError
from trt_ci.protocol.messages import Assignment
from trt_ci.report import Report
from trt_runner.workspace.git.checkout import Blobs, list_commit, write_blobs
from trt_runner.workspace.git.history import add_history, config_at
from trt_runner.workspace.git.lfs import pointer_at
from trt_runner.workspace.git.merging import merge, onto_head, with_conflict
from trt_runner.workspace.git.program import Git, GitError
from trt_runner.workspace.git.sparse import SparseCheckout, Supply
from trt_runner.workspace.git.submodules import Submodule, add_submodules, fetched
from trt_runner.workspace.tree import Tree

RETRY_SECONDS = (0.5, 2.0, 8.0)
_MAX_TEXT_BYTES = 1024 * 1024
_FETCH = ("fetch", "--quiet", "--no-write-fetch-head", "--filter=blob:none")
_PROTOCOLS = {"GIT_ALLOW_PROTOCOL": "http:https"}
_SETTINGS = {
    "credential.helper": "",
    "gc.autoDetach": "false",
    "maintenance.autoDetach": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
    "protocol.version": "2",
}
_Done = TypeVar("_Done")


def credentials(token: str) -> str:
    return base64.b64encode(f"x-access-token:{token}".encode()).decode()


def authorization(url: str, token: str) -> dict[str, str]:
    """Returns the setting that sends the token only to this address and those below it."""
    return {f"http.{url}.extraHeader": f"Authorization: Basic {credentials(token)}"}


def _lines(items: set[str]) -> str:
    return "".join(f"{item}\n" for item in items)


def _is_text(path: Path) -> bool:
    small = not path.is_symlink() and path.is_file() and path.stat().st_size <= _MAX_TEXT_BYTES
    return small and b"\0" not in path.read_bytes()


class Mirror:
    """Fetches one job's commits into a folder that never holds the token. ``hold`` locks that."""

    def __init__(
        self,
        folder: Path,
        job: Assignment,
        log: Callable[[str], None],
        submodule_token: str = "",
        hold: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self._hold = hold
        self._submodule_token = submodule_token
        self._folder = folder
        self._job = job
        self._log = log
        self._has_commits = False
        self._commits = {"head": job.head_sha}
        """Each side's commit. Head's is the trial merge, where there is one."""
        settings = _SETTINGS | {"remote.origin.url": job.clone_url}
        settings |= authorization(job.clone_url, job.git_token)
        self._git = Git(folder, settings, {"GIT_DIR": str(folder), **_PROTOCOLS})

    def trees(self, into: Path) -> tuple[Tree, Tree | None]:
        """Returns head merged into base's tip, and that tip, with only their configs written.

        With a conflict they are head itself and the merge base. A baseline has no base.
        """
        job, supply = self._job, Supply(self._supply)
        self._with_retries(partial(os.utime, self._folder))  # The longest unused is pruned.
        head, *base = (self._tree(sha, into / side, supply) for side, sha in self._commits.items())
        for tree in (head, *base):
            tree.contents.need(*CONFIG_PATHS)
        if not job.base_sha:
            return head, None
        older = not any(name in tree.files for tree in (head, *base) for name in CONFIG_PATHS)
        later = self._with_retries(partial(self._config_at, job.base_sha)) if older else None
        return head, base[0].but(later_config=later)

    def for_head(self, report: Report) -> Report:
        """Returns the report on ``trees`` as the pull request's author needs it."""
        head, tip = self._job.head_sha, self._job.base_sha
        if tip and self._commits["base"] != tip:
            return with_conflict(report, tip)
        if (merged := self._commits["head"]) == head:
            return report
        return self._with_retries(partial(onto_head, report, self._git, merged, head))

    def _with_retries(self, work: Callable[[], _Done]) -> _Done:
        """Does the work with the folder locked and the job's commits fetched."""

        def once() -> _Done:
            # Another runner may have pruned the folder since this job last held it.
            if not (self._folder / "HEAD").exists():
                self._folder.mkdir(parents=True, exist_ok=True)
                self._git.init_for(self._job.head_sha, "--bare")
                self._has_commits = False
            if not self._has_commits:
                self._fetch_commits()
                self._commits = self._sides()
                self._has_commits = True
            return work()

        with self._hold():
            for pause in RETRY_SECONDS:
                try:
                    return once()
                except GitError as error:
                    self._log(f"{error}\nTrying again in {pause:g} s")
                # The cause may as well be a lock or half a pack that a killed job left.
                self._clear()
                time.sleep(pause)
            try:
                return once()
            except GitError as error:
                raise TrtbotError(
                    f"The runner could not fetch commit {self._job.head_sha[:7]}: {error}"
                ) from error

    def _clear(self) -> None:
        """Drops all but the objects of Git LFS, which are costly and arrive whole or not at all."""
        for entry in self._folder.iterdir():
            if not entry.is_dir():
                entry.unlink()
            elif entry.name != "lfs":
                shutil.rmtree(entry)

    def _sides(self) -> dict[str, str]:
        head, tip = self._job.head_sha, self._job.base_sha
        if not tip:
            return {"head": head}
        merge_base = self._merge_base(tip)
        merged = merge(self._git, tip, head) if merge_base != tip else None
        return {"head": merged, "base": tip} if merged else {"head": head, "base": merge_base}

    def _tree(self, commit: str, into: Path, supply: Supply) -> Tree:
        blobs, submodules = self._with_retries(partial(list_commit, self._git, commit))
        into.mkdir(parents=True, exist_ok=True)
        contents = SparseCheckout(into.resolve(), blobs, supply)

        def history(copy: Path) -> None:
            contents.once_complete(partial(add_history, self._git, commit, copy))

        tree = Tree(
            root=into.resolve(),
            commit=commit,
            files=contents.files(),
            contents=contents,
            disposable=True,
            add_history=history,
        )
        return tree.but(add_submodules=partial(self._add_submodules, tree)) if submodules else tree

    def _supply(self, blobs: Blobs, into: Path) -> None:
        def write() -> None:
            self._fetch_blobs({facts.split()[2] for facts in blobs.values()})
            write_blobs(self._git, blobs, into)
            self._fill_lfs(blobs, into)
            self._fetch_heads_versions(blobs, into)

        try:
            self._with_retries(write)
        except OSError as error:
            raise TrtbotError(f"cannot write the files of {into.name}: {error}") from error

    def _fetch_heads_versions(self, blobs: Blobs, into: Path) -> None:
        """Fetches head's side of the texts that the merge changed, before the token expires."""
        merged, head = self._commits["head"], self._job.head_sha
        if merged == head:
            return
        options = ("-r", "--no-renames", "--ignore-submodules", "--diff-filter=M")
        listed = self._git.entries("diff-tree", *options, merged, head)
        changed = zip(listed[::2], listed[1::2], strict=True)
        texts = (facts for facts, name in changed if name in blobs and _is_text(into / name))
        if wanted := {facts.split()[3] for facts in texts}:
            self._fetch_blobs(wanted)

    def _config_at(self, commit: str) -> tuple[str, bytes] | None:
        listed = self._git.entries("ls-tree", commit, "--", *CONFIG_PATHS)
        self._fetch_blobs({entry.split()[2] for entry in listed})
        return config_at(self._git, commit)

    def _add_submodules(self, tree: Tree) -> list[str]:
        tree.contents.need_all()
        home = urlsplit(self._job.clone_url)
        server = f"{home.scheme}://{home.netloc}/"

        def obtain(submodule: Submodule) -> Git:
            over_ssh = rf"^(ssh://)?git@{re.escape(str(home.hostname))}[:/]"
            url = re.sub(over_ssh, server, submodule.url)
            # A pull request chooses this address, so it may not send the runner elsewhere.
            if not url.startswith(server):
                raise TrtbotError(f"a runner fetches only from {server}; fetch it in `prepare`")
            token = self._submodule_token
            settings = _SETTINGS | (authorization(server, token) if token else {})
            return fetched(replace(submodule, url=url), tree.root, settings, _PROTOCOLS)

        url = self._job.clone_url
        return add_submodules(self._git, str(tree.commit), url, tree.root, obtain)

    def _fetch_commits(self) -> None:
        job = self._job
        wanted = {"head": job.head_sha} | ({"base": job.base_sha} if job.base_sha else {})
        try:
            self._git.run(*_FETCH, "origin", *(f"+{s}:refs/job/{n}" for n, s in wanted.items()))
            return
        except GitError as error:
            if "not our ref" not in str(error) and "unadvertised" not in str(error):
                raise
        # The server hands out no commit by its name alone. Refs move, so look at what they bring.
        refs = ["+refs/heads/*:refs/heads/*"]
        if job.pull_number:
            refs.append(f"+refs/pull/{job.pull_number}/head:refs/job/head")
        self._git.run(*_FETCH, "--prune", "origin", *refs)
        for side, sha in wanted.items():
            if self._git.commit(sha) != sha:
                raise TrtbotError(
                    f"The {side} commit {sha[:7]} is no longer in the repository, most likely "
                    "after a force push. Push again, or comment /run-trt."
                )

    def _merge_base(self, base: str) -> str:
        try:
            return self._git.run("merge-base", base, self._job.head_sha)
        except GitError as error:
            if error.reason:
                raise
        raise TrtbotError(
            f"Commit {self._job.head_sha[:7]} shares no history with its base {base[:7]}. "
            "Rebase it onto the base branch."
        )

    def _fetch_blobs(self, wanted: set[str]) -> None:
        # Without --missing, git would fetch each one that it is asked about, in turn.
        question = ("--objects", "--no-object-names", "--missing=print", "--ignore-missing")
        present = self._git.run("rev-list", *question, "--stdin", stdin=_lines(wanted))
        if missing := wanted.difference(present.split()):
            # Told of the commits that we have, the server would assume that we have their files.
            settings = {**self._git.settings, "fetch.negotiationAlgorithm": "noop"}
            git = replace(self._git, settings=settings)
            git.run(*_FETCH, "--no-tags", "--stdin", "origin", stdin=_lines(missing))

    def _fill_lfs(self, blobs: Blobs, into: Path) -> None:
        storage = self._folder / "lfs"
        pointers = filter(None, (pointer_at(into / name) for name in blobs))
        if missing := [pointer for pointer in pointers if not pointer.fill_from(storage)]:
            # Here, since most jobs download nothing and the import takes 0.1 s.
            from trt_runner.workspace.git.lfs_client import download

            download(self._job.clone_url, self._job.git_token, missing, storage)
            for pointer in missing:
                # An object that was never pushed stays a pointer, which the check names.
                pointer.fill_from(storage)
