"""Runs a Python command line in this process, as ``exec`` would run it in a new Python.

The real supervisor and tracer may come first, and a shell that does nothing but start Python.
"""

import atexit
import contextlib
import fcntl
import importlib.util
import io
import os
import re
import runpy
import shutil
import signal
import site
import sys
import sysconfig
import tempfile
import threading
import traceback
from pathlib import Path

_ISOLATION = Path(__file__).parents[3] / "runner/trt_runner/isolation"
_PLAIN_WORDS = re.compile(r"python3?( [\w./=-]+)+")
_PR_SET_DUMPABLE = 4


def _load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


_supervisor = _load(_ISOLATION / "sandbox/supervisor.py")
_tracer = _load(_ISOLATION / "tracing/tracer.py")


def _starts(argv, script):
    return argv[1:3] == ["-I", "-S"] and Path(argv[3]).name == Path(script.__file__).name


def python_command(argv, variables):
    """Returns what is left after the tracer and the shell, or None if that is no Python."""
    if _starts(argv, _tracer):
        argv = argv[6:]
    if argv[:2] == ["/bin/sh", "-c"] and _PLAIN_WORDS.fullmatch(argv[2]):
        name, *arguments = argv[2].split()
        argv = [shutil.which(name, path=variables.get("PATH")) or "", *arguments]
    if argv and argv[0] == str(Path(sys.executable).with_name("trtbot")):
        return [sys.executable, *argv]
    argv = argv[:1] + argv[2:] if argv[1:2] == ["-B"] else argv
    if argv[1:3] == ["-m", "pip"]:
        return None  # In a fork, it would install into the server's environment.
    plain = len(argv) > 1 and (argv[1] in ("-c", "-m") or not argv[1].startswith("-"))
    return argv if plain and Path(argv[0]).name.startswith("python") else None


def execute(argv, variables, descriptors):
    """Never returns. ``descriptors`` maps the numbers that the command gets to those of now."""
    _keep_only(descriptors)
    _reset(variables)
    _supervisor._prctl(_PR_SET_DUMPABLE, 1)
    if _starts(argv, _supervisor):
        kept = {number: number for number in descriptors}
        _run_until(
            _supervisor.main,
            "execvpe",
            lambda _, argv, variables: execute(list(map(os.fsdecode, argv)), variables, kept),
        )
    command = python_command(argv, os.environ)
    if _starts(argv, _tracer):
        sys.argv = argv[3:]
        _run_until(_tracer.main, "execve", lambda *_: _run_python(*command))
    _run_python(*command)


def _run_until(main, name, instead):
    """Runs a script's ``main``, and goes on with ``instead`` where that calls ``os.NAME``."""
    real = getattr(os, name)

    def go_on(*arguments):
        setattr(os, name, real)
        instead(*arguments)

    setattr(os, name, go_on)
    main()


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


def _activate(executable):
    """Takes on the paths of a side's own environment, which lies over the one that this runs in."""
    prefix = Path(executable).parents[1]
    sys.path[:0] = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(":")))
    if not prefix.samefile(sys.prefix):
        packages = prefix / Path(sysconfig.get_path("purelib")).relative_to(sys.prefix)
        sys.executable, sys.prefix, sys.exec_prefix = executable, str(prefix), str(prefix)
        site.addsitedir(str(packages))
    sys.modules.pop("sitecustomize", None)
    site.execsitecustomize()


def _run_main(first, *arguments):
    if first == "-c":
        sys.argv, main = [first, *arguments[1:]], type(sys)("__main__")
        sys.path.insert(0, "")
        sys.modules["__main__"] = main
        exec(arguments[0], vars(main))
    elif first == "-m":
        sys.argv = list(arguments)
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    else:
        script = Path(first).absolute()
        sys.argv = [first, *arguments]
        sys.path.insert(0, str(script.resolve().parent))
        runpy.run_path(str(script), run_name="__main__")


def _run_python(executable, *arguments):
    """Ends as Python does, but spares itself the freeing of all that was imported."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_IGN)
    sys.dont_write_bytecode, status = True, 0
    sys.orig_argv = [executable, *arguments]
    # Else every fork would draw the same numbers.
    for library in {"numpy.random", "torch.random"} & sys.modules.keys():
        sys.modules[library].seed()
    try:
        _activate(executable)
        _run_main(*arguments)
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
