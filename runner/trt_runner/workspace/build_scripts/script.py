"""Finds the lines of a script that build one model, and the plugins that they load."""

import fnmatch
import glob
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, replace

from trt_ci.errors import ConfigError
from trt_ci.wording import listing
from trt_runner.workspace.build_scripts.flags import Build, FlagError, build_of
from trt_runner.workspace.build_scripts.formats import trtexec_commands
from trt_runner.workspace.build_scripts.shell import UNKNOWN, Command, as_written
from trt_runner.workspace.tree import Tree


@dataclass(frozen=True)
class Script:
    """The lines of one script that build one model, taken together."""

    path: str
    line: int
    build: Build

    def error(self, message: str) -> ConfigError:
        return ConfigError(f"{self.path}:{self.line}: {message}.", path=self.path, line=self.line)


def script_of(tree: Tree, path: str, model_path: str) -> Script:
    """Raises ``ConfigError``."""

    def included(written: str) -> str:
        return "".join(tree.text(name) or "" for name in _files_named(tree, path, written)[:1])

    if (text := tree.text(path)) is None:
        raise Script(path, 1, Build()).error(
            "this `trtexec` script cannot be read. Give its path from the repository's root"
        )
    every = trtexec_commands(path, text, included)
    likeness = [(_likeness(command, model_path), not command.skipped) for command in every]
    if not any(like for like, _ in likeness):
        others = listing([as_written(_onnx(command)) for command in every], 3)
        found = f"It builds {others}" if others else "It has no trtexec line with --onnx"
        raise Script(path, 1, Build()).error(f"no trtexec line builds {model_path}. {found}")
    scripts = []
    for command in (c for c, like in zip(every, likeness, strict=True) if like == max(likeness)):
        try:
            scripts.append(Script(path, command.line, build_of(command)))
        except FlagError as error:
            raise Script(path, command.line, Build()).error(str(error)) from None
    return replace(scripts[0], build=_together([script.build for script in scripts]))


def _files_named(tree: Tree, script: str, written: str) -> list[str]:
    """Returns the tracked file that a script means by a path, which may start in any folder."""
    tail = UNKNOWN.split(written)[-1].lstrip("/")
    alike = [file for file in tree.files if posixpath.basename(file) == posixpath.basename(tail)]
    places = (posixpath.normpath(posixpath.join(f, tail)) for f in (posixpath.dirname(script), ""))
    return [place for place in places if place in alike] or (alike if len(alike) == 1 else [])


def _onnx(command: Command) -> str:
    return next(word for word in command.words if word.startswith("--onnx=")).partition("=")[2]


def _likeness(command: Command, path: str) -> float:
    """Returns how many of the path's last parts it names, since its own folder may be any."""
    score = 0.0
    for ours, its in zip(path.split("/")[::-1], _onnx(command).split("/")[::-1], strict=False):
        if not fnmatch.fnmatchcase(ours, UNKNOWN.sub("*", glob.escape(its))):
            break
        score += 1 if ours == its else 0.01
    return score


def _together(builds: list[Build]) -> Build:
    """Returns what covers the engines of several lines."""
    reduced = [build for build in builds if build.precisions] or builds
    profiles = [profile for build in builds for profile in build.profiles]
    return Build(
        [profile for place, profile in enumerate(profiles) if profile not in profiles[:place]],
        list(dict.fromkeys(precision for build in builds for precision in build.precisions)),
        [name for name in reduced[0].keep_fp32 if all(name in b.keep_fp32 for b in reduced)],
        list(dict.fromkeys(plugin for build in builds for plugin in build.plugins)),
        list(dict.fromkeys(flag for build in builds for flag in build.not_understood)),
    )


def plugins_of(script: Script, tree: Tree, listed: list[str]) -> Iterator[str]:
    """Yields the script's plugin libraries that the target does not list, by repository path."""
    for written in script.build.plugins:
        name = posixpath.basename(written)
        if name.startswith("libnvinfer") or name in map(posixpath.basename, listed):
            continue
        if files := _files_named(tree, script.path, written):
            yield files[0]
        elif not (
            UNKNOWN.search(written) or (own := posixpath.normpath(written)).startswith(("/", ".."))
        ):
            yield own
        else:
            raise script.error(
                f"the plugin {as_written(written)} cannot be placed in the repository. List its "
                "path under the target's `plugins`"
            )
