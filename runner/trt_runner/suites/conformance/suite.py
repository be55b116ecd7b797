"""Plans the cases on base and on head, each with its own libraries. Equal sides run once."""

import functools

from trt_ci.config.schema import Config
from trt_ci.config.schema import Conformance as Settings
from trt_ci.errors import UsageError
from trt_ci.report import Environment
from trt_ci.results import Result
from trt_ci.vocabulary import SuiteName
from trt_runner.backends.kinds import installed_libraries
from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.workers.process import WorkerEnv, WorkerError
from trt_runner.suites.conformance import messages
from trt_runner.suites.conformance.cases import WORKER, Setup, case_work
from trt_runner.suites.conformance.catalog import load_catalog
from trt_runner.suites.conformance.libraries import Libraries, LibrariesError
from trt_runner.suites.context import CheckContext
from trt_runner.suites.step import Plan, Step, Work
from trt_runner.suites.suite import Needs, Suite
from trt_runner.workspace.cache import file_digest, key_of
from trt_runner.workspace.side import Side


class Conformance(Suite):
    def needs(self, config: Config, asked_for: list[SuiteName], some_models: bool) -> Needs:
        wanted = "conformance" in asked_for or (config.conformance and not some_models)
        return Needs.TREE | Needs.BACKEND if wanted else Needs.NOTHING

    def repository_results(self, context: CheckContext) -> tuple[list[Result], list[Result]]:
        if not self.needs(context.head.config, context.asked_for, context.some_models):
            return [], []
        sides = filter(None, [context.base, context.head])
        *before, head = context.perform([(side, _plan(side, context)) for side in sides])
        base = before[0] if before else []
        # With no case on base, each one that the backend never passed would be a regression.
        if context.base and base and base[0].role != "case":
            asked = bool(context.base.config.conformance)
            return [*head, messages.not_compared(base[0], asked=asked)], head
        return head, base


def _plan(side: Side, context: CheckContext) -> Plan:
    """Plans a side's cases. Head's config selects both sides', or base would lack failures."""
    if context.environment.backend == "torch-tensorrt":
        return [Step(suite="conformance").not_run("Torch-TensorRT takes no ONNX models")]
    settings = context.head.config.conformance or Settings()
    try:
        libraries = Libraries(side.config.conformance or settings, side, context)
        return _work(libraries, settings.match, side, context)
    except LibrariesError as error:
        return [messages.no_libraries(str(error))]


def _work(libraries: Libraries, pattern: str, side: Side, context: CheckContext) -> list[Work]:
    plugins, environment = libraries.plugins(), context.environment
    key = key_of(
        "conformance",
        environment,
        installed_libraries(),
        libraries.key,
        side.target.model_dump(mode="json", include={"env", "exclude_ops"}),
        [file_digest(plugin) for plugin in plugins],
    )

    @functools.cache
    def prepare() -> tuple[Setup, WorkerEnv]:
        folders = libraries.folders
        setup = Setup(
            backend=environment.backend, target=side.target, plugins=plugins, libraries=folders
        )
        env = WorkerEnv(
            readable=(*folders, *([side.root] if plugins or side.target.env else [])),
            env=tuple(libraries.variables().items()),
            gpu=True,
            role=f"conformance of {side.name}",
        )
        return setup, env

    # Libraries that once started need not be made again while their cases are in the cache.
    if (own := context.cache.get(key, Environment)) is None:
        own = _start(*prepare(), context)
        if side.trusted:
            context.cache.put(key, own)
    if not (cases := load_catalog(context.pool, context.cache).matching(pattern)):
        raise UsageError(f"No test of ONNX matches {pattern!r}. Correct `conformance.match`.")
    label = f"{side.name}: conformance"
    return [
        case_work(case, own, prepare, key=key_of(key, case.name), label=label, trusted=side.trusted)
        for case in cases
    ]


def _start(setup: Setup, env: WorkerEnv, context: CheckContext) -> Environment:
    try:
        with context.pool.worker(env) as worker:
            [found] = worker.call(f"{WORKER}:identify", setup, Environment, time_limit=time_limit())
    except WorkerError as error:
        if not (setup.libraries or setup.plugins):
            raise
        raise LibrariesError(f"With its own libraries, the backend fails. {error}") from None
    return found.but(backend=setup.backend)
