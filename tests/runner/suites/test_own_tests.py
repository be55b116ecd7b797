"""A repository's own tests, through the command."""

import json
from pathlib import Path

import pytest

from tests.support.gpu import without_gpu
from tests.support.markdown import Page
from tests.support.own_tests import CONFIG, FAIL, PASS, SKIP, TESTS, script, xml
from tests.support.repository import BATCH, assert_quiet, by_id, having, healthy, only_failure
from trt_ci.acceptance import accept_all, bindable
from trt_ci.protocol.messages import MAX_UPLOAD_BYTES
from trt_ci.render.check_run import annotations
from trt_ci.render.comment import COMMENT_LIMIT, TargetView, render_comment
from trt_ci.render.formats import FORMATS, render
from trt_runner.backends.gpu import Gpu
from trt_runner.suites.tests import comparison

pytestmark = without_gpu
GREEN = script(a=PASS)
ERROR = '<error message="collection failure"/>'


@pytest.fixture(autouse=True)
def no_layer_over_an_active_python(monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)


@pytest.fixture
def change(repo):
    def check(before, after, **top):
        repo.write("trtbot.yml", json.dumps({"tests": TESTS} | top))
        return repo.write("run.sh", before).commit().write("run.sh", after).check("main")

    return check


@pytest.fixture
def in_turn(tmp_path):
    """A script that is another one the second time."""
    mark = tmp_path / "ran"
    return lambda first, second: f"if [ -e {mark} ]; then {second}; else touch {mark}; {first}; fi"


@pytest.fixture
def gpu(monkeypatch):
    for module in ("run", "sides", "environments"):
        monkeypatch.setattr(f"trt_runner.check.{module}.find_gpu", lambda: Gpu("NVIDIA L4", 13000))


def runs(repo):
    return [step for step in repo.steps if "tests/" in step]


def rule(match, action="xfail", **when):
    return {"match": match, "action": action, "reason": "known", "when": when}


@pytest.mark.slow
def test_a_test_that_starts_to_fail_blocks_and_one_that_failed_before_does_not(repo, change):
    report = change(script(test_old=FAIL, test_int8=PASS), script(test_old=FAIL, test_int8=FAIL))
    [failure] = [result for result in report.results if result.blocks]
    assert (failure.id, failure.evidence) == ("tests/own/t/test_int8", "cpu")
    assert "test_int8" in failure.message and "both of two runs" in failure.message
    assert render(report, "text").endswith("trtbot: 1 regression in tests\n")

    repo.write("run.sh", script(test_old=FAIL, test_int8=PASS, test_new=PASS))
    done = repo.invoke("--base", "main")
    assert done.returncode == 0 and "head: tests/own, once more" not in done.stderr
    assert "no backend was started" in done.stdout
    assert "no regression, but 1 failure as on base (CPU only)" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "printed"),
    [("sh run.sh", "!!! stopping after 1 failures !!!"), ("sh run.sh --stop-on-failure", "")],
)
def test_a_command_that_stops_at_a_known_failure_is_incomplete(change, run, printed):
    stops = script(f"echo '{printed}'; exit 1", old=FAIL)
    report = change(stops, f"{stops} # edited", tests={"own": TESTS["own"] | {"run": run}})
    assert report.exit_status == 3 and "after it did not run" in by_id(report, "tests/own").message


