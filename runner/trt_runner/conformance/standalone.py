"""One run of the cases on the installed backend, as the command line asks for it."""

import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from trt_ci.config import Target
from trt_ci.errors import UsageError
from trt_ci.vocabulary import BackendName
from trt_runner import targets
from trt_runner.cache import Cache, default_cache_dir
from trt_runner.conformance import sheets
from trt_runner.conformance.campaign import Campaign, Setup
from trt_runner.conformance.catalogue import load_catalogue
from trt_runner.conformance.scoreboard import Scoreboard, summarise
from trt_runner.sandbox import Isolation
from trt_runner.venue import time_limit
from trt_runner.workers.pool import Pool
from trt_runner.workers.worker import Surroundings


def run_conformance(
    backend: BackendName, pattern: str, csv: Path | None, progress: Callable[[str], None]
) -> Scoreboard:
    """Only the cases come from the cache. Their results are always new."""
    if csv:
        sheets.check_folder(csv)
    where = Surroundings(gpu=True, role="conformance")
    with (
        tempfile.TemporaryDirectory(prefix="trtbot-", ignore_cleanup_errors=True) as folder,
        closing(Pool(Isolation(), Path(folder), lambda noise: None)) as pool,
    ):
        target = Target(backend=backend)
        environment = targets.identify(target, pool, where, Cache(None), time_limit())
        progress("loading ONNX's test cases")
        catalogue = load_catalogue(pool, Cache(default_cache_dir()))
        if not (cases := catalogue.matching(pattern)):
            raise UsageError(f"No test of ONNX matches {pattern!r}. Try one like 'test_conv*'.")
        campaign = Campaign(Setup(backend=environment.backend), where, pool, progress)
        results = campaign.run(cases, environment)
    outcomes = list(zip(cases, results, strict=True))
    summary = summarise(outcomes, catalogue.schemas)
    if csv:
        sheets.write_sheets(csv, environment.backend, outcomes, summary, catalogue.schemas)
    return Scoreboard(environment=environment, results=results, conformance=summary)
