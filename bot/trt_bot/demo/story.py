"""The demo from start to end."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import click

from trt_bot.demo import example, local_repository, transcript
from trt_bot.demo.deployment import Deployment, fetch
from trt_bot.demo.local_repository import LocalChange
from trt_bot.fake_github import GitHub, PullRequest, Repository
from trt_ci.config.file import CONFIG_PATHS, read_config
from trt_ci.errors import ConfigError, TrtbotError

JOB_SECONDS = 3600
_REACTION_SECONDS = 120
_SETTINGS = {
    # The code is the user's own, and its export must find what it finds under `trtbot check`.
    "TRTBOT_SANDBOX": "false",
    "TRTBOT_JOB_TIMEOUT_SECONDS": str(JOB_SECONDS),
}


def break_and_repair(folder: Path) -> None:
    chosen = example.for_this_machine()
    with GitHub(folder / "github") as github:
        repository = github.create_repository(f"example/{chosen.name}", chosen.base)
        with _deployed(repository, folder, chosen.environment) as deployment:
            transcript.step(f"Opening a pull request: {chosen.title}")
            transcript.difference(chosen.base, chosen.head)
            pull = repository.open_pull(chosen.head)
            _show_answer(deployment, pull, folder)
            if not pull.review_comments:
                raise TrtbotError("The bot found no repair of the example. Its comment says why.")

            transcript.step("Committing the suggestion")
            pull.apply_suggestion(pull.review_comments[0])
            repaired = {path: (pull.read(path) or b"").decode() for path in chosen.head}
            transcript.difference(chosen.head, repaired)
            _show_answer(deployment, pull, folder)
    if chosen.remark:
        click.echo(f"\n{chosen.remark}")


def propose(change: LocalChange, folder: Path) -> None:
    with GitHub(folder / "github") as github:
        repository = local_repository.host(github, change)
        with _deployed(repository, folder, {}) as deployment:
            transcript.step(
                f"Opening a pull request from HEAD ({change.head[:7]}) "
                f"into {change.base_branch} ({change.base[:7]})"
            )
            click.echo("  Changes that are not committed are no part of it.")
            if change.merge_base == change.head:
                click.echo("  The base already holds HEAD, so nothing differs.")
            if not change.whole_history:
                click.echo("  This clone lacks history, so the two commits get new ids below.")
            pull = repository.open_pull(branch=local_repository.HEAD_BRANCH)
            _show_answer(deployment, pull, folder)


def _labels(repository: Repository) -> set[str]:
    """Every ``runs_on`` of the base's config, so that the one runner takes every job."""
    for path in CONFIG_PATHS:
        if content := repository.bare.read(repository.branches[repository.default_branch], path):
            with contextlib.suppress(ConfigError):
                targets = read_config(content, path).config.targets.values()
                return {target.runs_on for target in targets if target.runs_on}
    return set()


@contextlib.contextmanager
def _deployed(repository: Repository, folder: Path, env: dict[str, str]) -> Iterator[Deployment]:
    transcript.step("Starting the bot, a runner and a local fake GitHub")
    settings = env | _SETTINGS | {"TRTBOT_TRUSTED_REPOSITORIES": repository.full_name}
    with Deployment(repository.github, folder, settings) as deployment:
        deployment.add_bot()
        deployment.add_runner(_labels(repository))
        deployment.wait_until_ready()
        yield deployment


def _show_answer(deployment: Deployment, pull: PullRequest, folder: Path) -> None:
    def started() -> bool:
        return any(run.status != "queued" for run in pull.checks.values())

    def judged() -> bool:
        return all(run.conclusion for run in pull.checks.values())

    deployment.wait_for(started, "the runner to take the job", _REACTION_SECONDS)
    click.echo(f"  The runner is checking {pull.head_sha[:7]} against its base…")
    # The bot ends a job that overruns, so this limit is met only if the bot itself is stuck.
    limit = JOB_SECONDS * len(pull.checks) + _REACTION_SECONDS
    deployment.wait_for(judged, "the checks to finish", limit)
    for run in pull.checks.values():
        click.echo(f"  The verdict is posted: {run.title}")
    if not deployment.jobs_are_over():
        click.echo("  The runner is searching for a repair…")
    deployment.wait_for(deployment.jobs_are_over, "the search for a repair to end", limit)
    deployment.wait_for(deployment.is_idle, "the bot to post its answer", _REACTION_SECONDS)
    transcript.posts(pull)
    for number, run in enumerate(pull.checks.values(), 1):
        if run.details_url and (page := fetch(run.details_url)):
            (folder / f"report-{pull.head_sha[:7]}-{number}.html").write_text(page, "utf-8")