@pytest.mark.slow
def test_pytest_runs_each_sides_own_code_and_the_failing_line_is_annotated(repo, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", str(repo.root / "src"))
    tests = {"unit": {"run": "pytest --junitxml=out.xml", "junit": "out.xml"}}
    repo.write("trtbot.yml", json.dumps({"tests": tests})).write("src/sizes.py", "SIZE = 4")
    repo.write("t/test_a.py", "import sizes\ndef test_size():\n    assert sizes.SIZE == 4\n")
    report = repo.commit().write("src/sizes.py", "SIZE = 5").check("main")
    [note] = annotations(report)
    assert (note.path, note.start_line) == ("t/test_a.py", 3) and "5 == 4" in note.message
    assert only_failure(report).base.status == "passed"
    assert repo.git("status", "--short", "--ignored") == " M src/sizes.py\n"

    repo.write("t/test_a.py", "def test_size(): pass\ndef test_b(): raise KeyboardInterrupt\n")
    assert "interrupted" in only_failure(repo.check("main")).message


@pytest.mark.slow
def test_tests_that_vanish_or_stop_running_block_until_accepted(change):
    xfail = '<skipped type="pytest.xfail"/>'
    before = script(a=PASS, gone=PASS, bad=FAIL, off=PASS, hidden=FAIL, marked=PASS, idle=SKIP)
    report = change(before, script(a=PASS, off=SKIP, hidden=SKIP, marked=xfail))
    assert report.outcome == "failed" and accept_all(report, "me").outcome == "passed"
    assert {result.detail[-1]: result.summary for result, _ in bindable(report, "t")} == {
        "gone": "vanished",
        "bad": "vanished",
        "off": "now skipped",
        "hidden": "now skipped",
        "marked": "now expected to fail",
    }
    assert not any(result.change == "fixed" for result in report.results)
    comment = render(report, "markdown")
    assert "checks less than base in 5 places" in comment and "t.gone passed on base" in comment


@pytest.mark.slow
def test_a_test_that_moved_or_was_reworded_is_only_shown(change):
    before = script(test_int8=PASS, test_load=PASS, test_fp16=PASS)
    after = script(test_int8_engine=PASS, test_load=PASS, test_bf16=PASS)
    report = change(before, after.replace('"t" name="test_load', '"other" name="test_load'))
    assert {r.detail[-1] for r in having(report, "warned")} == {"test_int8", "test_load"}
    assert only_failure(report).id == "tests/own/t/test_fp16"


@pytest.mark.slow
def test_known_failures_alone_are_not_green(change):
    assert change(script(a=FAIL), script(a=FAIL)).outcome == "incomplete"
    assert change(GREEN, script(a=FAIL), rules=[rule("tests/*")]).outcome == "incomplete"


@pytest.mark.slow
@pytest.mark.parametrize("second", [script(a=PASS, b=PASS), "exit 2"])
def test_base_excuses_only_a_failure_that_it_repeats(change, in_turn, second):
    failing = script(a=PASS, b=FAIL)
    assert by_id(change(in_turn(failing, second), failing), "tests/own/t/b").blocks


@pytest.mark.slow
def test_a_base_that_broke_by_chance_still_shows_what_head_lost(change, in_turn):
    report = change(in_turn("exit 2", script(a=PASS, b=PASS)), GREEN)
    assert only_failure(report).summary == "vanished"


@pytest.mark.slow
@pytest.mark.parametrize(
    "place", [FAIL, "<failure/><system-out>" + "a.cpp:5: Failure\n" * 2 + "</system-out>"]
)
def test_a_known_failure_does_not_cover_more_places(repo, change, place):
    report = change(script(a=PASS, b=place), script(a=PASS, b=place * 2))
    assert by_id(report, "tests/own/t/b").blocks and "places" in only_failure(report).message
    assert repo.commit().write("run.sh", script(a=PASS, b=place)).check("main").exit_status == 0


@pytest.mark.slow
def test_a_repair_is_shown_and_a_repaired_collection_has_not_vanished(change):
    before = script(a=FAIL, module=ERROR).replace('classname="t" name="module"', 'name="module"')
    report = change(before, script(a=PASS, b=PASS))
    assert_quiet(report)
    assert by_id(report, "tests/own/t/a").change == "fixed"


@pytest.mark.slow
def test_a_failure_that_passes_the_second_time_is_flaky(change, in_turn):
    first, second = script(a=FAIL, b=PASS), script(a=PASS, b=FAIL, c=PASS)
    report = change(script(a=PASS, b=PASS, c=PASS), in_turn(first, second))
    assert report.outcome == "passed"
    assert {r.detail[-1]: r.summary for r in having(report, "warned")} == dict.fromkeys(
        "ab", "flaky"
    )


@pytest.mark.slow
@pytest.mark.parametrize("second", [script(a=SKIP, b=PASS), script("exit 1", a=PASS), "exit 0"])
def test_only_a_pass_in_a_whole_run_makes_a_failure_flaky(change, in_turn, second):
    assert only_failure(change(GREEN, in_turn(script(a=FAIL), second))).id == "tests/own/t/a"


@pytest.mark.slow
def test_the_second_run_does_not_find_what_the_first_left(change):
    assert change(GREEN, f"[ -e made ] && {{ {GREEN}; }}; touch made; {script(a=FAIL)}").exit_status


@pytest.mark.slow
@pytest.mark.parametrize(
    ("after", "words"),
    [
        ("echo no driver; exit 2", "no driver"),
        ("true", "did not write the report out.xml"),
        (script(), "no test"),
        (script(a=SKIP), "each is skipped"),
        (script("exit 1", a=PASS), "shows no failure"),
        (script("kill -SEGV $$", a=PASS), "did not finish"),
        ("echo '<testsuite><testcase' > out.xml", "cut off"),
        ("mkfifo out.xml", "not a file"),
        ("ln -s OUTSIDE out.xml", "not a file inside"),
    ],
)
def test_a_run_that_is_not_whole_is_never_green(repo, change, tmp_path, after, words):
    (tmp_path / "outside.xml").write_text(xml(a=PASS))
    repo.write("out.xml", xml(a=PASS))
    after = after.replace("OUTSIDE", str(tmp_path / "outside.xml"))
    report = change(GREEN, after, rules=[rule("tests/own/t/other")])
    assert words in only_failure(report).message
    assert not [r for r in having(report, "warned") if r.change != "unchanged"]
    assert repo.commit().check("main").outcome == "incomplete"


@pytest.mark.slow
def test_a_collection_error_on_both_sides_is_not_a_known_failure(change):
    assert change(script(module=ERROR), script(module=ERROR)).outcome == "incomplete"


@pytest.mark.slow
@pytest.mark.parametrize(
    "after", [script("exit 3", a=FAIL, b=PASS), script("sh -c 'kill -ABRT $$'; exit 1", a=FAIL)]
)
def test_a_known_failure_does_not_cover_a_crash(change, after):
    assert by_id(change(script(a=FAIL, b=PASS), after), "tests/own").blocks


@pytest.mark.slow
def test_a_known_failure_does_not_cover_its_namesake(change):
    twice = script(a=FAIL + '</testcase><testcase classname="t" name="a">' + FAIL)
    assert change(twice.replace(FAIL, "", 1), twice).outcome == "failed"


@pytest.mark.slow
def test_the_time_limit_is_an_error(change, monkeypatch):
    monkeypatch.setenv("TRTBOT_TIME_LIMIT", "1")
    [error] = having(change(GREEN, "sleep 60"), "error")
    assert "time limit of 1 s" in error.message


@pytest.mark.slow
def test_a_broken_base_excuses_nothing_and_does_not_block_its_repair(repo, change):
    report = change("exit 2", GREEN)
    assert report.outcome == "passed" and "would not show" in having(report, "warned")[0].message
    assert repo.write("run.sh", script(a=FAIL)).check("main").outcome == "failed"


@pytest.mark.slow
def test_several_reports_are_read_and_each_name_must_be_written(repo, change):
    tests = {"own": {"run": "sh run.sh", "junit": ["out.xml", "reports/*.xml"]}}
    repo.write("reports/committed.xml", xml(stale=FAIL))
    both = f"echo '{xml(b=PASS)}' > reports/b.xml; {GREEN}"
    assert "reports/*.xml" in only_failure(change(both, GREEN, tests=tests)).message
    report = repo.write("run.sh", both).check("main")
    assert [result.detail[-1] for result in report.results] == ["own", "a", "b"]


@pytest.mark.slow
def test_tests_get_what_prepare_and_exports_made_and_cannot_change_the_model(repo):
    top = {"tests": TESTS, "prepare": "echo 1 > weights"}
    repo.write("source", healthy()).configure(top, dims=BATCH, export="cp source m.onnx")
    repo.write("run.sh", f"rm weights m.onnx && {{ {GREEN}; }}").commit()
    report = repo.check("main", backend="ort-cpu")
    assert report.outcome == "passed" and by_id(report, "tests/own/t/a").status == "passed"
    repo.check("main", backend="ort-cpu", models=["m"])
    assert not runs(repo)


@pytest.mark.slow
def test_a_failed_prepare_is_named(change):
    assert "prepare" in having(change(GREEN, GREEN, prepare="false"), "error")[0].message


@pytest.mark.slow
def test_rules_go_by_tensorrt_version_and_gpu_and_stale_ones_are_flagged(repo, change):
    rules = [
        rule("tests/own/t/a", tensorrt="<10.8"),
        rule("*/b", "skip", gpu=False),
        rule("*/c", tensorrt=">=10.8"),
        rule("*/d", gpu="L4"),
        rule("*/fine"),
        rule("*/misspelled"),
    ]
    before = script(**dict.fromkeys([*"abcd", "fine"], PASS))
    after = script(**dict.fromkeys("abcd", FAIL), fine=PASS)
    report = change(before, after, rules=rules, targets={"orin": {"tensorrt": "10.3"}})
    statuses = [by_id(report, f"tests/own/t/{name}").status for name in "abcd"]
    assert statuses == ["xfailed", "skipped", "failed", "failed"]
    stale = [result.summary for result in having(report, "warned")]
    assert stale == ["*/fine now passes", "*/misspelled matches nothing"]


@pytest.mark.slow
def test_a_rule_expects_failures_and_never_a_crash(change):
    assert change(GREEN, "exit 2", rules=[rule("tests/*")]).outcome == "failed"


@pytest.mark.slow
def test_a_rule_spares_the_second_run_or_the_whole_command(repo, change):
    report = change(script(a=PASS, b=PASS), script(a=FAIL, b=PASS), rules=[rule("*/a")])
    assert report.outcome == "passed"
    assert runs(repo) == ["head: tests/own", "base: tests/own"]
    repo.write("trtbot.yml", json.dumps({"tests": TESTS, "rules": [rule("tests/own", "skip")]}))
    assert by_id(repo.check("main"), "config/rules/tests/own").blocks and runs(repo)
    assert repo.commit().check("main").outcome == "passed" and not runs(repo)


@pytest.mark.slow
def test_a_remembered_base_only_spares_a_run_that_could_tell_nothing(repo, change, tmp_path):
    (tmp_path / "machine").mkdir()
    broken = tmp_path / "machine/broken"
    both = f"if [ -e {broken} ]; then {script(a=FAIL, b=PASS)}; else {script(a=PASS, b=PASS)}; fi"
    change(both, both)
    assert not repo.check("main").newsworthy and runs(repo) == ["head: tests/own"]
    broken.touch()
    assert only_failure(repo.check("main")).change == "unchanged"
    broken.unlink()
    assert only_failure(repo.write("run.sh", script(a=FAIL, b=PASS)).check("main")).blocks


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tests", "lost"),
    [
        ({}, ["config/tests/own"]),
        ({"own": {"run": script(a=FAIL, c=PASS), "junit": "out.xml"}}, ["tests/own/t/b"]),
        ({"own": {"run": "sh run.sh -v", "junit": "*.xml"}}, []),
        ({"renamed": TESTS["own"]}, []),
    ],
)
def test_a_config_that_tests_less_blocks(repo, tests, lost):
    repo.write("trtbot.yml", CONFIG).write("run.sh", script(a=FAIL, b=PASS)).commit()
    report = repo.write("trtbot.yml", json.dumps({"tests": tests})).check("main")
    assert [result.id for result in report.results if result.blocks] == lost


