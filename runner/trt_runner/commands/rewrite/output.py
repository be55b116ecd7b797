"""Puts a verified model in OUT's place, wholly or not at all, with the external data it needs."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from trt_ci.errors import TrtbotError, UsageError
from trt_ci.wording import listing
from trt_runner.isolation.workers.pool import Pool
from trt_runner.isolation.workers.process import WorkerEnv
from trt_runner.rewriting.records import DataMove
from trt_runner.workspace.watch import stamp

_MOVE_DATA = "trt_runner.rewriting.worker.files:move_data"


class Output:
    def __init__(self, model: Path, out: Path) -> None:
        """Raises ``UsageError`` at once for a place that cannot be written."""
        self._model, self._shown, self._stamp = model, out, _stamp(model)
        self._source, self._folder = model.parent.resolve(), out.parent.resolve()
        self._out = self._folder / out.name
        if not self._folder.is_dir():
            raise UsageError(f"Cannot write {out}: there is no folder {out.parent}.")
        if self._out.exists() and not self._out.is_file():
            raise UsageError(f"Cannot write {out}: it is no regular file.")

    def write(self, file: Path, data_files: Sequence[str], pool: Pool, env: WorkerEnv) -> list[str]:
        """Returns a sentence on the external data, if there is any."""
        data = {name: self._source / name for name in data_files}
        if self._out in data.values():
            raise UsageError(f"Cannot write {self._shown}: it holds the weights of {self._model}.")
        if _stamp(self._model) != self._stamp:
            raise TrtbotError(f"{self._model} changed while it was rewritten. Try again.")
        # ONNX allows no path to leave the model's folder, and its loader rejects both kinds of
        # link. A hard link would even make it reject MODEL.
        if shares := all(path.is_relative_to(self._folder) for path in data.values()):
            names = {name: path.relative_to(self._folder).as_posix() for name, path in data.items()}
        else:
            names = {name: f"{self._out.name}.data{index or ''}" for index, name in enumerate(data)}
        if any(old != new for old, new in names.items()):
            moved = DataMove(source=file, file=pool.scratch / "moved.onnx", locations=names)
            file = pool.ask(env, _MOVE_DATA, moved, DataMove).file
        copies = {} if shares else {self._folder / names[name]: data[name] for name in data}
        if file != self._out:
            self._replace(copies | {self._out: file})
        if not data:
            return []
        if shares:
            return [f"It shares {listing(list(names.values()))} with the original."]
        return [
            f"Its weights were copied to {listing(list(names.values()))}, since ONNX cannot refer "
            "to a file outside a model's folder."
        ]

    def _replace(self, files: dict[Path, Path]) -> None:
        """Moves no file into place until all are written."""
        try:
            with ExitStack() as cleanup:
                drafts = {}
                for target, source in files.items():
                    handle, name = tempfile.mkstemp(prefix=".trtbot-", dir=self._folder)
                    cleanup.callback(Path(name).unlink, missing_ok=True)
                    _copy(source, handle)
                    mode = (target if target.exists() else self._model).stat().st_mode
                    drafts[target] = Path(name)
                    drafts[target].chmod(mode & 0o777 if target.exists() else mode & 0o666 | 0o200)
                for target, draft in drafts.items():
                    draft.replace(target)
        except OSError as error:
            raise TrtbotError(
                f"Cannot write {self._shown}: {error.strerror}. It is as it was."
            ) from None


def _stamp(file: Path) -> tuple[int, ...]:
    """Leaves out the time of the last change of status, which a new link to the file sets too."""
    return stamp(file)[:3]


def _copy(source: Path, handle: int) -> None:
    with source.open("rb") as reading, os.fdopen(handle, "wb") as writing:
        # On a file system that can share blocks between files, this copies no data.
        with suppress(OSError, AttributeError):
            while os.copy_file_range(reading.fileno(), handle, 1 << 30):
                pass
        shutil.copyfileobj(reading, writing)
        writing.flush()
        os.fsync(handle)
