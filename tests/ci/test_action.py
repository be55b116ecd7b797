"""The GitHub Action: its own steps, the real ``trtbot check``, and the fake GitHub."""

import json
import shutil
import subprocess
from functools import partial

import flask
import numpy as np
import onnx
import pytest
from ruamel.yaml import YAML

from action.workflow import Event
from tests.support import own_tests
from tests.support.actions import ACTION, CONFIG, DEFINITION, READ, Commit, model
from tests.support.github import strict_github
from tests.support.programs import TOOLS, require


@pytest.fixture
def repository(tmp_path):
    with strict_github(tmp_path / "github") as github:
        yield github.create_repository(
            files={"trtbot.yml": CONFIG, "m.onnx": model()}, private=True
        )


def test_a_regression_fails_the_job_and_its_repair_edits_the_one_comment(repository, run):
    pull = repository.open_pull({"m.onnx": model("pixels,100%\n::error::forged")})
    job = run(pull, bash=True)
    assert job.status == 1
    [annotation] = job.commands
    assert annotation.startswith("::error file=trtbot.yml,line=2,title=m/contract/")
    assert "pixels,100%25" in annotation
    assert "1 regression in `m`" in job.summary
    page = (job.folder / "report.html").read_text()
    assert "partial run, 1 regression in m" in page
    assert f'{repository.full_name}/pull/{pull.number}"' in page
    assert 'failures="1"' in (job.folder / "junit.xml").read_text()
    [comment] = pull.bot_comments
    assert "1 regression in `m`" in comment.body
    assert f"`{pull.head_sha[:7]}` against `main`" in comment.body

    pull.comments.reverse()
    imitation = pull.comment(comment.body, by="outsider")
    pull.comments.reverse()
    pull.push({"m.onnx": model()})
    assert run(pull, trial_merge=False).status == 0
    assert pull.bot_comments == [comment]
    assert "✅" in comment.body.split("\n")[1]
    assert imitation.earlier_bodies == []


def test_own_tests_get_their_lfs_files_and_a_failure_is_annotated(repository, run):
    passes, fails = own_tests.script(a=own_tests.PASS), own_tests.script(a=own_tests.FAIL)
    script = f"if grep -x good data; then {passes}; else {fails}; fi"
    files = {"trtbot.yml": own_tests.CONFIG, "run.sh": script, "m.onnx": None}
    repository.commit(files | {"data": repository.lfs(b"good")})
    pull = repository.open_pull({"data": repository.lfs(b"bad")})
    job = run(pull, suites="tests")
    assert job.status == 1 and "1 regression in tests" in pull.bot_comments[0].body
    assert job.commands[0].startswith("::error file=run.sh,line=1,title=tests/own/t/a")


def test_an_intended_change_can_be_accepted(repository, run):
    pull = repository.open_pull({"m.onnx": model("pixels")})
    assert run(pull, accept="true").status == 0
    assert "Accepted by" in pull.bot_comments[0].body


def test_a_branch_older_than_the_config_is_checked_with_the_base_branchs(repository, run):
    repository.commit({"trtbot.yml": None, "m.onnx": None, "source": model()})
    pull = repository.open_pull({"source": model("pixels")})
    repository.commit({"trtbot.yml": f"{CONFIG}    export: cp source m.onnx\n"})
    job = run(pull, trial_merge=False)
    assert job.status == 1 and "1 regression in `m`" in job.summary


