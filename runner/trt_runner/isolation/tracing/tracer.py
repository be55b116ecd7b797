"""Becomes a command, and leaves a process behind that reports the paths which the command uses.

This is a script: ``tracer.py SOCKET FOLDER COMMAND...``. It imports nothing of trtbot. Where the
kernel allows no tracing, it reports nothing and the command runs all the same.

A seccomp filter stops the command only at the system calls that take a path. The tracer uses
ptrace, since a signal would make a call that waits for a seccomp listener fail with EINTR.
Access times and inotify would miss a file that was looked for in vain, and strace cannot pause a
command.
"""

from __future__ import annotations

import ctypes
import os
import signal
import stat
import struct
import sys

ASKS, OPENS, WRITES, LISTS, MOVES = b"asks", b"opens", b"writes", b"lists", b"moves"
BEGINS, ESCAPES = b"begins", b"escapes"
_COPY_ON_WRITE = b"/./././"
"""Starts the target of each link from a side's Python into the user's own environment."""
_BY_FLAGS = b"as its flags say"

# A call's numbers on x86-64 and AArch64, and for each of its paths: the use, the position of the
# argument, and whether the argument before it is the folder at which the path starts.
_CALLS: dict[str, tuple[int, int | None, list[tuple[bytes, int, bool]]]] = {
    "open": (2, None, [(_BY_FLAGS, 0, False)]),
    "openat": (257, 56, [(_BY_FLAGS, 1, True)]),
    "openat2": (437, 437, [(OPENS, 1, True)]),
    "creat": (85, None, [(WRITES, 0, False)]),
    "execve": (59, 221, [(OPENS, 0, False)]),
    "execveat": (322, 281, [(OPENS, 1, True)]),
    "stat": (4, None, [(ASKS, 0, False)]),
    "lstat": (6, None, [(ASKS, 0, False)]),
    "newfstatat": (262, 79, [(ASKS, 1, True)]),
    "statx": (332, 291, [(ASKS, 1, True)]),
    "access": (21, None, [(ASKS, 0, False)]),
    "faccessat": (269, 48, [(ASKS, 1, True)]),
    "faccessat2": (439, 439, [(ASKS, 1, True)]),
    "readlink": (89, None, [(ASKS, 0, False)]),
    "readlinkat": (267, 78, [(ASKS, 1, True)]),
    "chdir": (80, 49, [(OPENS, 0, False)]),
    "getdents": (78, None, [(LISTS, 1, True)]),
    "getdents64": (217, 61, [(LISTS, 1, True)]),
    "rename": (82, None, [(OPENS, 0, False), (MOVES, 0, False), (MOVES, 1, False)]),
    "renameat": (264, 38, [(OPENS, 1, True), (MOVES, 1, True), (MOVES, 3, True)]),
    "renameat2": (316, 276, [(OPENS, 1, True), (MOVES, 1, True), (MOVES, 3, True)]),
    "link": (86, None, [(OPENS, 0, False), (WRITES, 1, False)]),
    "linkat": (265, 37, [(OPENS, 1, True), (WRITES, 3, True)]),
    "symlink": (88, None, [(WRITES, 1, False)]),
    "symlinkat": (266, 36, [(WRITES, 2, True)]),
    "mkdir": (83, None, [(WRITES, 0, False)]),
    "mkdirat": (258, 34, [(WRITES, 1, True)]),
    "rmdir": (84, None, [(WRITES, 0, False)]),
    "unlink": (87, None, [(WRITES, 0, False)]),
    "unlinkat": (263, 35, [(WRITES, 1, True)]),
    "truncate": (76, 45, [(WRITES, 0, False)]),
    "chmod": (90, None, [(WRITES, 0, False)]),
    "fchmodat": (268, 53, [(WRITES, 1, True)]),
    "utimensat": (280, 88, [(WRITES, 1, True)]),
    "ptrace": (101, 117, []),
}
_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_IO_URING_SETUP = 425
_CONT, _SEIZE, _LISTEN, _GET_SYSCALL_INFO = 7, 0x4206, 0x4208, 0x420E
_TRACE_FORKS_AND_SECCOMP = 0x2 | 0x4 | 0x8 | 0x80
_EVENT_SECCOMP, _EVENT_STOP, _ALL_THREADS = 7, 128, 0x40000000
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _PR_SET_PTRACER = 22, 38, 0x59616D61
_AT_FDCWD, _PATH_MAX, _MOST_LINKS = -100, 4096, 400

