"""Asks the user on a terminal, and elsewhere says what was chosen."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

import click

from trt_ci.render.escape import visible, visible_lines


@dataclass(frozen=True)
class Dialog:
    asks: bool = field(default_factory=lambda: sys.stdin.isatty() and sys.stderr.isatty())

    def say(self, text: str) -> None:
        click.echo(visible_lines(f"trtbot: {text}"), err=True)

    def agrees(self, action: str) -> bool:
        """Returns whether to do what an imperative phrase describes."""
        if self.asks:
            return click.confirm(visible(f"{action[0].upper()}{action[1:]}?"), True, err=True)
        self.say(f"I will {action}.")
        return True

    def pick(
        self, question: str, options: Sequence[str], default: list[int], *, or_text: bool = False
    ) -> list[int] | str:
        """Returns the places of the chosen options, or with ``or_text`` whatever else is typed."""
        if not self.asks:
            return default
        for number, option in enumerate(options, 1):
            click.echo(visible(f"  {number}. {option}"), err=True)
        usual = " ".join(str(place + 1) for place in default) or "none"
        while True:
            answer: str = click.prompt(question, usual, err=True).strip()
            if answer.lower() in ("n", "no", "none"):
                return []
            if answer.lower() in ("", "y", "yes"):
                return default
            if re.fullmatch(r"[0-9, ]+", answer):
                places = [int(number) - 1 for number in re.findall("[0-9]{1,9}", answer)]
                if all(0 <= place < len(options) for place in places):
                    return list(dict.fromkeys(places))
            elif or_text:
                return answer
            click.echo(f"Give numbers from 1 to {len(options)}, or `none`.", err=True)
