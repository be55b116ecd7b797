"""What the bot reads of a repository's config. The runner reads the rest."""

import functools

from trt_bot.github.repository import RepositoryApi
from trt_bot.scheduling.runs import Start
from trt_bot.store.tables import Run
from trt_ci.config.file import CONFIG_PATHS, models_found, read_config
from trt_ci.config.schema import Config
from trt_ci.errors import ConfigError, UsageError


def plan(api: RepositoryApi, run: Run) -> Start:
    """Base's config decides the targets. A baseline has only its own."""
    config = _config_or_default(api, run.base_sha or run.head_sha)
    targets = config.all_targets()
    run.has_tests = bool(config.tests)
    if run.base_sha and not run.awaits_approval and any(t.needs for t in targets.values()):
        run.config_changed = _config_or_default(api, run.head_sha) != config
    return Start(run, targets)


def model_names_at(api: RepositoryApi, sha: str) -> list[str] | None:
    """None if only a runner can tell."""
    try:
        if models := _config_at(api, sha).models:
            return list(models)
        paths = api.paths(sha)
        return None if paths is None else list(models_found(paths))
    except UsageError:
        return None


def _config_or_default(api: RepositoryApi, sha: str) -> Config:
    """A broken config gives the default target, so that the pull request that fixes it can run."""
    try:
        return _config_at(api, sha)
    except UsageError:
        return Config()


def _config_at(api: RepositoryApi, sha: str) -> Config:
    if not (found := api.first_file(CONFIG_PATHS, sha)):
        return Config()
    if isinstance(config := _parse(*found), str):
        raise UsageError(config)
    return config


@functools.lru_cache(maxsize=64)
def _parse(path: str, content: bytes) -> Config | str:
    """The config, or what is wrong with it. Most commits share one, and a large one is slow."""
    try:
        return read_config(content, path).config
    except ConfigError as error:
        return str(error)
