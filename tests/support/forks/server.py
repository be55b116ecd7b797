"""Imports all of trtbot once, and then answers each proxy with a fork that runs its command.

A fork gets its proxy's arguments, variables, folder, descriptors and namespaces, so that of a proxy
in a sandbox is in that sandbox. The server ends when its standard input closes.
"""

import atexit
import contextlib
import ctypes
import fcntl
import gc
import importlib
import io
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import traceback
from functools import partial

from pydantic import BaseModel

import trt_bot
import trt_ci
import trt_runner
from tests.support.forks.redirection import (
    MODULE_COMMAND,
    TRTBOT_COMMANDS,
    connection_to,
    redirected,
)
from trt_runner.isolation.sandbox import supervisor

_LIBRARIES = (
    "celery.apps.worker",
    "gunicorn.workers.gthread",
    "kombu.transport.redis",
    "kombu.transport.sqlalchemy",
    "onnx.reference",
    "onnxruntime",
    "psycopg",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "tensorrt_rtx",
)
_NOT_OURS_TO_IMPORT = {"__main__", "child", "scripts"}
_NS_GET_USERNS, _PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 0xB701, 4, 38
_CAPABILITIES_VERSION = 0x20080522
_libc = ctypes.CDLL(None, use_errno=True)


def _import_all():
    names = list(_LIBRARIES)
    for package in (trt_ci, trt_runner, trt_bot):
        found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        names += (m.name for m in found if _NOT_OURS_TO_IMPORT.isdisjoint(m.name.split(".")))
    for name in names:
        with contextlib.suppress(ImportError):  # A fork that needs it fails as Python would.
            importlib.import_module(name)
    models = [BaseModel]
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith("trt_"):
            model.model_rebuild(raise_errors=False)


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


def _keep_only(descriptors):
    """Leaves each descriptor open under the number that is its key, and no other."""
    beyond = max(descriptors) + 1
    copies = {to: fcntl.fcntl(each, fcntl.F_DUPFD, beyond) for to, each in descriptors.items()}
    os.closerange(0, beyond)
    for to, copy in copies.items():
        os.dup2(copy, to)
    os.closerange(beyond, os.sysconf("SC_OPEN_MAX"))


def _reset(variables):
    """Gives this process the variables, streams and signals of a Python that has just started."""
    os.environb.clear()
    os.environb.update(variables)
    tempfile.tempdir = None
    unbuffered = bool(os.environ.get("PYTHONUNBUFFERED"))
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        mode, buffering = ("wb", 0 if unbuffered else -1) if number else ("rb", -1)
        stream = io.TextIOWrapper(
            os.fdopen(number, mode, buffering, closefd=False),
            errors=getattr(sys, name).errors,
            line_buffering=name == "stderr" or os.isatty(number),
            write_through=unbuffered,
        )
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_IGN)


def _run_module(module, *arguments):
    """Ends as ``python -m`` does, but spares itself the freeing of all that was imported."""
    sys.argv, status = [module, *arguments], 0
    if module != "trt_ci":
        del sys.modules[module]
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        status = ending.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        traceback.print_exc()
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def _supervise(numbers):
    """Runs the real supervisor, whose child goes on in this Python where it would start another."""
    execute = os.execvpe

    def go_on(_program, argv, variables):
        os.execvpe = execute
        _keep_only({number: number for number in numbers})
        supervisor._prctl(_PR_SET_DUMPABLE, 1)
        _reset(variables)
        _run_module(*map(os.fsdecode, argv[len(MODULE_COMMAND) :]))

    os.execvpe = go_on
    supervisor.main()


def _answer(connection):
    """Starts the fork that a proxy asks for, passes on its signals, and tells it the status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request, descriptors, *_ = socket.recv_fds(connection, 1 << 18, 64)
    command, variables, folder, numbers, leads = marshal.loads(request)
    _enter(*descriptors[len(numbers) :])
    os.chdir(folder)
    if not (fork := os.fork()):
        os.setsid()
        _keep_only(dict(zip(numbers, descriptors, strict=False)))
        _reset(variables)
        for start in TRTBOT_COMMANDS:
            if command[: len(start)] == start:
                _run_module("trt_ci", *command[len(start) :])
        _supervise(numbers)
    for descriptor in descriptors:
        os.close(descriptor)
    ended = os.pidfd_open(fork)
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


def main():
    listener = socket.socket(fileno=int(sys.argv[1]))
    del sys.path[0]
    gc.disable()
    _import_all()
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with redirected(partial(connection_to, listener.getsockname())):
        while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
            with listener.accept()[0] as connection:
                if not os.fork():
                    try:
                        os.close(listener.fileno())
                        _answer(connection)
                    finally:
                        os._exit(0)
    os._exit(0)


if __name__ == "__main__":
    main()
