"""Keeps names and messages from models and users as text.

GitHub finds mentions, issue references and emoji after it has parsed the Markdown, so a backslash
does not stop them. A code span does, and it leaves the word as it was for those who read the raw
text. So a word that could mean anything goes into a code span, and all others stay untouched.
"""

import re
from urllib.parse import quote

_MEANINGFUL = re.compile(
    r"""
    [\\`*~$@#]
    | <. | &\w+; | \][(\[]                      # HTML, an entity, a link
    | (?<![^\W_])(?<!_)_ | _(?![^\W_])(?!_)     # an underscore at the edge of a word
    | :// | www\. | \bGH-\d | :[\w+-]+:         # an address, an issue, an emoji
    | \b(?=\d*[a-f])[0-9a-f]{7,40}\b            # a commit
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Messages quote commands as `git lfs pull`. Such a span holds text, whoever wrote it.
_QUOTED = re.compile(r"(?<![^ ])(\(?`[^`| ](?:[^`|]*[^`| ])?`[.,;:)]*)(?![^ ])")
_BLOCK_MARKER = re.compile(r"^(?=[-+>=:\[])|^\d+(?=[.)](?: |$))")


def visible(value: str) -> str:
    """Returns one line without control characters or workflow commands, for a log."""
    line = re.sub(r"[\t\r\n]+", " ", value)
    if not line.isprintable():
        line = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
    # The runner of GitHub Actions obeys "::" at the start of a line, and "##[" anywhere in it.
    return re.sub(r"^( *):(?=:)", r"\1: ", line).replace("##[", "## [")


def visible_lines(value: str) -> str:
    """Returns each line as ``visible`` does, and keeps the line breaks."""
    return "\n".join(visible(line.expandtabs(4)) for line in re.split(r"\r?\n|\r", value))


def clip(value: str, length: int) -> str:
    return value if len(value) <= length else value[: length - 1] + "…"


def text(value: str) -> str:
    """Returns one line of Markdown that reads as ``value``, in a paragraph, heading or table."""
    parts = _QUOTED.split(" ".join(visible(value).split()))
    parts[::2] = [re.sub(r"[^ |]+|\|", _word, part) for part in parts[::2]]
    line = "".join(parts)
    return _BLOCK_MARKER.sub(lambda marker: marker[0] + "\\", line)


def code(value: str) -> str:
    """Returns one line of Markdown that shows ``value`` as code."""
    # Inside a span, an escaped bar would be right in a table and wrong anywhere else.
    return r"\|".join(_span(part) for part in visible(value).strip().split("|"))


def fenced(content: str, language: str) -> str:
    """Returns a code block that nothing in ``content`` can close."""
    fence = "`" * max(3, _longest_backticks(content) + 1)
    return "\n".join([fence + language, *([content] if content else []), fence])


def url(address: str) -> str:
    """Returns the address in a form that cannot end the link that it stands in."""
    return quote(address, safe=":/?#@!$&+,;=%", errors="replace")


def _word(found: re.Match[str]) -> str:
    word = found[0]
    if word == "|":
        return r"\|"
    if not _MEANINGFUL.search(word):
        return word
    inner = word.rstrip(".,;:)")
    return _span(inner) + word[len(inner) :]


def _span(value: str) -> str:
    if not value:
        return ""
    ticks = "`" * (_longest_backticks(value) + 1)
    padding = " " if value.strip() and {value[0], value[-1]} & {"`", " "} else ""
    return f"{ticks}{padding}{value}{padding}{ticks}"


def _longest_backticks(value: str) -> int:
    return max(map(len, re.findall("`+", value)), default=0)
