"""Answers each proxy with a fork that runs its command. This needs only the standard library.

A fork gets its proxy's arguments, variables, folder, descriptors and namespaces, so that of a proxy
in a sandbox is in that sandbox.
"""

import ctypes
import fcntl
import gc
import marshal
import os
import select
import signal
import socket
import sys

from tests.support.forks.execution import execute

_NS_GET_USERNS, _PR_SET_NO_NEW_PRIVS, _CAPABILITIES_VERSION = 0xB701, 38, 0x20080522
_PIDFD_OPEN = 434
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(status):
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _enter(user, mounts, *others):
    """Joins a sandbox's namespaces, and keeps no more privileges than bubblewrap leaves."""
    if os.path.samestat(os.fstat(mounts), os.stat("/proc/self/ns/mnt")):  # noqa: PTH116
        return
    # For any user but root, the sandbox's user namespace lies within the one that owns the others.
    owner = fcntl.ioctl(mounts, _NS_GET_USERNS)
    nested = [] if os.path.sameopenfile(owner, user) else [user]
    for namespace in (owner, mounts, *others, *nested):
        _checked(_libc.setns(namespace, 0))
    _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _checked(_libc.capset((ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION), (ctypes.c_uint32 * 6)()))


def _answer(connection):
    """Starts the fork that a proxy asks for, passes on its signals, and tells it the status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request, descriptors, *_ = socket.recv_fds(connection, 1 << 18, 64)
    command, variables, folder, numbers, leads = marshal.loads(request)
    _enter(*descriptors[len(numbers) :])
    os.chdir(folder)
    if not (fork := os.fork()):
        os.setsid()
        execute(command, variables, dict(zip(numbers, descriptors, strict=False)))
    for descriptor in descriptors:
        os.close(descriptor)
    ended = _libc.syscall(_PIDFD_OPEN, fork, 0)  # Not every build of Python has it in `os`.
    try:
        connection.send(b"1")
        while ended not in select.select([connection, ended], [], [])[0]:
            os.kill(fork, connection.recv(1)[0])
    except (OSError, IndexError):
        # The proxy was killed. One that leads a process group usually dies with its group.
        os.kill(fork, signal.SIGKILL)
        if leads:
            os.killpg(fork, signal.SIGKILL)
    finally:
        status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
    connection.send(b"%d" % status)


def serve(prepare):
    """Serves the socket that the first argument names, until standard input closes.

    ``prepare`` does the importing. It is called when the first proxy connects.
    """
    listener = socket.socket(fileno=int(sys.argv[1]))
    # A repository may have modules by these names.
    del sys.path[0], sys.modules["tests"]
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        if prepare:
            gc.set_threshold(100_000)
            prepare()
            prepare = None
            gc.freeze()
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        with listener.accept()[0] as connection:
            if not os.fork():
                try:
                    listener.close()
                    _answer(connection)
                finally:
                    os._exit(0)
    os._exit(0)
