"""The files that pytest, GoogleTest and CTest wrote, and what else a report may hold."""

from pathlib import Path

import pytest

from tests.support.own_tests import FAIL, PASS, xml
from trt_runner.suites.tests import junit
from trt_runner.suites.tests.junit import Reader, UnreadableError
from trt_runner.suites.tests.places import Places

PLACES = Places(
    ["plugin_test.cpp", "tests/test_plugin.py", "tests/checks.py", "tests/sub/test_broken.py"]
)


def read(content):
    reader = Reader(lambda text: text.replace("/repository/", ""))
    reader.read(content.encode() if isinstance(content, str) else content)
    return reader


def recorded(name):
    """Each test's outcome, with the line of a failure."""
    cases = read((Path(__file__).parent / f"junit/{name}.xml").read_bytes()).cases.values()
    places = {case.name: PLACES.of(case) for case in cases}
    return {
        case.name[-1]: case.outcome + (f" {at.path}:{at.line}" if (at := places[case.name]) else "")
        for case in cases
    }


def test_pytest():
    assert recorded("pytest") == {
        "tests.sub.test_broken": "error tests/sub/test_broken.py:1",
        "tests.sub.test_optional": "skipped",
        "test_passes": "passed",
        "test_fails": "failed tests/test_plugin.py:21",
        "test_in_helper": "failed tests/test_plugin.py:25",
        "test_setup": "error tests/test_plugin.py:7",
        "test_teardown": "failed tests/test_plugin.py:33",
        "test_shapes[1/2]": "passed",
        "test_shapes[a.b[0]]": "failed tests/test_plugin.py:38",
        "test_skipped": "skipped",
        "test_xfail": "xfailed",
        "test_xpass": "passed",
        "test_strict": "failed",
    }


def test_googletest():
    assert recorded("googletest") == {
        "Passes": "passed",
        "Fails": "failed plugin_test.cpp:5",
        "Skips": "skipped",
        "DISABLED_Off": "skipped",
        "Throws": "failed plugin_test.cpp:10",
        "Opens": "skipped",
        "Fit/0": "passed",
        "Fit/1": "failed plugin_test.cpp:13",
    }


def test_ctest_writes_a_test_that_it_could_not_start_as_skipped():
    assert recorded("ctest") == {
        "passes": "passed",
        "fails": "failed plugin_test.cpp:5",
        **dict.fromkeys(["crashes", "hangs", "setup"], "failed"),
        **dict.fromkeys(["skips", "skips_by_output", "disabled"], "skipped"),
        **dict.fromkeys(["not_built", "needs_setup", "needs_file"], "error"),
    }


@pytest.mark.parametrize(
    "content",
    [
        xml(é=PASS).encode("utf-16"),
        xml(é=PASS).encode("utf-8-sig"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>' + xml(é=PASS)).encode("latin-1"),
        xml(é="<system-out>\x1b[31m</system-out>").encode("utf-16"),
        '<?xml version="1.0" encoding="unheard-of"?>' + xml(é=PASS),
        '\r\n<?xml version="1.0"?>' + xml(é=PASS),
        xml(é="<system-out>\x1b[31m &#x1B; &#27; \0 BYTE</system-out>")
        .encode()
        .replace(b"BYTE", b"\xff"),
    ],
)
def test_encodings_and_characters_that_xml_forbids_are_read(content):
    assert list(read(content).cases) == [("t", "é")]


@pytest.mark.parametrize(
    ("content", "why"),
    [
        ("", "cut off"),
        (xml(a=PASS)[:-5], "cut off"),
        ("<coverage/>", "starts with <coverage>"),
        ('<!DOCTYPE a [<!ENTITY e "text">]>' + xml(a="&e;"), "DOCTYPE"),
        ('\n<?xml version="1.0"?><!DOCTYPE a [<!ENTITY e "text">]>' + xml(a="&e;"), "DOCTYPE"),
        ("<testsuite>" * 200, "nested"),
        (xml(a=PASS, b=PASS, c=PASS), "limit of 2 tests"),
        (xml(a=" " * 5000), "MiB"),
    ],
)
def test_what_is_no_report_or_too_large_is_rejected(monkeypatch, content, why):
    monkeypatch.setattr(junit, "MAX_TESTS", 2)
    monkeypatch.setattr(junit, "MAX_BYTES", 5000)
    with pytest.raises(UnreadableError, match=why):
        read(content)


def test_a_pass_of_the_same_name_hides_no_failure():
    reader = read(xml(a=FAIL))
    reader.read(xml(a=PASS).encode())
    [case] = reader.cases.values()
    assert (case.outcome, case.passes, case.failures) == ("failed", 1, 1)


def test_a_failure_outside_any_test_counts():
    [case] = read('<testsuite name="Device"><error message="none"/></testsuite>').cases.values()
    assert (case.name, case.outcome) == (("Device",), "error")


def test_names_are_the_same_in_each_run_and_long_ones_stay_apart():
    long = "x" * 5000
    names = ["a[/repository/m.onnx]", "b[0x7f3a12345678]", f"{long}1", f"{long}2"]
    found = [name for _, name in read(xml(**dict.fromkeys(names, PASS))).cases]
    assert found[:2] == ["a[m.onnx]", "b[0x…]"]
    assert len(found) == 4 and len(found[3]) <= 200
