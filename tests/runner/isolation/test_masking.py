"""Secrets are masked however a program spells them, and other text is left alone."""

import base64
import html
import json
import re
import shlex
from urllib.parse import quote, quote_plus
from xml.sax.saxutils import escape

import pytest

from trt_ci.report import Environment, Report
from trt_ci.results import AppliedRule, Node, Reproducer, Result, Suggestion
from trt_runner.isolation.sandbox.masking import contains_secret, mask
from trt_runner.isolation.sandbox.report_masking import mask_report

AWKWARD = "p@ss/w0rd +é&<'\"\\x>?~$😀=="
TOKEN = "hf_Zk3Qw9Lm2Xc7Vb5Nn1Ty8Ui4Op6As0Df"
SPELLINGS = {
    "plain": str,
    "percent": lambda s: quote(s, safe=""),
    "percent in a path": quote,
    "percent as requests does": lambda s: quote(s, safe="!#$%&'()*+,/:;=?@[]~"),
    "percent in lower case": lambda s: re.sub("%..", lambda m: m[0].lower(), quote(s)),
    "percent twice": lambda s: quote(quote_plus(s)),
    "form": quote_plus,
    "json": lambda s: json.dumps(s)[1:-1],
    "json with slashes": lambda s: json.dumps(s, ensure_ascii=False)[1:-1].replace("/", "\\/"),
    "json twice": lambda s: json.dumps(json.dumps(s)[1:-1])[1:-1],
    "repr": lambda s: repr(s)[1:-1],
    "ascii": lambda s: ascii(s)[1:-1],
    "bytes": lambda s: repr(s.encode())[2:-1],
    "shlex": lambda s: shlex.quote(s).strip("'"),
    "set -x": lambda s: s.replace("'", "'\\''"),
    "printf %q": lambda s: re.sub(r"(\W)", r"\\\1", s),
    "html": html.escape,
    "xml": lambda s: escape(s, {"'": "&apos;"}).encode("ascii", "xmlcharrefreplace").decode(),
    "hex": lambda s: s.encode().hex(),
    "HEX": lambda s: s.encode().hex().upper(),
    "base64": lambda s: base64.b64encode(s.encode()).decode(),
}


@pytest.mark.parametrize("secret", [AWKWARD, TOKEN, "hunter2"])
def test_each_usual_spelling_is_masked(secret):
    for name, spell in SPELLINGS.items():
        text = f"got {spell(secret)} again"
        assert mask(text, [secret]) == "got *** again", name
        assert contains_secret(b"\xff\0" + text.encode(), [secret]), name


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
def test_base64_is_masked_at_any_alignment_and_over_lines(encode):
    secret = "???>>>~~~" + TOKEN * 2
    for user in ("", "a", "ab"):
        masked = mask(encode(f"{user}:{secret}\n".encode()).decode(), [secret])
        assert re.fullmatch(r".{0,4}\*\*\*.{0,5}\n?", masked), masked


def test_the_parts_that_a_program_takes_out_of_a_secret_are_masked():
    url = "https://deploy:p%40ss-word@store.test/simple?sig=Zm9vYmFy"
    shown = "https://store.test/simple refused deploy with {} and {}"
    assert mask(shown.format("p@ss-word", "Zm9vYmFy"), [url]) == shown.format("***", "***")
    assert mask("as tok-en", ["https://tok-en@store.test"]) == "as ***"
    assert mask("bad swordfish", ["robot:swordfish"]) == "bad ***"
    assert mask("bad swordfish", [base64.b64encode(b"robot:swordfish").decode()]) == "bad ***"
    lines = '{\n  "user": "robot",\n  "password": "correct-horse"\n}\n'
    assert mask('{ 2: "user": "robot", 3: correct-horse }', [lines]) == "{ 2: *** 3: *** }"
    assert mask(json.dumps(lines), [lines]) == '"***"'


def test_a_token_that_was_cut_or_overlaps_another_leaves_nothing():
    assert mask(f"{TOKEN[9:]} '{TOKEN[:14]}...{TOKEN[-13:]}'", [TOKEN]) == "*** '***...***'"
    assert mask("first-shared-last", ["first-shared", "shared-last"]) == "***"


def test_short_values_garble_no_ordinary_text():
    text = "exited with status 1 on the latest tests of [1, 3, 14711], YQ== 61 dGVz"
    assert mask(text, ["", " ", "1", "a", "on", "the", "test", "4711", "{\n}"]) == text
    assert mask("PIN=4711 user%3Atest", ["4711", "test"]) == "PIN=*** user%3A***"


def test_a_masked_report_is_valid_and_keeps_its_verdict():
    def suggestion(text):
        return Suggestion(path="a.py", start_line=1, end_line=1, replacement=text, verified=True)

    result = Result(
        id=f"m/contract/{TOKEN}",
        model="m",
        suite="contract",
        status="failed",
        evidence="static",
        change="regressed",
        message=f"It failed at {quote(AWKWARD)}.",
        nodes=[Node(name=TOKEN, operator="Relu")],
        shape={TOKEN: 2},
        rule=AppliedRule(reason="Known.", link=f"https://store.test/{TOKEN}"),
        reproducer=Reproducer(file_name="m.onnx", command="x", content=b"\x08" + TOKEN.encode()),
    )
    report = Report(
        environment=Environment(backend="ort-cpu", version="1"),
        results=[result],
        suggestions=[suggestion(TOKEN), suggestion("x = 1")],
    )
    masked = mask_report(report, [TOKEN, AWKWARD, "failed", "regressed", "static", "ort-cpu"])
    assert Report.model_validate_json(masked.model_dump_json()) == masked
    assert TOKEN not in masked.model_dump_json()
    assert (masked.exit_status, masked.environment) == (1, report.environment)
    assert masked.suggestions == [suggestion("x = 1")]
    [shown] = masked.results
    assert (shown.id, shown.message) == ("m/contract/***", "It *** at ***.")
    assert (shown.reproducer, shown.rule.link) == (None, None)
    assert mask_report(report, ["something-else"]) == report
