"""Reads JUnit XML as pytest, CTest and GoogleTest write it."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, get_args
from xml.parsers import expat

from trt_ci.render.escape import clip
from trt_ci.results import Record

MAX_BYTES = 64 * 2**20
MAX_TESTS = 200_000
"""Each limit is for all the files of one command together."""
_MOST_DEPTH = 100
_NAME_CHARACTERS, _REASON_CHARACTERS, _TEXT_CHARACTERS = 200, 300, 20_000

# XML forbids these, yet writers pass on whatever a test printed.
_CONTROL = re.compile(
    r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
    r"|&#0*(?:[0-8]|1[124-9]|2\d|3[01]);|&#x0*(?:[0-8bcefBCEF]|1[0-9a-fA-F]);"
)
# The name of a parametrized test may hold an object's address, which no two runs share.
_ADDRESS = re.compile(r"\b0x[0-9a-f]{12}\b")
# One test of CTest may be a whole run of GoogleTest or pytest, which only its output shows.
_PRINTED_FAILURE = re.compile(r"^(?:(?:\S+:\d+|unknown file): Failure$|FAILED \S+::)", re.M)
_VERDICTS = ("failure", "error", "skipped")

Name = tuple[str, ...]
"""A test's class, if it has one, and its own name."""
Outcome = Literal["failed", "error", "passed", "xfailed", "skipped"]
"""The worst first. ``error``: it could not be collected, set up or started."""


class UnreadableError(Exception):
    """Its text says what is wrong with the file."""


class Case(Record):
    """All the entries of one name."""

    name: Name
    outcome: Outcome
    reason: str = ""
    """One line."""
    text: str = ""
    """Of a failure: its traceback or output."""
    file: str = ""
    line: int = 0
    """Where the test is defined, which few writers give."""
    passes: int = 0
    failures: int = 0
    """The places that fail: each entry's failed assertions or subtests, and at least one."""
    runs: int = 0
    """The entries that were not skipped."""

    @property
    def fails(self) -> bool:
        return self.failures > 0


@dataclass
class _Entry:
    attributes: dict[str, str]
    depth: int
    verdicts: dict[str, dict[str, str]] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    failures: int = 0
    printed_failures: int = 0
    last_line: str = ""
    """Of its output so far, which arrives in pieces."""


