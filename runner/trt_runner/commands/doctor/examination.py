"""Gathers the findings, with a trial of each backend as a runner would start it."""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from trt_ci.report import Environment
from trt_ci.results import Record
from trt_runner.backends.gpu import driver_version, find_gpu
from trt_runner.backends.kinds import KINDS
from trt_runner.backends.torch_versions import BACKEND
from trt_runner.commands.doctor import machine
from trt_runner.commands.doctor.machine import Finding, runner_findings
from trt_runner.isolation.sandbox import Isolation, sandbox_problem
from trt_runner.isolation.sandbox.bubblewrap import environment_parts
from trt_runner.isolation.sandbox.shell import active_environment
from trt_runner.isolation.workers.pool import Pool, open_pool
from trt_runner.isolation.workers.process import WorkerEnv, WorkerError
from trt_runner.models.pt2.recipe import Host

LARGEST_ERROR = 1e-4
_WORKER = f"{__package__}.worker"


class Trial(Record):
    backend: str


class Outcome(Record):
    environment: Environment | None = None
    """None if the backend does not start."""
    problem: str = ""
    error: float | None = None
    """The largest, against NumPy. None if nothing was executed."""


class Exercised(Record):
    name: str
    executed: bool = False
    problem: str = ""


def examine(*, thorough: bool = False) -> Iterator[Finding]:
    gpu = find_gpu()
    yield from machine.hardware(gpu, driver_version(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    yield from machine.libraries(machine.installed(), gpu)
    problem = sandbox_problem()
    yield from runner_findings(problem, os.environ)
    gpu_works = False
    with open_pool(Isolation(sandbox=not problem)) as pool:
        for name in KINDS:
            try:
                outcome = _tried(name, pool)
            except WorkerError as error:
                yield Finding(name, "broken", str(error), "Install its libraries again.")
            else:
                gpu_works |= KINDS[name].on_gpu and outcome.error is not None
                yield judged(name, outcome)
                if thorough and outcome.environment and KINDS[name].on_gpu and name != BACKEND:
                    pool.end_idle()
                    yield from _exercised(name, pool)
            pool.end_idle()
    if gpu and not gpu_works:
        fix = "Fix a backend above. The sandbox must be able to see /dev/nvidia*."
        yield Finding("GPU", "broken", f"no backend executed on the {gpu.name}", fix)


def _tried(name: str, pool: Pool) -> Outcome:
    function, env = f"{_WORKER}:try_model", WorkerEnv(gpu=True, role=name)
    trial: Record = Trial(backend=name)
    if name == BACKEND:
        # It lies in the repository's Python, which without a config is the active one.
        active = active_environment(pool.isolation)
        python = active / "bin/python" if active else Path(sys.executable)
        function, trial = f"{_WORKER}:try_program", Host(executable=python, env={}, root=Path())
        env = replace(env, readable=tuple(environment_parts(active)) if active else ())
    return pool.ask(env, function, trial, Outcome)


def _exercised(name: str, pool: Pool) -> Iterator[Finding]:
    function, trial = f"{_WORKER}:exercise_all", Trial(backend=name)
    with pool.worker(WorkerEnv(gpu=True, role=name)) as worker:
        try:
            for each in worker.call(function, trial, Exercised):
                if each.problem:
                    yield Finding(name, "broken", f"{each.name}: {each.problem}")
                else:
                    how = (
                        "executed, and matches the CPU" if each.executed else "built, not executed"
                    )
                    yield Finding(name, "ok", f"{each.name}: {how}")
        except WorkerError as error:
            yield Finding(name, "broken", str(error))


def judged(name: str, outcome: Outcome) -> Finding:
    if (environment := outcome.environment) is None:
        return Finding(name, "lacking", "does not start", outcome.problem)
    version = environment.version
    if outcome.problem:
        text = f"{version}. {outcome.problem}"
        if "compute capability" in outcome.problem and name == "tensorrt-rtx":
            fix = "It still builds. To execute on this GPU, use the backend tensorrt."
            return Finding(name, "lacking", text, fix)
        return Finding(
            name, "broken", text, "Check that this version supports the GPU and its driver."
        )
    if outcome.error is None:
        return Finding(name, "ok", f"{version}: built a small model, not executed")
    text = (
        f"{version} executed on the {environment.gpu or 'CPU'}: largest error {outcome.error:.1g}"
    )
    if outcome.error > LARGEST_ERROR:
        fix = f"The limit is {LARGEST_ERROR:g}. Install its libraries again, and test the GPU."
        return Finding(name, "broken", text, fix)
    return Finding(name, "ok", text)
