"""Keeps secrets out of what a command printed."""

from pathlib import Path

from trt_runner.isolation.sandbox.terms import Isolation


def presentable(text: str, cwd: Path, isolation: Isolation) -> str:
    """A command's words without secrets or its folder, a copy whose name tells a reader nothing."""
    text = text.replace(f"{cwd}/", "")
    for secret in sorted(isolation.secrets.values(), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
