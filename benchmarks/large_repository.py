"""A runner's CPU time for a README-only job in a large repository, against a tiny one."""

import contextlib
import os
import statistics
import time
from pathlib import Path

import psutil

from benchmarks.deployed import deployed
from benchmarks.growth import layered_model
from benchmarks.row import Row
from trt_bot.demo import example
from trt_bot.demo.deployment import Deployment
from trt_bot.fake_github import GitHub, Repository
from trt_bot.fake_github.bare import Files

ROUNDS = 3
FILES, FOLDERS = 50_000, 5_000
LFS_OBJECTS, LFS_BYTES = 20, 10_000_000


def _committed() -> Files:
    config = "models:\n  net: {path: net.onnx, dims: {batch: [1, 4, 8]}}\n"
    return {"trtbot.yml": config, "net.onnx": layered_model(10, 0).SerializeToString()}


def _exported() -> Files:
    files = example.files()
    depends = "    depends_on: export.py\n    export:"
    return files | {"trtbot.yml": files["trtbot.yml"].replace("    export:", depends)}


def _unrelated(repository: Repository) -> Files:
    sources = {f"src/{n % 50}/{n % FOLDERS}/{n}.py": f"NUMBER = {n}\n" for n in range(FILES)}
    objects = {f"data/{n}.bin": repository.lfs(os.urandom(LFS_BYTES)) for n in range(LFS_OBJECTS)}
    return sources | objects | {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}


def _seconds_so_far(runner: psutil.Process) -> float | None:
    """Of all that it started, or None while any is busy. Its own time is mostly idle polling."""
    with contextlib.suppress(psutil.NoSuchProcess):
        below = runner.children(recursive=True)
        if below and all(process.status() == psutil.STATUS_SLEEPING for process in below):
            ended = runner.cpu_times().children_user + runner.cpu_times().children_system
            return float(ended + sum(sum(process.cpu_times()[:4]) for process in below))
    return None


def _seconds_once_idle(deployment: Deployment) -> float:
    """After a job the runner still removes its folder, and starts the process for the next."""
    deployment.wait_for(deployment.is_idle, "the job", 600)
    [runner] = [p for p in psutil.Process().children() if p.cmdline()[-1:] == ["runner"]]
    before = None
    while (now := _seconds_so_far(runner)) is None or now != before:
        before = now
        time.sleep(0.5)
    return now


def _job_seconds(deployment: Deployment, repository: Repository, number: int) -> float:
    before = _seconds_once_idle(deployment)
    pull = repository.open_pull({"README.md": f"Edition {number}\n"})

    def conclusions() -> set[str | None]:
        return {run.conclusion for run in repository.checks(pull.head_sha).values()}

    deployment.wait_for(lambda: conclusions() - {None}, "the check", 600)
    if conclusions() != {"success"}:
        raise RuntimeError(f"The check of {repository.full_name} ended as {conclusions()}")
    return _seconds_once_idle(deployment) - before


def _rows(github: GitHub, deployment: Deployment, folder: Path, kind: str, own: Files) -> list[Row]:
    """A first job fills the cache and the mirror, as on a runner that serves the repository."""
    tiny, large = (github.create_repository(f"{kind}/{size}", own) for size in ("tiny", "large"))
    for repository in (tiny, large):
        _job_seconds(deployment, repository, 0)
    large.commit(_unrelated(large))
    times = [
        [_job_seconds(deployment, repository, number + 1) for repository in (large, tiny)]
        for number in range(ROUNDS)
    ]
    ours, reference = map(statistics.median, zip(*times, strict=True))
    stored = folder.glob(f"*-cache/runner/mirrors/*-{large.id}/lfs/objects/*/*/*")
    fetched = sum(path.stat().st_size for path in stored) / 1e6
    work, remark = f"README-only job, {kind} model", f"median of {ROUNDS} pull requests"
    return [
        Row(f"{work}: CPU", ours, reference, "s", at_most=2, remark=remark),
        Row(f"{work}: LFS fetched", fetched, 0, "MB", at_most=0, difference=True),
    ]


def measure() -> list[Row]:
    with deployed() as (github, deployment, folder):
        kinds = {"committed": _committed(), "exported": _exported()}
        return [row for kind in kinds.items() for row in _rows(github, deployment, folder, *kind)]
