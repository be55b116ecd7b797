"""A check gives out its verdict before it searches for a fix, on a runner and in a terminal."""

import json
import signal
import subprocess
from functools import partial

import psutil
import pytest

from tests.runner.agent.test_jobs import bot, cache, repository, take  # noqa: F401
from tests.support.jobs import assignment
from tests.support.programs import TRTBOT
from tests.support.repository import model
from trt_ci.protocol.messages import Selection
from trt_ci.report import Report
from trt_runner.agent import job

pytestmark = pytest.mark.slow

OVERFLOWS = (
    "g (float[4, 64] x) => (float[4, 64] y) {a = Mul(x, gain) [square] b = Mul(a, a) y = Sqrt(b)}"
)


def slow_to_verify(seconds):
    """A model that `keep_fp32` fixes, and an export that is slow once the config has that."""
    export = f"if grep -q 'keep_fp3[2]' trtbot.yml; then sleep {seconds}; fi; cp source net.onnx"
    entry = {"path": "net.onnx", "export": export, "precisions": ["fp16"]}
    return {
        "trtbot.yml": json.dumps({"models": {"net": entry}}),
        "source": model(OVERFLOWS, gain=900.0).SerializeToString(),
    }


def begin(take, bot, repository, seconds):  # noqa: F811
    pull = repository.open_pull(slow_to_verify(seconds))
    future = take(assignment(pull, selection=Selection(suites=["accuracy"])))
    first = bot.result_of("1").report
    assert (first.outcome, first.searching, first.suggestions) == ("failed", True, [])
    return future, first


def test_a_runner_uploads_the_verdict_keeps_its_lease_and_uploads_the_fix(repository, take, bot):  # noqa: F811
    future, first = begin(take, bot, repository, 3)
    final = future.result().report
    assert (final.results, final.searching, len(final.suggestions)) == (first.results, False, 1)
    verbs = [verb for _, verb in bot.calls]
    assert verbs.count("result") == 2
    assert "heartbeat" in verbs[verbs.index("result") :]


@pytest.mark.no_forks
def test_a_search_that_dies_leaves_the_verdict(repository, take, bot, cache):  # noqa: F811
    future, first = begin(take, bot, repository, 60)
    for child in psutil.Process().children(recursive=True):
        if job.__name__ in child.cmdline() and child.cwd().startswith(str(cache)):
            child.kill()
            break
    final = future.result().report
    assert (final.results, final.searching) == (first.results, False)
    assert "did not finish. The check ended by signal 9" in final.notes[-1].message


def test_ctrl_c_during_the_search_still_gives_the_report(repo):
    for name, content in slow_to_verify(60).items():
        repo.write(name, content)
    repo.commit()
    command = [TRTBOT, "check", "--suite=accuracy", "--backend=ort-cpu", "--format=json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # Tests that run in a shell's background inherit a SIGINT that is ignored.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=repo.root, text=True, preexec_fn=heed, **pipes) as check:
        shown = []
        while "verifying a fix" not in (line := next(check.stderr)):
            shown.append(line)
        check.send_signal(signal.SIGINT)
        report = Report.model_validate_json(check.communicate()[0])
    assert "1 failure in net" in shown[-3]
    assert shown[-2].startswith("  net/accuracy/fp16/estimate: square overflows FP16")
    assert (check.returncode, report.searching) == (1, False)
    assert report.notes[-1].message.endswith("It was interrupted.")