@pytest.mark.slow
def test_asking_for_tests_where_there_are_none_is_an_error(repo):
    assert repo.commit().check(suites=["tests"]).outcome == "incomplete"


@pytest.mark.slow
def test_tests_that_all_wait_for_a_gpu_do_not_hold_back_the_target_that_has_one(change):
    targets = {"quick": {}, "l4": {"gpu": True, "needs": "quick"}}
    report = change(script(a=SKIP), script(a=SKIP), targets=targets)
    assert report.outcome == "passed" and by_id(report, "tests/own").needs_gpu
    assert not having(report, "passed")


@pytest.mark.slow
def test_with_a_gpu_they_are_executed_and_must_not_all_skip(repo, change, gpu):
    report = change(GREEN, GREEN, targets={"l4": {"gpu": True}}, rules=[rule("*/b", gpu="H100")])
    assert report.environment.gpu == "NVIDIA L4"
    assert {result.evidence for result in report.results} == {"executed"}
    assert repo.write("run.sh", script(a=SKIP)).commit().check("main").outcome == "incomplete"


@pytest.mark.slow
def test_they_do_not_stand_in_for_executing_a_changed_model(repo, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2] / "support/simulated_gpu"))
    top = {"tests": TESTS, "suites": ["load", "tests"], "targets": {"l4": {"gpu": True}}}
    repo.holding(healthy(), top, dims=BATCH).write("run.sh", GREEN)
    assert "nothing was executed" in repo.command().stdout
    assert repo.command("--suite", "tests").returncode == 0


