"""Finds secrets in text, in their usual encodings too, and replaces them with stars."""

import base64
import contextlib
import functools
import html.entities
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from trt_runner.isolation.sandbox.terms import Isolation

_STARS = "***"
_SHORTEST_SECRET = 4
"""Anything shorter, such as ``1`` or ``on``, is found in any text and guessed at once."""
_SHORTEST_ENCODED = 6
_SHORTEST_LINE = 8
"""Also the length below which a plain word or number counts only where it stands alone."""
_ANCHOR = 6
_SHORTEST_PIECE = 12

_URL_USER = re.compile(r"://([^\s/:@]*)(?::(\S*))?@")
_ASSIGNED = re.compile(
    r"""(?i)(?:token|secret|key|password|passwd|pwd|sig|signature)["']?(?:\s*[=:]\s*|\s+)"""
    r"""["']?([^\s"'&;,]{6,})"""
)
_AFTER_PREFIX = re.compile(r"(?i)(?:[\w.@$-]+:(?!//)|(?:bearer|basic|token) )(\S{6,})")
_TOKEN = re.compile(r"[A-Za-z0-9_+/-]{16,}")
_OTHER_ESCAPES = {"'": ("'\\''", "'\"'\"'"), " ": ("+", "%2b"), "\n": ("\r\n",)}


def mask(text: str, secrets: Iterable[str]) -> str:
    """Returns the text with ``***`` for each of these values, however it is spelled there."""
    spans = [span for secret in secrets for span in _forms(secret).spans(text)]
    kept: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not kept:
            kept += [text[done:start], _STARS]
        done = max(done, end)
    return "".join(kept) + text[done:]


def contains_secret(content: bytes, secrets: Iterable[str]) -> bool:
    """Returns whether a file holds one of these values. It is quick, and looks for no pieces."""
    text = content.decode(errors="surrogateescape")
    return any(_forms(secret).is_in(text) for secret in secrets)


def presentable(text: str, cwd: Path, isolation: Isolation) -> str:
    """Returns a command's output without secrets, and without its folder, which is a copy."""
    return mask(text.replace(f"{cwd}/", ""), [*isolation.secrets.values(), *isolation.masked])


@dataclass(frozen=True)
class _Forms:
    """The ways in which one secret may show."""

    spellings: list[re.Pattern[str]]
    """The secret and its parts, with any of their characters escaped."""
    opaque: set[str]
    """Tokens, base64 and hex. A piece counts too, since programs wrap and shorten long values."""

    def is_in(self, text: str) -> bool:
        return any(form in text for form in self.opaque) or any(
            spelling.search(text) for spelling in self.spellings
        )

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        for spelling in self.spellings:
            yield from (found.span() for found in spelling.finditer(text))
        for form in self.opaque:
            yield from _pieces(form, text)


@functools.cache
def _forms(secret: str) -> _Forms:
    values = {secret, secret.strip(), *_credentials_in(secret)}
    values = {value for value in values if len(value.strip()) >= _SHORTEST_SECRET}
    lines = {line.strip() for line in secret.splitlines() if len(line.strip()) >= _SHORTEST_LINE}
    tokens = {token for token in _TOKEN.findall(secret) if re.search(r"\d", token)}
    encoded = {form for value in values for form in _encoded(os.fsencode(value))}
    return _Forms(
        [_spelling(value) for value in values | lines],
        tokens | {form for form in encoded if len(form) >= _SHORTEST_ENCODED},
    )


def _credentials_in(secret: str) -> Iterator[str]:
    """Yields what a program may take out of a URL, a header, a settings file or base64."""
    for user, password in _URL_USER.findall(secret):
        # A long name is a token, which some servers take with an empty or a fixed password.
        for part in (password, user if not password or len(user) >= 20 else ""):
            yield from (part, unquote(part))
    for part in _ASSIGNED.findall(secret):
        yield from (part, unquote(part))
    if found := _AFTER_PREFIX.fullmatch(secret.strip()):
        yield found[1]
    with contextlib.suppress(ValueError):
        decoded = base64.b64decode("".join(secret.split()), validate=True).decode()
        if len(decoded) >= _SHORTEST_LINE:
            yield decoded
            yield from (line for line in decoded.splitlines() if len(line) >= _SHORTEST_LINE)
            yield from _credentials_in(decoded)


def _encoded(value: bytes) -> Iterator[str]:
    """Yields hex, and base64 at each alignment less the characters that its neighbors share."""
    if len(value) >= _SHORTEST_ENCODED:
        yield from (value.hex(), value.hex().upper())
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(value).decode()
        for shift in range(3):
            text = encode(bytes(shift) + value).decode()
            yield text[(shift * 8 + 5) // 6 : (shift + len(value)) * 8 // 6]


def _spelling(value: str) -> re.Pattern[str]:
    # Each round of quoting adds backslashes, so any number of them stands for the value's own.
    pattern = "".join(map(_escapes, re.sub(r"\\+", r"\\", value)))
    if len(value) < _SHORTEST_LINE and (value.isalpha() or value.isdigit()):
        pattern = rf"(?:(?<![^\W_])|(?<=%[0-9A-Fa-f]{{2}})|(?<=\\[nrt])){pattern}(?![^\W_])"
    return re.compile(pattern)


@functools.cache
def _escapes(character: str) -> str:
    """Returns a pattern for the character as a URL, JSON, Python, a shell or XML writes it."""
    if character.isascii() and character.isalnum():
        return character
    if character == "\\":
        return r"(?i:\\|%(?:25)?5c){1,16}"
    code, raw = ord(character), os.fsencode(character)
    escaped = {json.dumps(character)[1:-1], ascii(character)[1:-1], repr(raw)[2:-1]}
    escaped |= {character, f"\\{character}", f"\\u{code:04x}", *_OTHER_ESCAPES.get(character, ())}
    name = "apos" if character == "'" else html.entities.codepoint2name.get(code)
    ways = [
        "".join(f"%(?:25)?{byte:02x}" for byte in raw),
        f"&(?:amp;)?(?:#0*{code}|#x0*{code:x}{f'|{name}' if name else ''});",
        *(
            re.escape(way).replace(r"\\", r"\\{1,7}")
            for way in sorted(escaped, key=len, reverse=True)
        ),
    ]
    return f"(?i:{'|'.join(ways)})"


def _pieces(form: str, text: str) -> Iterator[tuple[int, int]]:
    """Yields where the text has the form or a long piece of it, perhaps over several lines."""
    for offset in range(0, len(form) - _ANCHOR + 1, _ANCHOR):
        anchor, end = form[offset : offset + _ANCHOR], 0
        while (found := text.find(anchor, end)) >= 0:
            before, start = _common(form, offset - 1, text, found - 1, -1)
            after, last = _common(form, offset, text, found, 1)
            end = last + 1
            if before + after >= min(len(form), _SHORTEST_PIECE):
                yield start, end


def _common(form: str, index: int, text: str, place: int, step: int) -> tuple[int, int]:
    """Returns how many characters agree in one direction, and the text's last one that does."""
    count, last = 0, place - step
    while 0 <= index < len(form) and 0 <= place < len(text):
        if text[place] == form[index]:
            count, last, index = count + 1, place, index + step
        elif text[place] not in "\r\n":
            break
        place += step
    return count, last
