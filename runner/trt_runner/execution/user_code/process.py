"""A worker's handle on the child process in which the repository's code runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trt_ci.errors import TrtbotError
from trt_runner.backends.task import Task
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.isolation.python.process import EndedError, PythonProcess
from trt_runner.isolation.workers.channel import activity

_LONGEST_CAUSE = 400


class RaisedError(TrtbotError):
    """The repository's code raised an exception, and its process lives on."""


class UserProcess:
    """One ``FILE:FUNCTION``. A hang ends at the step's time limit, along with the worker."""

    def __init__(self, task: Task, role: str, code: str) -> None:
        self.title = f"the {role} {code}"
        self._task, self._role = task, role
        self._file, _, self._function = code.rpartition(":")
        try:
            if not locate(task.root, self._file).is_file():
                raise TrtbotError(
                    f"The file of {self.title} does not exist. Commit it, or correct `{role}`."
                )
        except OutsideRepositoryError as error:
            raise TrtbotError(f"The {role} {error}. Commit the file itself.") from None
        python, modules = task.python, Path(__file__).with_name("child")
        self._child = PythonProcess(
            python.executable, python.env, task.root, modules, python.observed
        )

    def load(self, request: str, **more: Any) -> dict[str, Any]:
        """Imports the function. The process is closed if that fails."""
        try:
            return self.ask(request, "loading", file=self._file, function=self._function, **more)[0]
        except TrtbotError:
            self.close()
            raise

    def ask(
        self, request: str, doing: str, arrays: Sequence[Any] = (), at: str = "", **fields: Any
    ) -> tuple[dict[str, Any], list[Any]]:
        """Sends a request. An error names ``doing`` and ``at``: "running", " at batch=1"."""
        doing = f"{doing} {self.title}{at}"
        with activity(doing):
            try:
                reply, answer = self._child.exchange(request, arrays, **fields)
            except EndedError as ending:
                raise TrtbotError(f"Python {ending} while {doing}.{self._last_words()}") from None
        if "error" in reply:
            cause = " ".join(self._from_root(str(reply["error"])).split())[:_LONGEST_CAUSE]
            raise RaisedError(
                f"{doing[0].upper()}{doing[1:]} failed{self._line(reply['frames'])}: "
                f"{cause.rstrip('.')}. {self._advice(cause)}"
            )
        return reply, answer

    def close(self) -> None:
        self._child.close()

    def _last_words(self) -> str:
        if not (last := self._from_root(self._child.last_line)[:_LONGEST_CAUSE].rstrip(".")):
            return ""
        return f" Its last output was: {last}. {self._advice(last)}"

    def _advice(self, cause: str) -> str:
        if cause.startswith("ModuleNotFoundError"):
            return "Add the package to `python.requirements`, or activate an environment with it."
        return f"Fix the code, or correct `{self._role}`."

    def _from_root(self, text: str) -> str:
        return text.replace(f"{self._task.root.resolve()}/", "")

    def _line(self, frames: list[tuple[str, int]]) -> str:
        """Returns the innermost frame that is the repository's own."""
        for path, line in reversed(frames):
            is_ours = Path(path).parent in self._child.folders
            if (own := self._from_root(path)) != path and not (is_ours or "-packages/" in own):
                return f" in {own}:{line}"
        return ""
