"""A feed that holds earlier calls too, for a program that keeps a state in its buffers."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

Value = TypeVar("Value")
CALL = "call"
"""The key, among a batch's sizes, for the number of its last call."""
_EARLIER = re.compile(r"trtbot_call_(\d+)_(.+)")


def joined(calls: Sequence[Mapping[str, Value]]) -> dict[str, Value]:
    """Returns the last call's feed, with those of the calls before it under names of their own."""
    earlier = enumerate(calls[:-1])
    renamed = {f"trtbot_call_{n}_{name}": v for n, feed in earlier for name, v in feed.items()}
    return {**calls[-1], **renamed}


def calls_of(feed: Mapping[str, Value]) -> list[dict[str, Value]]:
    """Returns each call's own feed, in order. The first starts from the exported state."""
    earlier, last = dict[int, dict[str, Value]](), dict[str, Value]()
    for name, value in feed.items():
        if found := _EARLIER.fullmatch(name):
            earlier.setdefault(int(found[1]), {})[found[2]] = value
        else:
            last[name] = value
    return [*(earlier[number] for number in sorted(earlier)), last]
