"""The tracer sees each process of a command, and changes nothing of how the command runs."""

import sys
from contextlib import closing

import pytest

from tests.support.programs import require
from trt_runner.isolation.sandbox import Isolation, run_shell
from trt_runner.isolation.tracing import Trace


def traced(script, folder, before_use=lambda use: None, sandbox=False):
    with closing(Trace(folder, before_use)) as trace:
        finished = run_shell(script, folder, Isolation(sandbox=sandbox), time_limit=60, trace=trace)
    return finished, trace


@pytest.mark.parametrize("sandbox", [False, True])
def test_reads_listings_and_lookups_of_every_process_are_seen(tmp_path, sandbox):
    if sandbox:
        require("bwrap")
    (tmp_path / "v1").mkdir()
    (tmp_path / "current").symlink_to("v1")
    for name in ("copied", "v1/linked", "in a thread", "unread"):
        (tmp_path / name).write_text("")
    thread = "import threading; threading.Thread(target=open, args=['../in a thread']).start()"
    script = f"""cp copied made; ls v1; test -e optional; cat current/linked | cat
    (cd v1 && {sys.executable} -I -S -c "{thread}") & wait; cat /etc/passwd"""

    finished, trace = traced(script, tmp_path, sandbox=sandbox)

    assert trace.complete and finished.status == 0
    assert set(trace.uses) >= {
        *(("opens", "copied"), ("writes", "made"), ("lists", "v1"), ("asks", "optional")),
        *(("asks", "current"), ("opens", "v1/linked"), ("opens", "in a thread")),
    }
    assert not [use for use in trace.uses if "unread" in use.name or "passwd" in use.name]


@pytest.mark.parametrize(
    "script",
    [
        "exit 3",
        "kill -9 $$",
        "yes | head -1",
        "sleep 600 & echo left behind",
        "trap 'echo caught' USR1; kill -USR1 $$; env | sort",
        "sh -c 'kill -STOP $$; echo resumed' & "
        "until grep -qi '^State:.t' /proc/$!/status; do :; done; "
        "while kill -CONT $! 2> /dev/null; do sleep 0.1; done",
        "for n in $(seq 200); do true & test -e . || echo interrupted; done; wait",
    ],
)
def test_a_command_ends_as_it_would_untraced(tmp_path, script):
    assert traced(script, tmp_path)[0] == run_shell(script, tmp_path, Isolation(), time_limit=60)


def test_a_file_can_be_supplied_while_the_command_waits(tmp_path):
    def supply(use):
        if use == ("opens", "late"):
            (tmp_path / "late").write_text("in time")

    assert traced("cat late", tmp_path, supply)[0].output == "in time"


def test_what_tracing_would_break_makes_a_trace_incomplete(tmp_path):
    debugger = f"{sys.executable} -c 'import ctypes; ctypes.CDLL(None).ptrace(0, 0, 0, 0)'"
    for script in (debugger, "cp /bin/true own; chmod u+s own; ./own"):
        assert not traced(script, tmp_path)[1].complete