@pytest.mark.parametrize("checkout", ["trial merge", "stale trial merge", "head"])
def test_the_merge_into_bases_tip_is_checked_and_shown_on_heads_lines(repository, run, checkout):
    """Each branch passes. Main starts to use the checkpoint that the pull request replaces."""
    lfs, about = repository.lfs, "# Models\n\n\n"
    files = {"m.onnx": None, "trtbot.yml": f"{about}{CONFIG}    export: cp $(cat used) m.onnx\n"}
    repository.commit(files | {"used": "a", "a": lfs(model()), "b": lfs(model())})
    pull = repository.open_pull({"b": lfs(model("pixels"))})

    def move_main(_=None):
        longer = "# One\n# Two\n" + files["trtbot.yml"]
        repository.commit({"trtbot.yml": longer, "used": "b", "a": lfs(b"retired")})

    if checkout == "stale trial merge":
        job = run(pull, meanwhile=move_main)
    else:
        move_main()
        job = run(pull, trial_merge=checkout != "head")
    tip = repository.branches["main"]
    assert job.status == 1 and (job.report.head, job.report.base) == (pull.head_sha, tip)
    assert job.commands[0].startswith("::error file=trtbot.yml,line=5,title=m/contract/")
    assert f"/blob/{pull.head_sha}/trtbot.yml#L5" in (job.folder / "report.html").read_text()
    assert f"git checkout {pull.head_sha}" in job.summary
    assert f"--base {tip} --merge" in job.summary


def test_with_a_conflict_head_is_checked_and_another_commit_never_is(repository, run):
    pull = repository.open_pull({"m.onnx": repository.lfs(model("pixels"))})
    repository.commit({"m.onnx": repository.lfs(model("image"))})
    job = run(pull, trial_merge=False)
    assert job.status == 1 and "This branch conflicts with its base" in job.summary
    assert job.report.base == pull.base_sha

    def check_out_base(workspace):
        bare = repository.bare.path.as_uri()
        for arguments in (["fetch", bare, pull.base_sha], ["checkout", pull.base_sha]):
            subprocess.run(["git", *arguments], cwd=workspace, check=True, capture_output=True)

    job = run(pull, trial_merge=False, meanwhile=check_out_base)
    assert job.status == 2 and "lacks the pull request's commit" in job.commands[0]


def test_a_forks_read_only_token_costs_only_the_comment(repository, run):
    pull = repository.open_pull({"m.onnx": model("pixels")}, fork=True)
    job = run(pull, permissions=READ)
    assert job.status == 1
    assert "1 regression" in job.summary
    assert job.commands[0].startswith("::error file=")
    assert job.commands[1].startswith("::notice title=trtbot::No comment, since the token is read")
    assert pull.comments == []


def test_what_the_base_branch_did_meanwhile_is_no_news(repository, run):
    pull = repository.open_pull({"README.md": "Models"})
    repository.commit({"m.onnx": model("pixels")})
    job = run(pull)
    assert job.status == 0
    assert "no regression" in job.summary
    assert pull.comments == []


def test_an_export_finds_no_token_and_cannot_speak_to_the_runner(repository, run, tmp_path):
    seen = tmp_path / "seen"
    export = f"env > {seen}; echo ::error::forged; echo '##[error]forged'; exit 1"
    pull = repository.open_pull({"trtbot.yml": f"{CONFIG}    export: {json.dumps(export)}\n"})
    job = run(pull, comment="false", processes=True)
    assert "GITHUB_REPOSITORY=" in seen.read_text()
    assert job.token not in seen.read_text() + job.log
    assert "GITHUB_OUTPUT" not in seen.read_text()
    assert "forged" in job.log
    assert "##[" not in job.log
    assert all(command.startswith("::error file=trtbot.yml") for command in job.commands)
    assert pull.comments == []


def test_a_bad_input_stays_text_and_is_explained(repository, run, tmp_path):
    pull = repository.open_pull({"README.md": "Models"})
    job = run(pull, backend=f'"; touch {tmp_path}/ran; "', bash=True)
    assert job.status == 2
    assert not (tmp_path / "ran").exists()
    assert "--backend" in job.summary
    assert "no result" in pull.bot_comments[0].body


def test_a_late_run_leaves_the_comment_to_the_newer_commit(repository, run):
    pull = repository.open_pull({"README.md": "Models"})
    job = run(pull, backend="none", meanwhile=lambda _: pull.push({"README.md": "More"}))
    assert "has a newer commit" in job.log
    assert pull.comments == []


