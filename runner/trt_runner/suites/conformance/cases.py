"""Each of ONNX's test cases as a step of its own, so that a crash or a hang costs one case."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from trt_ci.config.schema import Target
from trt_ci.report import Environment
from trt_ci.results import Record
from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.workers.process import WorkerEnv
from trt_runner.suites.conformance import messages
from trt_runner.suites.conformance.catalog import Case
from trt_runner.suites.step import Call, Step, Work

WORKER = f"{__package__}.worker.attempt"
_SMALL_CASE_SECONDS = 180.0
_RECURRENT = {"GRU", "LSTM", "RNN"}


class Setup(Record):
    backend: str
    target: Target = Target()
    plugins: list[Path] = []
    libraries: list[Path] = []


class Attempt(Record):
    step: Step
    setup: Setup
    case: Case


def case_work(
    case: Case,
    environment: Environment,
    prepare: Callable[[], tuple[Setup, WorkerEnv]],
    *,
    key: str,
    label: str,
    trusted: bool,
) -> Work:
    """Returns the work of one case. ``prepare`` is called only if the case must run."""

    def call(step: Step) -> Call:
        setup, env = prepare()
        limit = time_limit() if case.kind == "light" else min(time_limit(), _SMALL_CASE_SECONDS)
        return Call(f"{WORKER}:attempt", Attempt(step=step, setup=setup, case=case), env, limit)

    step = Step(suite="conformance", name=case.name, role="case", group="engine")
    slowest = 2 * bool(_RECURRENT & case.uses.keys()) + (case.kind == "light")
    return Work(
        step,
        key,
        call,
        label,
        trusted,
        weight=slowest * 1e6 + case.node_count,
        small=True,
        crashed=partial(messages.crashed, step, case, environment),
    )
