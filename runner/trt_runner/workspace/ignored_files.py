"""Copies files that git ignores from the working tree to a side's copy, as its commands ask.

An ignored file belongs to neither commit. It may be a checkpoint that both need, or what is left
of one side's export, which the other's would take for its own. So a command first runs with none.
"""

import os
import posixpath
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from trt_ci.errors import TrtbotError
from trt_ci.wording import file_size
from trt_runner.isolation.paths import inside
from trt_runner.isolation.tracing import Use
from trt_runner.workspace.git.copies import left_behind
from trt_runner.workspace.git.listing import is_environment, matches
from trt_runner.workspace.model_files import external_data
from trt_runner.workspace.observation import Observation
from trt_runner.workspace.tree import Tree

MOST_UNASKED_BYTES = 2_000_000_000
_MOST_FILES = 200_000
_ONNX = re.compile(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
"""The field ``ir_version``, and the tag of one of the next."""


class IgnoredFiles:
    """Gives one side copies of ignored files.

    Names start at the repository's root. Files are copied, so no write reaches an original.
    """

    def __init__(self, own: Tree, side: Tree, models: Sequence[str]) -> None:
        """``models`` are the config's paths, which no command gets, nor their external data."""
        self._own, self._side, self._project = own.top, side.top, own.folder
        self._from_top = own.from_top
        self._models = list(map(own.from_top, models))
        names, environments = left_behind(own.top)
        self._ignored = set(names)
        self._too_large: dict[str, str] = {}
        self._room = shutil.disk_usage(side.top).free // 2
        self.environments = [name for name in environments if (side.top / name).parent.is_dir()]
        # As pixi and tox keep theirs.
        nested = (own.top / name for name in names if Path(name).name.startswith("."))
        found = (inner for each in nested for depth in ("*", "*/*") for inner in each.glob(depth))
        self.environments += [os.path.relpath(e, own.top) for e in found if is_environment(e)]
        """A command may name one, as in ``.venv/bin/python``."""
        self.unproven: set[str] = set()
        """The files that a command got although it was not seen to need them."""

    def copy(self, paths: Iterable[str]) -> list[str]:
        """Copies those of the config's paths that git ignores and the copy lacks; returns them."""
        files = {path: self._files(self._from_top(path)) for path in paths}
        return [path for path in files if self._copy_files(path, files[path], self._room)]

    def copy_matching(self, patterns: Iterable[str]) -> list[str]:
        """Does the same for each name or glob that matches nothing in the copy."""
        own, copy = self._own / self._project, self._side / self._project
        names = (n for each in patterns if not matches(copy, each) for n in matches(own, each))
        return self.copy(name for name in names if not self._is_output(self._from_top(name)))

    def copy_model(self, path: str) -> list[str]:
        """Does the same for a model and its external data."""
        return self.copy([path, *external_data(self._own / self._project, path)])

    def copy_all(self, but: Iterable[str]) -> list[str]:
        """Copies each ignored file and folder that is not too large, for an unobserved command."""
        made, copied = set(but), []
        for name in sorted(self._ignored):
            files = (f for f in self._files(name) if f not in made and not self._is_output(f))
            copied += [name] if self._copy_files(name, files, MOST_UNASKED_BYTES) else []
        self.unproven.update(copied)
        return copied

    def optional(self, names: Iterable[str]) -> set[str]:
        """Returns the ignored files among these names, but for models."""
        files = (name for name in names if self._lacks(name) and (self._own / name).is_file())
        return {name for name in files if not self._is_model(name)}

    def missed(self, run: Observation) -> set[str]:
        """Returns the ignored files and folders that a run looked for, and did not make.

        One that succeeded can do without a model, and without a folder that it did not open.
        One that failed did so for the last.
        """
        made = set(run.written)
        uses = [use for use in run.uses if use.kind == "lists" or use.name not in made]
        if not run.finished.problem:
            opened = {name for kind, name in uses if kind == "opens" and self._lacks(name)}
            folders = {name for name in opened if (self._own / name).is_dir()}
            return folders | self.optional(name for kind, name in uses if kind in ("asks", "opens"))
        # It got by without all that it looked for earlier, such as a leftover that it would reuse.
        named = [name for use in uses if use.kind != "lists" for name in self._concerned(use)]
        if last := [name for name in named if name not in made][-1:]:
            return set(last)
        # A folder that was only listed is no reason to give the models below it.
        listed = {name for use in uses if use.kind == "lists" for name in self._concerned(use)}
        return {f"{name}/" if (self._own / name).is_dir() else name for name in listed - made}

    def supply(self, use: Use, missed: set[str], made: set[str]) -> list[str]:
        """Copies what a use concerns, during a second run. Returns the new files and folders.

        Of what the first run ``made``, it gives nothing. A model is what an earlier export would
        leave, so it gives one only if the first run ``missed`` it, or this one opens it.
        """
        supplied = []
        for name in self._concerned(use):
            folders = [str(folder) for folder in Path(name).parents[:-1]]
            asked_for = name in missed or (use.kind == "opens" and use.name == name)
            needed, is_model = not missed.isdisjoint(folders), self._is_model(name)
            if name in made or (is_model and not (asked_for or needed)):
                continue
            supplied += [folder for folder in folders if not (self._side / folder).exists()]
            if (self._own / name).is_dir():
                (self._side / name).mkdir(parents=True)
                supplied.append(name)
            elif self._copy_files(name, [name], self._room):
                supplied.append(name)
                self.unproven.update([] if asked_for or (needed and not is_model) else [name])
        return supplied

    def withheld(self) -> list[str]:
        """Returns a sentence for each name that was too large to copy."""
        return list(self._too_large.values())

    def _concerned(self, use: Use) -> list[str]:
        """Returns the ignored paths that the copy lacks, and that would change a use's outcome."""
        if use.kind == "lists":
            _, folders, files = next(os.walk(self._own / use.name), ("", [], []))
            names = [posixpath.join(use.name, each) for each in sorted([*folders, *files])]
        else:
            names = [use.name] if use.kind in ("asks", "opens") else []
            names = names if any(map(self._lacks, names)) else [posixpath.dirname(use.name)]
        return [name for name in names if self._lacks(name) and not self._is_output(name)]

    def _is_output(self, name: str) -> bool:
        return any(name == m or name.startswith((f"{m}.", f"{m}_")) for m in self._models)

    def _is_model(self, name: str) -> bool:
        if self._is_output(name) or name.endswith((".onnx", ".pt2")):
            return True
        try:
            with (self._own / name).open("rb") as file:
                return bool(_ONNX.match(file.read(3)))
        except OSError:
            return False

    def _lacks(self, name: str) -> bool:
        """Whether the working tree has this ignored file or folder, and the copy does not."""
        source, place = self._own / name, self._side / name
        if self._ignored.isdisjoint(map(str, (name, *Path(name).parents))) or ".." in place.parts:
            return False
        if os.path.lexists(place) or not inside(self._side, place):
            return False
        return os.path.isfile(source) or self._is_data_folder(source)  # noqa: PTH113

    def _is_data_folder(self, folder: Path) -> bool:
        if not os.path.isdir(folder) or folder.name == "__pycache__" or is_environment(folder):  # noqa: PTH112
            return False
        # A link to a folder around it would lead in a circle.
        return all(folder.resolve() != outer.resolve() for outer in folder.parents)

    def _files(self, name: str) -> Iterator[str]:
        """Yields the ignored files at or below a name that the copy lacks, through links too."""
        if os.path.isfile(self._own / name):  # noqa: PTH113 - Path raises for a long name.
            yield from filter(self._lacks, [name])
        for folder, inner, files in os.walk(self._own / name, followlinks=True):
            inner[:] = [each for each in inner if self._is_data_folder(Path(folder, each))]
            below = (os.path.relpath(Path(folder, file), self._own) for file in files)
            yield from (each for each in below if self._lacks(each) and not self._is_output(each))

    def _copy_files(self, name: str, files: Iterable[str], most_bytes: int) -> bool:
        chosen, size = [], 0
        for file in files:
            chosen.append(file)
            size += (self._own / file).stat().st_size
            if size > min(most_bytes, self._room) or len(chosen) > _MOST_FILES:
                self._too_large[name] = (
                    f"{name}, which git ignores, was not copied: it has more than "
                    f"{file_size(min(most_bytes, self._room))} or {_MOST_FILES:,} files."
                )
                return False
        try:
            for file in chosen:
                (self._side / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self._own / file, self._side / file)
        except OSError as error:
            raise TrtbotError(f"Cannot copy {name}, which git ignores: {error}") from error
        self._room -= size
        return bool(chosen)