def test_pull_request_target_is_refused(repository, run):
    event = "pull_request_target"
    job = run(repository.open_pull({"README.md": "Models"}), event=event, processes=True)
    assert job.status == 2
    assert "Start the workflow on pull_request" in job.commands[0]


def test_a_merge_group_answers_for_the_entries_before_it(repository, run):
    first = repository.open_pull({"m.onnx": model("pixels")}).enqueue()
    repository.set_branch("queue", first)
    second = repository.commit({"README.md": "Models"}, branch="queue")
    group = {"merge_group": {"base_sha": first, "base_ref": "refs/heads/main"}}
    job = run(Commit(repository, second, group), event="merge_group")
    assert job.status == 1
    assert job.report.base == repository.branches["main"]

    repository.set_branch("main", second)
    assert run(Commit(repository, second, group), event="merge_group").report.base == first


def test_a_push_has_no_base_and_a_token_left_in_git_is_pointed_out(repository, run):
    def leave_token(workspace):
        key = f"http.{repository.github.web_url}/.extraheader"
        subprocess.run(["git", "config", key, "Authorization: basic x"], cwd=workspace, check=True)

    push = Commit(repository, repository.branches["main"], {})
    job = run(push, event="push", meanwhile=leave_token)
    assert "persist-credentials: false" in job.commands[0]
    assert job.report.base is None


