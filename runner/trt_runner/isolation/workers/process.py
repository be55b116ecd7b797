"""The parent's handle on one worker process."""

import json
import select
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from trt_ci.errors import TrtbotError
from trt_runner.isolation import limits, sandbox
from trt_runner.isolation.modules import module_command
from trt_runner.isolation.workers.channel import NotRunError

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
_VARIABLES = {
    # NumPy's thread pool only costs start-up time here.
    "OPENBLAS_NUM_THREADS": "1",
    # Huge pages are slow to get on a virtual machine that hands free ones back to its host.
    "NUMPY_MADVISE_HUGEPAGE": "0",
    # ONNX Runtime would send trace events to Microsoft, and keep a device id in the home folder.
    "ORT_DISABLE_TELEMETRY": "1",
}
_Answer = TypeVar("_Answer", bound=BaseModel)


class WorkerError(TrtbotError):
    """The call failed, and the worker lives on."""


class WorkerDiedError(WorkerError):
    def __init__(self, what: str, doing: str, advice: str = "") -> None:
        super().__init__(f"The worker {what}{f' while {doing}' if doing else ''}. {advice}".strip())
        self.doing = doing


@dataclass(frozen=True)
class WorkerEnv:
    """What a worker can see. Calls with equal environments may share a process."""

    readable: tuple[Path, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    gpu: bool = False
    role: str = ""
    """Keeps unlike libraries in separate processes, so that their memory does not add up."""
    writable: tuple[Path, ...] = ()


class Worker:
    def __init__(
        self,
        worker_env: WorkerEnv,
        isolation: sandbox.Isolation,
        scratch: Path,
        log: Callable[[str], None],
    ) -> None:
        self.env, self.log = worker_env, log
        self._received = bytearray()
        self._socket, theirs = socket.socketpair()
        folder = Path(tempfile.mkdtemp(prefix="worker-", dir=scratch))
        command = sandbox.Command(
            argv=module_command(f"{__package__}.worker", str(theirs.fileno())),
            cwd=folder,
            env={**_VARIABLES, "TMPDIR": str(folder), **dict(worker_env.env)},
            readable=worker_env.readable,
            writable=[folder, *worker_env.writable],
            gpu=worker_env.gpu,
            offline=True,
        )
        with theirs:
            self._child = sandbox.Child(command, isolation, pass_fds=[theirs.fileno()])

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def call(
        self,
        function: str,
        argument: BaseModel,
        answer: type[_Answer],
        *,
        time_limit: float | None = None,
        fatal: Sequence[str] = (),
    ) -> Iterator[_Answer]:
        """Yields what the generator ``module:name`` yields for ``argument``, as it arrives.

        Raises ``NotRunError`` and ``WorkerError``. Read it to the end before the next call.
        """
        time_limit = time_limit or limits.time_limit()
        deadline, doing = time.monotonic() + time_limit, ""
        call = {"function": function, "argument": argument.model_dump_json(), "fatal": list(fatal)}
        try:
            self._socket.sendall(json.dumps(call).encode() + b"\n")
            while "done" not in (message := self._receive(deadline)):
                if "record" in message:
                    yield answer.model_validate_json(message["record"])
                else:
                    doing = str(message["doing"])
            if message["retiring"]:
                self.kill()
            if "not_run" in message:
                raise NotRunError(str(message["not_run"]))
            if "error" in message:
                raise WorkerError(str(message["error"]))
        except TimeoutError:
            self.kill()
            what = f"hung, and was stopped at the time limit of {time_limit:g} s"
            raise WorkerDiedError(what, doing, "TRTBOT_TIME_LIMIT sets the limit.") from None
        except (OSError, EOFError):
            advice = "If it does so again, the cause is in a native library; the log may say more."
            raise WorkerDiedError(self._cause_of_death(), doing, advice) from None
        except (ValueError, KeyError, TypeError):
            self.kill()
            raise WorkerDiedError("sent a message that makes no sense", doing) from None
        finally:
            if output := self._child.take_output():
                self.log(output)

    def hang_up(self) -> None:
        self._child.hang_up()

    def kill(self) -> None:
        self._child.kill()

    def close(self) -> None:
        self.kill()
        self._socket.close()

    def _receive(self, deadline: float) -> dict[str, Any]:
        while (end := self._received.find(b"\n")) < 0:
            if not select.select([self._socket], [], [], max(0, deadline - time.monotonic()))[0]:
                raise TimeoutError
            if not (chunk := self._socket.recv(1 << 20)):
                raise EOFError
            self._received += chunk
            if len(self._received) > MAX_MESSAGE_BYTES:
                raise ValueError
        if time.monotonic() > deadline:
            raise TimeoutError
        message: dict[str, Any] = json.loads(self._received[:end])
        del self._received[: end + 1]
        return message

    def _cause_of_death(self) -> str:
        status = self._child.wait(5)
        self.kill()
        if self._child.exceeded:
            return f"was stopped ({self._child.exceeded})"
        if status is not None and -status in signal.valid_signals():
            return f"crashed ({signal.strsignal(-status)})"
        return f"crashed (exit status {status})"
