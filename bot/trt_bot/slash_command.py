"""Reads ``/run-trt`` from a comment, as people type it."""

import difflib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile

from markdown_it import MarkdownIt

from trt_bot.events import COMMAND
from trt_ci.protocol.messages import Selection
from trt_ci.vocabulary import SUITES

KEYWORDS = ("accept", "cancel", "help", "fresh")
_LINE = re.compile(rf"^[^\S\n]*{COMMAND}(?![\w/-])[:,]?(.*)$", re.IGNORECASE | re.MULTILINE)
_CODE_OR_HIDDEN = re.compile(r"(?<!`)(`+)(?!`)[^`]*\1|<!--.*?(?:-->|\Z)", re.DOTALL)
_REMARK = re.compile(r"\s(?:-+\s|[#(@:–—]|//)|[.!?;](?:\s|$)")
_COURTESY = frozenset(
    ["please", "pls", "thanks", "thank", "you", "again", "now", "and", "check", "run", "this", "it"]
)
_STARTS_REMARK = frozenset(["after", "as", "because", "i", "once", "since", "so", "to", "we"])


@dataclass(frozen=True)
class Command:
    verb: str
    """``run``, ``accept``, ``cancel`` or ``help``."""
    selection: Selection
    sha: str | None
    """The commit that it approves, perhaps abbreviated."""


@dataclass(frozen=True)
class Mistake:
    word: str
    meant: str | None


def find_words(comment: str) -> list[str] | None:
    """Returns the command's arguments, without the remark that may follow them."""
    if (line := _find_line(comment)) is None:
        return None
    arguments = _REMARK.split(line, maxsplit=1)[0].replace(",", " ")
    words = (word.strip("`'\"") for word in arguments.split())
    return list(takewhile(lambda w: w.lower() not in _STARTS_REMARK, filter(None, words)))


def may_mean_less(comment: str, selection: Selection, models: Collection[str]) -> bool:
    """Whether the line is a question, or its remark names a model or suite that it does not."""
    line = _find_line(comment) or ""
    others = {*models, *SUITES} - {*selection.models, *selection.suites}
    named = (rf"(?<![\w-]){re.escape(name)}(?![\w-])" for name in others)
    return "?" in line or any(re.search(name, line, re.IGNORECASE) for name in named)


def _find_line(comment: str) -> str | None:
    """Returns the rest of the first line that the command starts, outside quotes and code."""
    tokens = MarkdownIt("commonmark").disable("inline").parse(comment.lstrip("\ufeff"))
    for token in tokens:
        if token.type != "inline" or token.level != 1:
            continue
        hidden = [match.span() for match in _CODE_OR_HIDDEN.finditer(token.content)]
        for line in _LINE.finditer(token.content):
            if not any(start < line.start() < end for start, end in hidden):
                return line[1]
    return None


def may_name_models(words: Sequence[str]) -> bool:
    return any(word.lower() not in (*KEYWORDS, *SUITES) and not _is_sha(word) for word in words)


def interpret(words: Sequence[str], models: Collection[str] | None) -> Command | Mistake:
    """Returns what the words ask for. With ``models`` None, the runner judges their names."""
    by_lower = {name.lower(): name for name in models or ()}
    lowered = [word.lower() for word in words]
    chosen, sha = [], None
    for word, lower in zip(words, lowered, strict=True):
        if lower in KEYWORDS or lower in SUITES:
            continue
        if lower in by_lower:
            chosen.append(word if word in (models or ()) else by_lower[lower])
        elif _is_sha(word):
            sha = lower
        elif lower in _COURTESY:
            continue
        elif models is None:
            chosen.append(word)
        else:
            close = difflib.get_close_matches(lower[:100], [*KEYWORDS, *SUITES, *models], n=1)
            return Mistake(word, close[0] if close else None)
    selection = Selection(
        suites=[suite for suite in SUITES if suite in lowered],
        models=list(dict.fromkeys(chosen)),
        fresh="fresh" in lowered,
    )
    return Command(
        next((v for v in ("help", "cancel", "accept") if v in lowered), "run"), selection, sha
    )


def _is_sha(word: str) -> bool:
    return re.fullmatch(r"[0-9a-fA-F]{7,64}", word) is not None
