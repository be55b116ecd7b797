"""The parent of every child: enforces its limits and, at the end, kills all that it started.

This is a script. It starts once for each child, so it imports little, and nothing of trtbot.
Standard input is a socket to the process that wants the child. The spec comes in on it and the
outcome goes out; its closing, by ``kill -9`` for instance, is the order to stop.

Limits are watched instead of being left to the kernel, whose own do not fit: RLIMIT_NPROC exempts
root, RLIMIT_AS breaks CUDA, and cgroups need a privilege that a runner seldom has.

In the sandbox the supervisor is process 1, which the others can neither signal nor survive.
"""

from __future__ import annotations

import marshal
import os
import resource
import select
import signal
import sys
import time

_CONTROL = 0
_WATCH_SECONDS = 0.1
_LINUX = sys.platform == "linux"
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 1, 4, 36
_MEMORY_FIELDS = (b"RssAnon:", b"RssShmem:", b"VmSwap:")


def _prctl(option: int, value: int) -> None:
    if _LINUX:
        import ctypes

        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _read_proc(pid: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def _descendants() -> dict[int, int]:
    """Returns the number of threads of each process below this one."""
    children: dict[int, dict[int, int]] = {}
    for name in os.listdir("/proc") if _LINUX else ():  # noqa: PTH208
        if name.isdigit() and (fields := _read_proc(name, "stat").rpartition(b")")[2].split()):
            children.setdefault(int(fields[1]), {})[int(name)] = int(fields[17])
    found: dict[int, int] = {}
    parents = [os.getpid()]
    while parents:
        below = children.pop(parents.pop(), {})
        found |= below
        parents += below
    return found


def _memory_of(pid: int) -> int:
    lines = _read_proc(pid, "status").split(b"\n")
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(_MEMORY_FIELDS))


def _exceeded(memory: int | None, processes: int | None, ram_disks: list[str]) -> str | None:
    threads = _descendants()
    if processes and sum(threads.values()) > processes:
        return f"the limit of {processes} processes and threads"
    if memory:
        files = sum((s.f_blocks - s.f_bfree) * s.f_frsize for s in map(os.statvfs, ram_disks))
        if files + sum(map(_memory_of, threads)) > memory:
            return f"the memory limit of {memory / 2**20:.0f} MiB"
    return None


def _become(argv: list[bytes], env: dict[bytes, bytes], processes: int | None) -> None:
    try:
        os.setsid()
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), _CONTROL)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if processes and not 0 <= resource.getrlimit(resource.RLIMIT_NPROC)[1] < 2 * processes:
            # Holds a fork bomb between two looks, yet lets it pass the limit and be noticed.
            resource.setrlimit(resource.RLIMIT_NPROC, (2 * processes, 2 * processes))
        os.execvpe(argv[0], argv, env)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        print(f"cannot run {os.fsdecode(argv[0])}: {reason}", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def _reap(child: int) -> tuple[int | None, bool]:
    """Returns the child's status if it has just ended, and whether any process is left."""
    status = None
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                status = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return status, False
    return status, True


def _kill_all(child: int) -> None:
    """Kills until we have no child. Orphans become our children, so nothing is then left."""
    victims = [-child]
    while True:
        for pid in victims:
            try:  # noqa: SIM105
                os.kill(pid, signal.SIGKILL)
            except (ProcessLookupError, PermissionError):
                pass
        if not _reap(child)[1]:
            return
        time.sleep(0.001)
        victims = list(_descendants()) if _LINUX else [child]


def main() -> None:
    spec = marshal.load(sys.stdin.buffer)
    sandboxed = spec["sandboxed"]
    memory, processes = spec["memory"], spec["processes"]
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    # Keeps the child from tracing us or borrowing our socket.
    _prctl(_PR_SET_DUMPABLE, 0)

    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT):
        # A service manager signals every process at once. When to stop is our parent's decision.
        signal.signal(number, lambda *_: None)

    child = os.fork()
    if child == 0:
        # Outside the sandbox's user namespace the kernel would count all of the user's processes.
        _become(spec["argv"], spec["env"], processes if sandboxed else None)
    for passed in spec["fds"]:
        os.close(passed)

    watching = bool(memory or processes)
    next_look = time.monotonic() + _WATCH_SECONDS
    status = exceeded = None
    try:
        while status is None and exceeded is None:
            timeout = _WATCH_SECONDS if watching else None
            ready, _, _ = select.select([_CONTROL, woken], [], [], timeout)
            if _CONTROL in ready:
                break
            if woken in ready:
                os.read(woken, 4096)
            status, _ = _reap(child)
            if status is None and watching and time.monotonic() >= next_look:
                exceeded = _exceeded(memory, processes, spec["ram_disks"])
                next_look = time.monotonic() + _WATCH_SECONDS
    finally:
        if not sandboxed:
            _kill_all(child)
    try:
        os.write(_CONTROL, marshal.dumps((-9 if status is None else status, exceeded)))
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
