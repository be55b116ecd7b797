"""Whether a runner would take jobs here, and who would get its secrets."""

from collections.abc import Iterator, Mapping

from trt_ci.errors import UsageError
from trt_runner.agent.settings import Settings
from trt_runner.commands.doctor.machine import Finding


def runner_findings(sandbox_problem: str | None, environ: Mapping[str, str]) -> Iterator[Finding]:
    """Yields the sandbox's finding, and those of a runner's settings if its token is set."""
    settings = None
    if environ.get("TRTBOT_RUNNER_TOKEN") or environ.get("TRTBOT_RUNNER_TOKEN_FILE"):
        try:
            settings = Settings.load(environ)
        except UsageError as error:
            yield Finding("settings", "broken", str(error))
    if settings and not settings.sandbox:
        text = "TRTBOT_SANDBOX is false, so repositories' code runs as this user"
        yield Finding("sandbox", "lacking", text, f"{sandbox_problem}." if sandbox_problem else "")
    elif sandbox_problem:
        text = "none, so a runner takes no job unless TRTBOT_SANDBOX is false"
        yield Finding("sandbox", "broken" if settings else "lacking", text, f"{sandbox_problem}.")
    else:
        yield Finding("sandbox", "ok", "bubblewrap works, and the trials below run inside it")
    if settings and settings.unused_credentials:
        fix = "Set it to the repositories that need them, as in acme/models,partner/*."
        yield Finding("secrets", "lacking", settings.unused_credentials, fix)
    elif settings and settings.credentials:
        yield Finding("secrets", "ok", f"for {', '.join(settings.trusted_repositories)} only")
