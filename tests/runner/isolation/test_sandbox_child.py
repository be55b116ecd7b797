"""A child's status, output, limits and end, with and without the sandbox."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import DAEMON, eventually, is_held, require_sandbox
from trt_ci.errors import TrtbotError
from trt_runner.isolation.sandbox import Child, Command, Isolation, run_shell

MIB = 2**20
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits need Linux's /proc")


@pytest.fixture(scope="module", params=[False, True], ids=["open", "sandbox"])
def isolation(request):
    if request.param:
        require_sandbox()
    return Isolation(sandbox=request.param)


def python(code, folder, isolation, *, then="", time_limit=60):
    (folder / "step.py").write_text(code)
    return run_shell(f"python -S step.py {then}", folder, isolation, time_limit=time_limit)


@pytest.mark.parametrize(
    ("script", "status", "problem"),
    [
        ("true", 0, None),
        ("exit 139", 139, "exited with status 139"),
        ("kill -SEGV $$", -11, "was ended by signal 11 (Segmentation fault)"),
        ("kill -KILL 0", -9, "was ended by signal 9 (Killed)"),
    ],
)
def test_a_crash_differs_from_an_exit(tmp_path, isolation, script, status, problem):
    finished = run_shell(
        f"echo out; echo err >&2; cat; {script}", tmp_path, isolation, time_limit=60
    )
    assert (finished.status, finished.problem, finished.output) == (status, problem, "out\nerr\n")


def test_a_missing_program_or_folder_is_named(tmp_path, isolation):
    child = Child(Command(["no-such-program"], tmp_path), isolation)
    assert child.wait(60) == 127
    assert "cannot run no-such-program" in child.take_output()
    with pytest.raises(TrtbotError, match=r"cannot start true.*gone"):
        Child(Command(["true"], tmp_path / "gone"), isolation)


def test_a_passed_pipe_belongs_to_the_child_alone(tmp_path, isolation):
    ours, theirs = os.pipe()
    code = f"import os, time; os.write({theirs}, b'hi'); os.close({theirs}); time.sleep(60)"
    child = Child(Command([sys.executable, "-Sc", code], tmp_path), isolation, [theirs])
    os.close(theirs)
    with os.fdopen(ours, "rb") as pipe:
        assert pipe.read() == b"hi"
    assert child.wait(0.01) is None
    child.kill()
    child.kill()
    assert child.poll() == -signal.SIGKILL


def test_a_child_survives_the_thread_that_started_it(tmp_path, isolation):
    script = "touch ready; until test -e go; do sleep 0.02; done"

    def start_and_see_it_run():
        child = Child(Command(["sh", "-c", script], tmp_path, writable=[tmp_path]), isolation)
        eventually((tmp_path / "ready").exists)
        return child

    with ThreadPoolExecutor(1) as pool:
        child = pool.submit(start_and_see_it_run).result()
    assert child.wait(0.1) is None
    (tmp_path / "go").touch()
    assert child.wait(60) == 0


def test_a_daemon_does_not_outlive_its_export(tmp_path, isolation):
    assert python(DAEMON, tmp_path, isolation).problem is None
    with (tmp_path / "held").open() as lock:
        assert not is_held(lock)


def test_a_daemon_does_not_outlive_kill_9_of_the_parent(tmp_path, isolation):
    (tmp_path / "step.py").write_text(DAEMON)
    code = (
        "import pathlib; from trt_runner.isolation.sandbox import *; "
        "run_shell('python step.py; sleep 60', "
        f"pathlib.Path.cwd(), Isolation(sandbox={isolation.sandbox}), time_limit=60)"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as parent:
        eventually((tmp_path / "held").exists)
        with (tmp_path / "held").open() as lock:
            assert is_held(lock)
            parent.kill()
            eventually(lambda: not is_held(lock), seconds=20)


def test_time_is_limited(tmp_path, isolation):
    finished = run_shell("trap '' TERM; sleep 60", tmp_path, isolation, time_limit=0.2)
    assert finished.problem == "exceeded the time limit of 0.2 s"


def test_memory_is_limited_for_all_processes_together(tmp_path, isolation):
    code = "import os, time; os.fork(); os.fork(); kept = b'x' * 30 * 2**20; time.sleep(60)"
    finished = python(code, tmp_path, isolation.but(memory_bytes=64 * MIB))
    assert finished.problem == "exceeded the memory limit of 64 MiB"


def test_files_in_the_sandboxs_tmp_count_as_memory(tmp_path):
    require_sandbox()
    isolation = Isolation(sandbox=True, memory_bytes=16 * MIB)
    script = "head -c 20000000 /dev/zero > /tmp/big; sleep 60"
    assert "memory limit" in run_shell(script, tmp_path, isolation, time_limit=60).problem


def test_a_terabyte_of_address_space_is_allowed_as_cuda_needs(tmp_path, isolation):
    code = "import mmap, time; m = mmap.mmap(-1, 2**40, mmap.MAP_PRIVATE, 0); time.sleep(0.3)"
    finished = python(code, tmp_path, isolation.but(memory_bytes=64 * MIB))
    assert finished.problem is None, finished.output


@pytest.mark.parametrize(
    "begin",
    ["os.fork() or time.sleep(60)", "threading.Thread(target=time.sleep, args=[60]).start()"],
    ids=["processes", "threads"],
)
def test_processes_are_limited(tmp_path, isolation, begin):
    code = f"import os, threading, time\nfor _ in range(12): {begin}\ntime.sleep(60)"
    finished = python(code, tmp_path, isolation.but(processes=10))
    assert finished.problem == "exceeded the limit of 10 processes and threads"


def test_output_is_limited(tmp_path, isolation):
    finished = run_shell("yes", tmp_path, isolation.but(output_bytes=MIB), time_limit=60)
    assert finished.problem == "exceeded the output limit of 1 MiB"


def test_of_much_output_the_end_is_kept(tmp_path, isolation):
    script = r"yes | head -c 3000000; printf 'bad \377 end'"
    finished = run_shell(script, tmp_path, isolation, time_limit=60)
    assert finished.problem is None
    assert len(finished.output) < MIB
    assert finished.output.endswith("y\nbad \ufffd end")


def test_python_is_that_of_the_users_active_environment(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "python").symlink_to("/bin/echo")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path))
    assert run_shell("python theirs", tmp_path, Isolation(), time_limit=60).output == "theirs\n"
