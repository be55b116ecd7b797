"""The protocol's number, which bot and runner send in a header of each request and answer."""

import re

PROTOCOL = 2
"""Raise it when the two would misread each other, or an older runner would pass what now fails."""
HEADER = "Trtbot-Protocol"


def protocol_in(header: str | None) -> int:
    """Returns the header's number, or 0 for a program that sends none."""
    return int(header) if header and re.fullmatch(r"[0-9]{1,9}", header) else 0


def mismatch(*, bot: int, runner: int) -> str | None:
    """Returns which of the two to upgrade, or None if they can work together."""
    if bot == runner:
        return None
    older = "runner" if runner < bot else "bot"
    return f"Upgrade the {older}: the bot speaks protocol {bot}, and the runner protocol {runner}."
