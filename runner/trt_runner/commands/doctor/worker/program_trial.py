"""Compiles a small program with the active Python's Torch-TensorRT, and runs it if it can."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from trt_ci.config.schema import Target
from trt_runner.backends import torch_versions
from trt_runner.backends.worker.backend import RunError
from trt_runner.backends.worker.torch_tensorrt import OnPyTorch, TorchTensorRT, identify
from trt_runner.commands.doctor.examination import Outcome
from trt_runner.commands.doctor.worker.trial import failure, largest_error, require_time
from trt_runner.models.profiles import OptimizationProfile
from trt_runner.models.pt2.graph import ProgramGraph
from trt_runner.models.pt2.process import RaisedError, ask
from trt_runner.models.pt2.recipe import Host


def run(host: Host) -> Iterator[Outcome]:
    [environment] = identify(host)
    if obstacle := torch_versions.obstacle(environment):
        yield Outcome(problem=f"{obstacle}. {torch_versions.how_to_install()}")
        return
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Outcome(environment=environment, error=_error_of(host, Path(folder)))
    except (RaisedError, RunError) as error:
        yield Outcome(environment=environment, problem=failure(error))


def _error_of(host: Host, folder: Path) -> float | None:
    ask(host, "export_sample", file=str(file := folder / "trial.pt2"))
    graph = ProgramGraph(file, folder, host)
    [name], recipe = graph.program.inputs, graph.original.save()
    profile = OptimizationProfile({name: ((1, 64), (4, 64), (8, 64))})
    build = TorchTensorRT(torch_versions.BACKEND, Target(), ()).build(recipe, [profile])
    if build.rejections:
        raise RunError(build.rejections[0].text)
    if build.load is None:
        return None
    feed = {name: np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)}
    [actual], [expected] = (each.run(feed).values() for each in (build.load(), OnPyTorch(recipe)))
    error = largest_error(actual, expected)
    require_time(build.load().timer(feed))
    return error
