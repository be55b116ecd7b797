"""Settles which target is checked, and which backend serves it on this machine."""

from trt_ci.config.schema import Config, Target
from trt_ci.demands.comparison import asks_as_much
from trt_ci.errors import TrtbotError, UsageError
from trt_ci.results import Environment
from trt_ci.wording import listing
from trt_runner.backends.gpu import find_gpu
from trt_runner.backends.kinds import KINDS, candidates, installed_libraries
from trt_runner.check.request import CheckRequest
from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.workers.pool import Pool
from trt_runner.isolation.workers.process import WorkerEnv, WorkerError
from trt_runner.workspace.cache import Cache, key_of

_IDENTIFY = "trt_runner.backends.worker.start:identify"


def choose_target(
    request: CheckRequest, config: Config, on_base: Config | None = None
) -> tuple[str, Target]:
    """Returns the named target, or the first that suits this machine and the backend asked for.

    One that asks as much as base's choice goes first, so that none is replaced by an easier one.
    """
    targets = config.all_targets()
    name = request.target_name
    if name and request.target:
        return name, request.target
    if name and name not in targets:
        raise UsageError(f"There is no target {name!r}. The config has {listing(list(targets))}.")
    ranked = _suitable(request, targets)
    if on_base:
        theirs = on_base.all_targets()
        usual = theirs[_suitable(request, theirs)[0]]
        ranked.sort(key=lambda n: (_lacks_gpu(targets[n]), not asks_as_much(usual, targets[n])))
    chosen = name or ranked[0]
    target = targets[chosen]
    if request.backend in (None, "auto", target.backend):
        return chosen, target
    # Another backend makes it another target, unless the user named this one or it takes any.
    gpu = target.gpu and bool(name or target.backend == "auto")
    return chosen, target.model_copy(update={"backend": request.backend, "gpu": gpu})


def _suitable(request: CheckRequest, targets: dict[str, Target]) -> list[str]:
    fitting = [n for n, t in targets.items() if request.backend in (None, "auto", t.backend)]
    return sorted(fitting or targets, key=lambda name: _lacks_gpu(targets[name]))


def _lacks_gpu(target: Target) -> bool:
    return target.gpu and not find_gpu()


def as_configured_by(config: Config, name: str, target: Target) -> Target:
    """The variables and plugins are part of the code under test, so each side brings its own."""
    own = config.targets.get(name) or next(iter(config.targets.values()), Target())
    # A version that is named for the first time shows what was so already, on both sides.
    version = config.targets.get(name, target).tensorrt or target.tensorrt
    return target.model_copy(update={"env": own.env, "plugins": own.plugins, "tensorrt": version})


def without_backend(target: Target) -> Environment:
    """The machine, for a check that starts no backend."""
    gpu = find_gpu() if target.backend == "auto" or KINDS[target.backend].on_gpu else None
    return Environment(backend=target.backend, version="", gpu=gpu.name if gpu else None)


def identify(
    target: Target, pool: Pool, env: WorkerEnv, cache: Cache, *, store: bool = True
) -> Environment:
    """The backend's version and GPU. Raises ``TrtbotError`` if it cannot start."""
    gpu = find_gpu()
    key = key_of("backend", target.backend, target.env, installed_libraries(), repr(gpu))
    if known := cache.get(key, Environment):
        return known
    problems: list[str] = []
    for name in candidates(target.backend):
        try:
            with pool.worker(env) as worker:
                named = target.model_copy(update={"backend": name})
                [found] = worker.call(_IDENTIFY, named, Environment, time_limit=time_limit())
        except WorkerError as error:
            problems.append(str(error))
        else:
            # A GPU that fails one trial may only be busy, so no fallback from it is remembered.
            fell_back = gpu and (problems or not KINDS[name].executes(found))
            if store and not fell_back:
                cache.put(key, found)
            return found
    raise TrtbotError(" ".join(problems))