def test_it_works_in_a_container_whose_user_does_not_own_the_workspace(repository, run):
    pull = repository.open_pull({"m.onnx": model("pixels")})
    job = run(pull, machine={"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}, processes=True)
    assert "1 regression in `m`" in job.summary


def test_a_workspace_that_git_cannot_read_is_explained_in_gits_words(repository, run):
    pull = repository.open_pull({"README.md": "Models"})
    job = run(pull, meanwhile=lambda workspace: (workspace / ".git/config").write_text("[broken"))
    assert job.status == 2
    assert "bad config line" in job.commands[0]


def test_a_later_run_reuses_the_results_of_one_that_failed(repository, run):
    pull = repository.open_pull({"m.onnx": model("pixels")})
    first, second, uncached = (
        run(pull, suites="contract shapes", cache=cache) for cache in ("true", "true", "false")
    )
    assert first.status == second.status == 1
    reused = [any(each.reused for each in job.report.results) for job in (first, second, uncached)]
    assert reused == [False, True, False]
    assert uncached.saved == []


def with_external_data(location):
    parsed = onnx.load_from_string(model())
    weight = onnx.numpy_helper.from_array(np.ones(2, np.float32), "w")
    content = weight.raw_data
    onnx.external_data_helper.set_external_data(weight, location)
    weight.ClearField("raw_data")
    parsed.graph.initializer.append(weight)
    parsed.graph.node[0].CopyFrom(onnx.helper.make_node("Add", ["x", "w"], ["y"]))
    return parsed.SerializeToString(), content


@pytest.fixture
def downloads(monkeypatch):
    """Gives the contents of the LFS objects that were served since the last look."""
    served, send_file = [], flask.send_file

    def send(path, *arguments):
        served.append(path.read_bytes())
        return send_file(path, *arguments)

    def look():
        found, served[:] = sorted(served), []
        return found

    monkeypatch.setattr(flask, "send_file", send)
    return look


def test_only_the_lfs_objects_that_the_check_reads_are_downloaded_and_only_once(
    repository, run, downloads
):
    repository.private, run = False, partial(run, processes=True)
    lfs, (graph, weights) = repository.lfs, with_external_data("weights/w.bin")
    repository.commit({"m.onnx": lfs(model()), "video.mp4": lfs(b"old"), "x.onnx": lfs(b"other")})
    pull = repository.open_pull(
        {"m.onnx": lfs(graph), "weights/w.bin": lfs(weights), "video.mp4": lfs(b"new")}
    )
    job = run(pull)
    assert {(each.status, each.base.status) for each in job.report.results if each.base} == {
        ("passed", "passed")
    }
    assert downloads() == sorted([model(), graph, weights])

    pull.push({"m.onnx": lfs(model("pixels"))})
    job = run(pull)
    assert "1 regression" in job.summary
    assert downloads() == [model("pixels")]
    [kept] = [folder for folder in job.saved if folder.name.startswith("trtbot-lfs-")]
    assert {path.read_bytes() for path in kept.glob("objects/*/*/*")} == {model(), model("pixels")}


@pytest.mark.parametrize(
    ("depends_on", "patterns", "more"),
    [
        (["source/*"], "", [b"video"]),
        ([], "a.txt, source/", []),
        (["source/**/*.bin"], "a.txt", []),
    ],
)
def test_an_export_gets_all_lfs_objects_unless_the_workflow_names_some(
    repository, run, downloads, depends_on, patterns, more
):
    files = {"source/m.bin": repository.lfs(model()), "video.mp4": repository.lfs(b"video")}
    config = f"{CONFIG}    export: cp source/* m.onnx\n    depends_on: {depends_on}\n"
    pull = repository.open_pull(files | {"trtbot.yml": config})
    assert run(pull, lfs=patterns).status == 0
    assert downloads() == sorted([model(), *more])


def test_an_export_that_would_do_without_an_lfs_file_beyond_depends_on_gets_it(repository, run):
    export = "grep -q new choice && cp new m.onnx || cp old m.onnx"
    config = f"{CONFIG}    export: {export}\n    depends_on: [old, new]\n"
    files = {"m.onnx": None, "old": model(), "new": model("pixels")}
    repository.commit(files | {"trtbot.yml": config, "choice": repository.lfs(b"old")})
    job = run(repository.open_pull({"choice": repository.lfs(b"new")}))
    assert job.status == 1 and "1 regression in `m`" in job.summary


def test_an_lfs_object_that_is_missing_or_damaged_is_named(repository, run):
    pull = repository.open_pull({"m.onnx": repository.lfs(model("pixels"))})
    [stored] = repository.lfs_objects.values()
    stored.write_bytes(b"damaged")
    assert "arrived damaged" in run(pull).commands[0]
    repository.lfs_objects.clear()
    assert "is a Git LFS pointer" in run(pull).summary


@pytest.mark.parametrize(("models", "last"), [(6, "m5/contract/"), (12, "has the rest: m")])
def test_no_failure_is_lost_to_the_limit_of_ten_annotations(repository, run, models, last):
    config = "models:\n" + "".join(f"  m{n}: {{path: m.onnx}}\n" for n in range(models))
    repository.commit({"trtbot.yml": config})
    changed = onnx.load_from_string(model("pixels"))
    changed.graph.output[0].name = changed.graph.node[0].output[0] = "scores"
    job = run(repository.open_pull({"m.onnx": changed.SerializeToString()}))
    failures = [result.id for result in job.report.results if result.blocks]
    errors = [command for command in job.commands if command.startswith("::error")]
    assert len(errors) <= 10 < len(failures)
    assert last in errors[-1]
    assert all(f"m{n}/contract/" in "".join(errors) for n in range(models))


BUILD_BACKEND = """
import zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        about = "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1"
        wheel.writestr("tiny-1.dist-info/METADATA", about)
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    return "tiny-1-py3-none-any.whl"
"""


def test_the_install_ignores_an_images_pins_and_is_cached_until_the_source_changes(
    tmp_path_factory, actions_runner
):
    """The real steps and pip, on a project that needs nothing from an index."""
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(ACTION, source / "ci" / "action")
    (source / "backend.py").write_text(BUILD_BACKEND)
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (source / "constraints.txt").touch()
    (source / "image.txt").write_text("tiny==0.5\n")
    env = {"PIP_CONSTRAINT": str(source / "image.txt"), "PIP_NO_INDEX": "1"}
    first = actions_runner.install(source, env)
    assert (first.status, len(first.saved)) == (0, 1), first.log
    assert list(first.saved[0].rglob("tiny.py"))

    (source / "backend.py").write_text("raise SystemExit('pip ran')")
    second = actions_runner.install(source, env)
    assert (second.status, second.saved) == (0, [])

    (source / "ci" / "trt_ci").mkdir()
    (source / "ci" / "trt_ci" / "new.py").touch()
    third = actions_runner.install(source, env)
    assert (third.status, third.saved) == (3, [])
    assert "pip ran" in third.log and "pip could not install trtbot" in third.commands[0]


def test_the_example_names_an_artifact_for_each_job_of_a_matrix_and_downloads_no_lfs():
    checkout, *_, upload = YAML(typ="safe").load(ACTION / "example.yml")["jobs"]["check"]["steps"]
    assert "lfs" not in checkout["with"]
    assert "strategy.job-index" in upload["with"]["name"]


def test_the_example_runs_in_full_for_every_label():
    example = YAML(typ="safe").load(ACTION / "example.yml")
    assert {"synchronize", "labeled", "unlabeled"} <= {*example["on"]["pull_request"]["types"]}
    job = example["jobs"]["check"]
    assert not any("if" in each for each in (job, *job["steps"][:-1]))


def test_actionlint_accepts_the_example_and_the_steps(tmp_path):
    shutil.copytree(ACTION, tmp_path / "action")
    workflows = tmp_path / ".github" / "workflows"
    workflows.mkdir(parents=True)
    example = (ACTION / "example.yml").read_text()
    assert "OWNER/trtbot/ci/action@COMMIT" in example
    (workflows / "example.yml").write_text(
        example.replace("OWNER/trtbot/ci/action@COMMIT", "./action")
    )
    # actionlint reads only the metadata of an action, so its steps are linted as a workflow.
    steps = DEFINITION["runs"]["steps"]
    inputs = {name: {"type": "string"} for name in DEFINITION["inputs"]}
    job = {"runs-on": "ubuntu-24.04", "strategy": {"matrix": {"n": [1]}}, "steps": steps}
    workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    (workflows / "steps.yml").write_text(json.dumps(workflow))
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    actionlint = require("actionlint", TOOLS)
    linted = subprocess.run([actionlint], cwd=tmp_path, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr
    assert not any("${{" in step.get("run", "") for step in steps)


def test_an_export_is_not_reused_once_the_workflow_changes(repository, run):
    run = partial(run, processes=True)
    workflow, config = ".github/workflows/t.yml", CONFIG + "    export: cp $SOURCE m.onnx\n"
    files = {"m.onnx": None, "good": model(), "bad": "junk", workflow: "env: {SOURCE: good}"}
    repository.commit(files | {"trtbot.yml": f"{config}    depends_on: [good, bad]\n"})
    pull = repository.open_pull({"README.md": "Words"})
    assert run(pull, env={"SOURCE": "good"}).status == 0
    pull.push({workflow: "env: {SOURCE: bad}"})
    assert run(pull, env={"SOURCE": "bad"}).status == 3


def test_a_merge_with_commits_that_base_has_dropped_is_not_checked(repository, run):
    pull, earlier = repository.open_pull({"README.md": "Words"}), repository.branches["main"]
    repository.commit({"NEWS": "Dropped again"})
    assert run(pull, meanwhile=lambda _: repository.set_branch("main", earlier)).status == 2


@pytest.mark.parametrize("merged", [False, True])
def test_a_merged_pull_requests_cache_is_the_base_branchs(merged):
    branch = {"ref": "main", "sha": "0" * 40, "repo": {"id": 1}}
    pull = {"number": 1, "head": branch, "base": branch, "merged": merged}
    assert Event.model_validate({"pull_request": pull}).has_public_cache == merged
