"""What the bot reads of a repository's config. The runner reads the rest."""

from trt_bot.github.repository import RepositoryApi
from trt_ci.config import Config, Target
from trt_ci.config_file import CONFIG_PATHS, models_found, read_config
from trt_ci.errors import ConfigError, UsageError


def targets_at(api: RepositoryApi, base_sha: str) -> dict[str, Target]:
    """A broken config gives the default target, so that the pull request that mends it can run."""
    try:
        return _config_at(api, base_sha).all_targets()
    except ConfigError:
        return Config().all_targets()


def model_names_at(api: RepositoryApi, sha: str) -> list[str] | None:
    """None if only a runner can tell."""
    try:
        if models := _config_at(api, sha).models:
            return list(models)
        paths = api.paths(sha)
        return None if paths is None else list(models_found(paths))
    except UsageError:
        return None


def _config_at(api: RepositoryApi, sha: str) -> Config:
    for path in CONFIG_PATHS:
        if (content := api.file(path, sha)) is not None:
            return read_config(content, path).config
    return Config()