@pytest.mark.slow
def test_their_words_stay_text(change):
    words = "&lt;script&gt;x&lt;/script&gt; @team [a](b)&#10;::error::x"
    failure = f'<failure message="{words}">{words}</failure>'
    report = change(GREEN, script(a=PASS, **{words: failure}))
    shown = {form: render(report, form) for form in FORMATS}
    assert "<script>x" not in shown["html"] + shown["junit"]
    assert "@team" not in Page(shown["markdown"]).prose and "`@team`" in shown["markdown"]
    assert not any(line.strip().startswith("::") for line in shown["text"].splitlines())


@pytest.mark.slow
def test_of_very_many_tests_the_report_keeps_those_that_matter(repo, change, monkeypatch):
    monkeypatch.setattr(comparison, "MAX_LISTED", 500)
    long = f"<failure>{'word ' * 400}</failure>"
    cases = {f"p{n}": PASS for n in range(2000)} | {f"f{n}": long for n in range(600)}
    rules = [rule("*/p1999", "skip")]
    report = change(script(**cases, z=PASS), script(**cases, z=FAIL), rules=rules)
    assert [result.id for result in report.results if result.blocks] == ["tests/own/t/z"]
    assert len(report.results) == 502 and not having(report, "warned")
    assert "601 failed, 2,000 passed; 2,100 not listed" in by_id(report, "tests/own").summary
    assert len(report.model_dump_json()) * 20 < MAX_UPLOAD_BYTES
    comment = render_comment([TargetView("t", report)], head_sha="a" * 40, base_ref="main")
    assert len(comment) < COMMENT_LIMIT and "t.z fails" in comment