class Reader:
    """Gathers the tests of several files, and builds no tree of any."""

    def __init__(self, clean: Callable[[str], str] = str) -> None:
        """``clean`` takes out of a text what belongs to this one run."""
        self.cases: dict[Name, Case] = {}
        self.interrupted = False
        """A file shows that its writer gave up before the last test."""
        self.room = MAX_BYTES
        self._clean = clean
        self._entries = 0
        self._open: list[tuple[str, dict[str, str]]] = []
        self._entry: _Entry | None = None

    def read(self, content: bytes) -> None:
        """Adds the tests of one file. Raises ``UnreadableError``."""
        self.room -= len(content)
        if self.room < 0:
            raise UnreadableError(f"it passes the limit of {MAX_BYTES // 2**20} MiB for a command")
        parser = _parser()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        try:
            parser.Parse(_without_forbidden_characters(content), True)
        except expat.ExpatError as error:
            raise UnreadableError(f"it is cut off or is not XML ({error})") from None

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open and tag not in ("testsuites", "testsuite"):
            raise UnreadableError(f"it starts with <{tag[:40]}>, and JUnit with <testsuite>")
        if len(self._open) >= _MOST_DEPTH:
            raise UnreadableError(f"it is nested more than {_MOST_DEPTH} deep")
        if self._entry is None and tag in ("testcase", "failure", "error"):
            # A failure outside any test is that of its suite's set-up.
            self._entry = _Entry(attributes if tag == "testcase" else {}, len(self._open))
        if self._entry and tag in _VERDICTS:
            self._entry.verdicts.setdefault(tag, attributes)
            self._entry.failures += tag != "skipped"
        self._open.append((tag, attributes))

    def _text(self, text: str) -> None:
        if self._entry and self._open[-1][0] == "system-out":
            lines, _, rest = (self._entry.last_line + text).rpartition("\n")
            self._entry.printed_failures += len(_PRINTED_FAILURE.findall(lines))
            self._entry.last_line = rest[:_REASON_CHARACTERS]
        if self._entry and (tag := self._open[-1][0]) in (*_VERDICTS, "system-out"):
            whole = self._entry.texts.get(tag, "") + text
            half = _TEXT_CHARACTERS // 2
            cut = len(whole) > _TEXT_CHARACTERS
            self._entry.texts[tag] = f"{whole[:half]}\n{whole[-half:]}" if cut else whole

    def _end(self, tag: str) -> None:
        self._open.pop()
        if (entry := self._entry) is None:
            return
        if tag in entry.texts:
            entry.texts[tag] += "\n"
        if len(self._open) == entry.depth:
            self._entry = None
            self._add(entry)

    def _add(self, entry: _Entry) -> None:
        self._entries += 1
        if self._entries > MAX_TESTS:
            raise UnreadableError(f"it passes the limit of {MAX_TESTS:,} tests for a command")
        attributes, outcome = entry.attributes, _outcome(entry)
        parts = [attributes.get("classname", "").strip(), attributes.get("name", "").strip()]
        # pytest leaves an entry with no name for the test that an interrupt met.
        if parts == ["pytest", "internal"] or not (any(parts) or entry.verdicts):
            self.interrupted = True
            return
        suite = self._open[-1][1].get("name") or "set-up"
        name = tuple(map(self._name, dict.fromkeys(filter(None, parts)) or [suite]))
        tag = next((tag for tag in _VERDICTS if tag in entry.verdicts), "")
        fails = outcome in ("failed", "error")
        # CTest gives a failure no words but the test's output.
        text = entry.texts.get(tag, "").strip() or entry.texts.get("system-out", "").strip()
        line = attributes.get("line", "")
        case = Case(
            name=name,
            outcome=outcome,
            reason=_reason(self._clean(entry.verdicts.get(tag, {}).get("message", ""))),
            text=self._clean(text) if fails else "",
            file=self._clean(attributes.get("file", "")) if fails else "",
            # pytest counts from 0, and GoogleTest, which also gives a result, from 1.
            line=int(line) + ("result" not in attributes) if re.fullmatch(r"\d{1,8}", line) else 0,
            passes=int(outcome == "passed"),
            failures=max(1, entry.failures, entry.printed_failures) if fails else 0,
            runs=int(fails or outcome == "passed"),
        )
        self.cases[name] = _merged(self.cases[name], case) if name in self.cases else case

    def _name(self, given: str) -> str:
        name = _ADDRESS.sub("0x…", " ".join(self._clean(given).splitlines()))
        if len(name) <= _NAME_CHARACTERS:
            return name
        return f"{name[: _NAME_CHARACTERS - 9]}…{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _parser() -> expat.XMLParserType:
    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = _reject_doctype
    return parser


def _without_forbidden_characters(content: bytes) -> bytes | str:
    """Returns valid XML as it is, for the parser to decode. Other bytes become cleaned text."""
    try:
        _parser().Parse(content, True)
    except (expat.ExpatError, LookupError, ValueError):
        text = content.decode(json.detect_encoding(content), "replace")
        return _CONTROL.sub("\ufffd", text).lstrip()
    return content


def _reject_doctype(*declaration: object) -> None:
    raise UnreadableError("it has a DOCTYPE, whose entities trtbot does not expand")


def _outcome(entry: _Entry) -> Outcome:
    attributes, verdicts = entry.attributes, entry.verdicts
    status = attributes.get("status", "").lower()
    if "failure" in verdicts or (status in ("fail", "failed") and "error" not in verdicts):
        return "failed"
    if "error" in verdicts or status == "error":
        return "error"
    if (skipped := verdicts.get("skipped")) is None:
        return "skipped" if status in ("notrun", "disabled", "skipped") else "passed"
    # CTest also writes as skipped a test that it could not start, and counts that as failed.
    of_ctest = status == "notrun" and attributes.get("name") == attributes.get("classname")
    if of_ctest and not skipped.get("message", "").startswith(("SKIP_", "Disabled")):
        return "error"
    return "xfailed" if skipped.get("type") == "pytest.xfail" else "skipped"


def _reason(message: str) -> str:
    """Returns the message as one line, less the first line of GoogleTest's, which is a place."""
    words = re.sub(r"\A(?:\S+:\d+|unknown file)(?:\n|\Z)", "", message[:_TEXT_CHARACTERS])
    return clip(" ".join(words.split()), _REASON_CHARACTERS)


def _merged(first: Case, second: Case) -> Case:
    worse = min(first, second, key=lambda case: get_args(Outcome).index(case.outcome))
    counts = ("passes", "failures", "runs")
    return worse.but(**{key: getattr(first, key) + getattr(second, key) for key in counts})