_libc = ctypes.CDLL(None)
_libc.ptrace.argtypes, _libc.prctl.argtypes = [ctypes.c_long] * 4, [ctypes.c_long] * 5


def _install_filter(arch: int, numbers: list[int]) -> None:
    load, jump_if_equal, end = 0x20, 0x15, 0x06
    allow, trace, no_such_call = 0x7FFF0000, 0x7FF00000, 0x50000 | 38
    program = [(load, 0, 0, 4), (jump_if_equal, 1, 0, arch), (end, 0, 0, trace), (load, 0, 0, 0)]
    # io_uring opens files with no system call. As in Docker, programs do without it.
    for number, action in {**dict.fromkeys(numbers, trace), _IO_URING_SETUP: no_such_call}.items():
        program += [(jump_if_equal, 0, 1, number), (end, 0, 0, action)]
    program.append((end, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _libc.prctl(_PR_SET_SECCOMP, 2, ctypes.addressof(header), 0, 0)


class _Tracer:
    def __init__(self, socket: int, folder: bytes, arch: int, names: dict[int, str]) -> None:
        self._socket, self._prefix, self._arch, self._names = socket, folder + b"/", arch, names
        self._seen: set[tuple[bytes, bytes]] = set()
        self._reported: set[bytes] = set()
        self._info = ctypes.create_string_buffer(88)

    def follow(self) -> None:
        """Lets each process go on after each stop. Raises ``ChildProcessError`` after the last."""
        while True:
            pid, status = os.waitpid(-1, _ALL_THREADS)
            event, number = status >> 16, os.WSTOPSIG(status)
            if event == _EVENT_SECCOMP:
                try:
                    self._note_call(pid)
                except (FileNotFoundError, ProcessLookupError):
                    pass  # It was killed meanwhile, or its call is about to fail with EBADF.
                except (OSError, OverflowError):
                    self._report(ESCAPES)
            stays_stopped = event == _EVENT_STOP and number != signal.SIGTRAP
            _libc.ptrace(_LISTEN if stays_stopped else _CONT, pid, 0, 0 if event else number)

    def _note_call(self, pid: int) -> None:
        if _libc.ptrace(_GET_SYSCALL_INFO, pid, 88, ctypes.addressof(self._info)) <= 0:
            return
        self._report(BEGINS)
        arch, number, *arguments = struct.unpack_from("4xI16x7Q", self._info)
        name = self._names[number] if arch == self._arch else "ptrace"
        if name == "ptrace":
            self._report(ESCAPES)  # A debugger or a sanitizer fails under another tracer.
        for use, position, from_folder in _CALLS[name][2]:
            path = b"." if use == LISTS else _string_at(pid, arguments[position])
            if not path or (use == LISTS and _is_exempt(pid, arguments[0])):
                continue
            uses = _by_flags(arguments[position + 1]) if use == _BY_FLAGS else [use]
            if not path.startswith(b"/"):
                fd = ctypes.c_int(arguments[position - 1]).value if from_folder else _AT_FDCWD
                start = b"cwd" if fd == _AT_FDCWD else b"fd/%d" % fd
                path = os.readlink(b"/proc/%d/%s" % (pid, start)) + b"/" + path
            for each in uses:
                if (each, path) not in self._seen:
                    self._seen.add((each, path))
                    self._note_path(each, path)
            if name.startswith("exec") and _is_setuid(path):
                self._report(ESCAPES)  # Under a tracer, sudo does not get its privileges.

    def _note_path(self, use: bytes, path: bytes) -> None:
        if use in (WRITES, MOVES):
            _detach(path)
            self._note_path(ASKS, os.path.dirname(path.rstrip(b"/")))
        if any((each + b"/").startswith(self._prefix) for each in (path, os.path.normpath(path))):
            *on_the_way, real = _resolution(path)
            for kind, place in (*((ASKS, each) for each in on_the_way), (use, real)):
                if (place + b"/").startswith(self._prefix):
                    self._report(kind, place[len(self._prefix) :])

    def _report(self, use: bytes, name: bytes = b"") -> None:
        """Waits for the answer, so that the file is read or supplied before the call goes on."""
        if (message := use + b" " + name) not in self._reported:
            self._reported.add(message)
            os.write(self._socket, message)
            os.read(self._socket, 1)


def _by_flags(flags: int) -> list[bytes]:
    if flags & (os.O_CREAT | os.O_PATH):
        return [WRITES if flags & os.O_CREAT else ASKS]
    return [OPENS, WRITES] if flags & (os.O_WRONLY | os.O_RDWR) else [OPENS]


def _detach(path: bytes) -> None:
    """Replaces a marked link that a path leads to with a copy, so that no write gets through."""
    for link in filter(os.path.islink, _resolution(path)):
        if (target := os.readlink(link)).startswith(_COPY_ON_WRITE):
            import shutil

            os.unlink(link)
            shutil.copy(os.fsdecode(target), os.fsdecode(link))
            return


def _resolution(path: bytes) -> list[bytes]:
    """Returns the links on a path, the folders that it leaves again, and last where it leads."""
    met, real, parts = list[bytes](), b"", path.split(b"/")[::-1]
    while parts and len(met) < _MOST_LINKS:
        if (part := parts.pop()) == b"..":
            met.append(real)
            real = real.rpartition(b"/")[0]
        elif part and part != b".":
            place = real + b"/" + part
            if not os.path.islink(place):
                real = place
                continue
            met.append(place)
            target = os.readlink(place)
            real = b"" if target.startswith(b"/") else real
            parts += target.split(b"/")[::-1]
    return [*met, real]


def _is_exempt(pid: int, fd: int) -> bool:
    """Whether a folder was opened with O_APPEND, which marks Python's search for packages."""
    with open(f"/proc/{pid}/fdinfo/{fd}", "rb") as file:
        return bool(int(file.read().split()[3], 8) & os.O_APPEND)


def _is_setuid(path: bytes) -> bool:
    return os.path.isfile(path) and bool(os.stat(path).st_mode & stat.S_ISUID)


def _string_at(pid: int, address: int) -> bytes:
    if not address:
        return b""
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, _PATH_MAX, address).partition(b"\0")[0]
    finally:
        os.close(memory)


def _start_tracer(socket: int, folder: bytes, machine: str) -> None:
    column = list(_AUDIT_ARCH).index(machine)
    names = {n: name for name, call in _CALLS.items() if (n := call[:2][column]) is not None}
    command, (attached, tell) = os.getpid(), os.pipe()
    _libc.prctl(_PR_SET_PTRACER, -1, 0, 0, 0)  # Yama otherwise lets only an ancestor trace.
    if not os.fork():
        try:
            # A child of the command's would confuse its waiting, and share its `kill 0`.
            if not os.fork() and not _libc.ptrace(_SEIZE, command, 0, _TRACE_FORKS_AND_SECCOMP):
                os.setsid()
                os.write(tell, b"1")
                _Tracer(socket, folder, _AUDIT_ARCH[machine], names).follow()
        finally:
            os._exit(0)
    os.wait()
    os.close(tell)
    traced = os.read(attached, 1)
    _libc.prctl(_PR_SET_PTRACER, 0, 0, 0, 0)
    if traced:
        _install_filter(_AUDIT_ARCH[machine], list(names))


def main() -> None:
    socket, folder, *command = map(os.fsencode, sys.argv[1:])
    # Python may have added a locale to its own.
    with open("/proc/self/environ", "rb") as file:
        variables = dict(each.partition(b"=")[::2] for each in file.read().split(b"\0") if each)
    if (machine := os.uname().machine) in _AUDIT_ARCH:
        _start_tracer(int(socket), folder, machine)
    os.close(int(socket))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execve(command[0], command, variables)
    except OSError as error:
        sys.exit(f"cannot run {os.fsdecode(command[0])}: {error.strerror}")


if __name__ == "__main__":
    main()
