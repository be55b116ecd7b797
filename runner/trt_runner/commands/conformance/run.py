"""Runs ONNX's test cases on the installed backend, for ``trtbot conformance``."""

from collections.abc import Callable
from pathlib import Path

from trt_ci.config.schema import Target
from trt_ci.errors import UsageError
from trt_ci.vocabulary import BackendName
from trt_runner.check import environments
from trt_runner.check.scheduler import Scheduler
from trt_runner.commands.conformance import sheets
from trt_runner.commands.conformance.scoreboard import Scoreboard, summarize
from trt_runner.isolation.sandbox import Isolation
from trt_runner.isolation.workers.pool import open_pool
from trt_runner.isolation.workers.process import WorkerEnv
from trt_runner.suites.conformance.cases import Setup, case_work
from trt_runner.suites.conformance.catalog import load_catalog
from trt_runner.workspace.cache import Cache, default_cache_dir


def run_conformance(
    backend: BackendName, pattern: str, csv: Path | None, progress: Callable[[str], None]
) -> Scoreboard:
    """Runs the matching cases anew, and returns their scoreboard. Only the catalog is cached."""
    if csv:
        sheets.check_folder(csv)
    env = WorkerEnv(gpu=True, role="conformance")
    with open_pool(Isolation()) as pool:
        environment = environments.identify(Target(backend=backend), pool, env, Cache(None))
        progress("loading ONNX's test cases")
        catalog = load_catalog(pool, Cache(default_cache_dir()))
        if not (cases := catalog.matching(pattern)):
            raise UsageError(f"No test of ONNX matches {pattern!r}. Try one like 'test_conv*'.")
        ready = Setup(backend=environment.backend), env
        plan = [
            case_work(c, environment, lambda: ready, key=c.name, label="conformance", trusted=False)
            for c in cases
        ]
        [results] = Scheduler(pool, Cache(None), progress).complete([plan], environment)
    outcomes = list(zip(cases, results, strict=True))
    summary = summarize(outcomes, catalog.schemas)
    if csv:
        sheets.write_sheets(csv, environment.backend, outcomes, summary, catalog.schemas)
    return Scoreboard(environment=environment, results=results, conformance=summary)
