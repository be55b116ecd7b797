"""Loads one side's model through a worker or the cache, and gives it its content key."""

import functools
import posixpath
from dataclasses import dataclass
from pathlib import Path

from trt_ci.formats import is_program
from trt_ci.report import Environment
from trt_ci.results import Failure, Record, Result
from trt_runner.backends.kinds import installed_libraries
from trt_runner.backends.task import Task
from trt_runner.check import environments
from trt_runner.check.request import CheckRequest
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.isolation.workers.pool import Pool
from trt_runner.isolation.workers.process import WorkerError
from trt_runner.models.facts import Inspection, ModelFacts, ModelFile
from trt_runner.suites.load import messages
from trt_runner.workspace import inputs
from trt_runner.workspace.cache import Cache, content_digest, digest_of, file_digest, key_of
from trt_runner.workspace.model_files import data_files, external_data
from trt_runner.workspace.side import Side
from trt_runner.workspace.watch import Watch

_READ = "trt_runner.suites.load.worker:read"


@dataclass(frozen=True)
class Loaded:
    key: str
    """Covers the model's bytes, external data, config, data files, plugins and variables."""
    file: Path | None = None
    facts: ModelFacts | None = None
    failure: Result | None = None
    content: str = ""
    """Covers just its bytes and external data."""
    portable_key: str = ""
    """Covers those, its settings and its data, and is the same on every machine."""
    watch: Watch | None = None
    exported_key: str = ""
    """Covers all that ``key`` does but ``keep_fp32``."""
    environment: Environment | None = None
    """A program's backend, which lies in its side's own Python."""

    def task(self, name: str, side: Side, environment: Environment) -> Task:
        """Returns what a worker needs to know of the model, which must have loaded."""
        assert self.file and self.facts
        return Task(
            name=name,
            root=side.root,
            file=self.file,
            model=side.models[name],
            configured=name in side.config.models,
            facts=self.facts,
            target=side.target,
            environment=environment,
        )


class _ExternalFiles(Record):
    names: list[str]


def load(name: str, side: Side, request: CheckRequest, pool: Pool, cache: Cache) -> Loaded:
    """Returns the model's facts and keys, or the result that says why it has none."""
    model = side.models[name]
    if not environments.takes(side.target, model.path):
        other = messages.other_backend(name, model.path, side.target.backend)
        return Loaded(key_of(model), failure=other)
    if problem := side.problems.get(name):
        unmade = messages.not_produced(name, problem, side)
        return Loaded(key_of(model), failure=unmade)
    try:
        # A file named on the command line may be a link to anywhere, as in a model hub's cache.
        file = side.root / model.path if request.only_file else locate(side.root, model.path)
    except OutsideRepositoryError:
        return Loaded(key_of(model), failure=messages.outside_repository(name, model.path))

    watch = Watch(side.root)
    watch.add(model.path)

    @functools.cache
    def digest(path: str) -> str:
        return content_digest(side.root, watch.add(path))

    def digests(paths: list[str]) -> list[str]:
        side.tree.contents.need(*paths)
        return list(map(digest, paths))

    def beside(names: list[str]) -> list[str]:
        return digests([posixpath.join(posixpath.dirname(model.path), name) for name in names])

    own = file_digest(file)
    file_key = key_of("file", model.path, own, installed_libraries(), side.target.env)
    external = cache.get(file_key, _ExternalFiles)
    whole_key = key_of(file_key, beside(external.names)) if external else ""
    inspection = cache.get(whole_key, Inspection) if external else None
    if inspection is None:
        try:
            if not (external or side.tree.contents.complete):
                side.tree.contents.need(*external_data(side.root, model.path))
            env = side.worker_env(pool.isolation, "reference")
            asked = ModelFile(root=side.root, file=file, shown=model.path)
            inspection = pool.ask(env, _READ, asked, Inspection)
        except WorkerError as error:
            return Loaded(file_key, failure=messages.unreadable(name, model.path, str(error)))
        if not external or external.names != inspection.external_files:
            whole_key = key_of(file_key, beside(inspection.external_files))
        if side.trusted and not watch.changed():
            cache.put(file_key, _ExternalFiles(names=inspection.external_files))
            cache.put(whole_key, inspection)
    environment = None
    if inspection.facts and is_program(model.path):
        try:
            environment = environments.of_programs(side, pool)
        except WorkerError as error:
            return Loaded(file_key, failure=messages.unreadable(name, model.path, str(error)))
        code = _custom_code(name, side) if inspection.facts.custom_operators else ""
        own = inspection.identity
        whole_key = key_of("program", model.path, own, environment, code, installed_libraries())
    data = data_files([model])
    exported_key = key_of(
        whole_key,
        name,
        name in side.config.models,
        model.model_dump(mode="json", exclude={"export", "depends_on", "keep_fp32"}),
        side.target.model_dump(mode="json", exclude={"runs_on", "needs", "gpu", "backend"}),
        digests([*data, *side.target.plugins]),
    )
    key = key_of(exported_key, model.keep_fp32)
    if inspection.facts is None:
        # Another pointer stands for another model, which nobody has checked.
        subject = whole_key if inspection.kind == "LFS-pointer" else ""
        failure = Failure(kind=inspection.kind, subject=subject)
        cause = " ".join([inspection.problem, *side.missing_parts])
        return Loaded(key, failure=messages.does_not_load(name, failure, cause))
    content = digest_of(own, beside(inspection.external_files))
    settings = model.model_dump(
        mode="json", exclude={"export", "depends_on"}, exclude_defaults=True
    )
    portable_key = digest_of(content, settings, digests(data))
    return Loaded(
        key,
        file,
        inspection.facts,
        content=content,
        portable_key=portable_key,
        watch=watch,
        exported_key=exported_key,
        environment=environment,
    )


def _custom_code(name: str, side: Side) -> str:
    """Returns a digest of all that may implement a program's custom operators."""
    # An export has to load them. Without one, any file may hold them.
    if (export := side.exports.get(name)) is None:
        return digest_of([(file, content_digest(side.root, file)) for file in side.tree.files])
    return digest_of(side.code_digest(), export.key, inputs.digest(export.inputs))
