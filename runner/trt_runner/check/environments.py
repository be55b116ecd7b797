"""Finds the backend that checks each model on this machine. Under ``auto``, there may be two."""

from collections.abc import Sequence

from trt_ci.config.schema import Target
from trt_ci.errors import TrtbotError
from trt_ci.formats import is_program
from trt_ci.report import Environment
from trt_runner.backends.gpu import find_gpu
from trt_runner.backends.kinds import KINDS, candidates, installed_libraries
from trt_runner.backends.torch_versions import BACKEND as TORCH_TENSORRT
from trt_runner.isolation.workers.pool import Pool
from trt_runner.isolation.workers.process import WorkerEnv, WorkerError
from trt_runner.models.pt2.recipe import Host
from trt_runner.workspace.cache import Cache, key_of
from trt_runner.workspace.side import Side

_IDENTIFY = "trt_runner.backends.worker.start:identify"
_IDENTIFY_TORCH = "trt_runner.backends.worker.torch_tensorrt:identify"


def takes(target: Target, path: str) -> bool:
    """Whether the target's backend can check a model of this format."""
    return target.backend == "auto" or (target.backend == TORCH_TENSORRT) == is_program(path)


def of_onnx_models(
    sides: Sequence[Side], pool: Pool, cache: Cache, *, required: bool
) -> Environment | None:
    """Returns the backend for ONNX models, or None if the check can do without. Head is last.

    Raises ``TrtbotError`` if it cannot start.
    """
    head, target = sides[-1], sides[-1].target
    paths = [model.path for side in sides for model in side.models.values()]
    conditions = (rule.when for side in sides for rule in side.config.rules)
    if not (required or paths or any(w.tensorrt is not None or w.backend for w in conditions)):
        return None
    only_programs = paths and all(map(is_program, paths)) and not required
    if target.backend == TORCH_TENSORRT or (target.backend == "auto" and only_programs):
        return None
    env, store = head.worker_env(pool.isolation, "engine"), head.trusted or not target.env
    return identify(target, pool, env, cache, store=store).but(target_tensorrt=target.tensorrt)


def of_programs(side: Side, pool: Pool) -> Environment:
    """Returns the Torch-TensorRT that this side's Python has. Raises ``WorkerError``."""
    host = Host(executable=side.python.executable, env=side.python.env, root=side.root)
    return pool.ask(side.worker_env(pool.isolation, "engine"), _IDENTIFY_TORCH, host, Environment)


def without_backend(target: Target) -> Environment:
    """Returns the machine, for a check that starts no backend."""
    gpu = find_gpu() if target.backend == "auto" or KINDS[target.backend].on_gpu else None
    return Environment(backend=target.backend, version="", gpu=gpu.name if gpu else None)


def identify(
    target: Target, pool: Pool, env: WorkerEnv, cache: Cache, *, store: bool = True
) -> Environment:
    """Returns the backend's version and GPU. Raises ``TrtbotError`` if it cannot start."""
    gpu = find_gpu()
    key = key_of("backend", target.backend, target.env, installed_libraries(), repr(gpu))
    if known := cache.get(key, Environment):
        return known
    problems: list[str] = []
    for name in candidates(target.backend):
        try:
            found = pool.ask(
                env, _IDENTIFY, target.model_copy(update={"backend": name}), Environment
            )
        except WorkerError as error:
            problems.append(str(error))
        else:
            # A GPU that fails one trial may only be busy, so no fallback from it is remembered.
            fell_back = gpu and (problems or not KINDS[name].executes(found))
            if store and not fell_back:
                cache.put(key, found)
            return found
    raise TrtbotError(" ".join(problems))
