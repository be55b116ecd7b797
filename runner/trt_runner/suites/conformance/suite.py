"""Plans the cases on base and on head, each with its own libraries. Equal sides run once."""

import functools

from trt_ci.config.schema import Conformance as Settings
from trt_ci.errors import UsageError
from trt_ci.results import Environment, Result
from trt_ci.vocabulary import SuiteName
from trt_runner.backends.kinds import installed_libraries
from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.workers.process import WorkerEnv, WorkerError
from trt_runner.suites.conformance import messages
from trt_runner.suites.conformance.cases import WORKER, Setup, case_work
from trt_runner.suites.conformance.catalog import load_catalog
from trt_runner.suites.conformance.libraries import Libraries, LibrariesError
from trt_runner.suites.context import CheckContext
from trt_runner.suites.step import Step, Work
from trt_runner.suites.suite import Suite
from trt_runner.workspace.cache import file_digest, key_of
from trt_runner.workspace.side import Side


class Conformance(Suite):
    def checks_repository(self, head: Side, asked_for: list[SuiteName]) -> bool:
        return head.config.conformance is not None or "conformance" in asked_for

    def repository_steps(self, side: Side, context: CheckContext) -> list[Work] | list[Result]:
        """Head's config decides for both sides, or base would lack the failures that head has."""
        settings = context.head.config.conformance
        if "conformance" not in context.asked_for and (settings is None or context.some_models):
            return []
        if context.environment.backend == "torch-tensorrt":
            return [Step(suite="conformance").not_run("Torch-TensorRT takes no ONNX models")]
        settings = settings or Settings()
        try:
            libraries = Libraries(side.config.conformance or settings, side, context)
            return _work(libraries, settings.match, side, context)
        except LibrariesError as error:
            return [messages.no_libraries(str(error))]

    def compare_repositories(
        self, head: list[Result], base: list[Result], context: CheckContext
    ) -> tuple[list[Result], list[Result]]:
        """With no case on base, each one that the backend never passed would be a regression."""
        if base and base[0].role != "case":
            asked = bool(context.base and context.base.config.conformance)
            return [*head, messages.not_compared(base[0], asked=asked)], head
        return head, base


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
            tune_malloc=False,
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
