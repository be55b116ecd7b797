"""A runner fetches a job's commits, with real git, from the fake GitHub."""

import os
import shutil
import socket
import tempfile
from pathlib import Path

import pytest

from tests.bot.story import FAILS, UNSUPPORTED
from tests.fake_github.strict import GitHub
from tests.support.jobs import assignment
from trt_ci.errors import TrtbotError
from trt_ci.render.commands import reproducing
from trt_ci.results import Location
from trt_runner.workspace.git import mirror
from trt_runner.workspace.git.mirror import Mirror, credentials


@pytest.fixture
def repository(tmp_path):
    with GitHub(tmp_path / "github") as github:
        yield github.create_repository(files={"model": "base"}, private=True)


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "RETRY_SECONDS", (0,))

    def trees(job):
        into = Path(tempfile.mkdtemp(dir=tmp_path))
        head, base = Mirror(tmp_path / "mirror", job, trees.log.append).trees(into)
        head.contents.need_all()
        return head, base

    trees.log = []
    return trees


def model(tree):
    return (tree.root / "model").read_text()


def test_with_a_conflict_a_job_gets_its_exact_head_and_the_merge_base(repository, fetch):
    fork_point = repository.branches["main"]
    pull = repository.open_pull({"model": "head"})
    repository.commit({"model": "later on main"})
    job = assignment(pull)
    pull.push({"model": "later on the branch"})
    head, base = fetch(job)
    assert (head.commit, model(head), head.files) == (job.head_sha, "head", ["model"])
    assert (base.commit, model(base)) == (fork_point, "base")
    assert head.disposable and base.disposable
    assert fetch.log == []


@pytest.mark.usefixtures("any_git")
def test_a_job_gets_the_merge_and_no_unrelated_file(repository, tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "RETRY_SECONDS", (0,))
    lines = "".join(f"line {number}\n" for number in range(1, 21))
    repository.commit({"old.py": lines, "large": os.urandom(2**20), "gone": os.urandom(2**20)})
    pull = repository.open_pull({"old.py": lines.replace("line 15", "head"), "model": "head"})
    tip = repository.commit(
        {"old.py": None, "new.py": f"base\n{lines}", "large": os.urandom(2**20)}
    )
    job = assignment(pull)
    own = Mirror(tmp_path / "mirror", job, print)
    head, base = own.trees(tmp_path / "job")
    assert (base.commit, head.files) == (tip, ["gone", "large", "model", "new.py"])

    shutil.rmtree(tmp_path / "mirror")  # As when another runner prunes it.
    head.contents.need("new.py", "model")
    assert (head.root / "new.py").read_text() == "base\n" + lines.replace("line 15", "head")
    assert model(head) == "head"
    failure = UNSUPPORTED.but(location=Location(path="new.py", line=16))
    report = own.for_head(FAILS.but(results=[failure], head=head.commit, base=tip))
    assert (report.head, report.base, report.notes) == (job.head_sha, tip, [])
    assert report.results[0].location == Location(path="old.py", line=15)
    assert sum(path.stat().st_size for path in (tmp_path / "mirror").rglob("*")) < 2**19


def test_heads_lines_are_found_with_no_further_fetch(repository, tmp_path):
    pull = repository.open_pull({"README.md": "Words"})
    repository.commit({"model": "main's\nbase"})
    own = Mirror(tmp_path / "mirror", assignment(pull), print)
    own.trees(tmp_path / "job")[0].contents.need("model")
    repository.uninstall()
    failure = UNSUPPORTED.but(location=Location(path="model", line=2))
    assert own.for_head(FAILS.but(results=[failure])).results[0].location.line == 1


def test_a_conflict_is_named_in_the_report(repository, tmp_path):
    pull = repository.open_pull({"model": "head"})
    tip = repository.commit({"model": "later on main"})
    own = Mirror(tmp_path / "mirror", assignment(pull), print)
    head, base = own.trees(tmp_path / "job")
    report = own.for_head(FAILS.but(head=head.commit, base=base.commit))
    assert f"conflicts with its base at {tip[:7]}" in report.notes[0].message
    assert reproducing(report)[-1].endswith(f"--base {tip} --merge")


def test_a_baseline_has_no_base(repository, fetch):
    job = assignment(repository.open_pull({"model": "head"}), base_sha=None, pull_number=None)
    head, base = fetch(job)
    assert (model(head), base) == ("head", None)


def test_one_mirror_follows_a_force_push_and_a_deleted_fork(repository, fetch):
    pull = repository.open_pull({"model": "first"}, fork=True)
    assert model(fetch(assignment(pull))[0]) == "first"
    pull.force_push({"model": "rewritten"})
    pull.source.delete()
    assert model(fetch(assignment(pull))[0]) == "rewritten"
    assert fetch.log == []


def test_a_commit_that_is_gone_is_never_replaced_by_the_branchs_tip(repository, fetch):
    pull = repository.open_pull({"model": "first"})
    job = assignment(pull)
    pull.force_push({"model": "not approved"})
    repository.bare.git("prune")
    with pytest.raises(TrtbotError, match=f"head commit {job.head_sha[:7]} is no longer"):
        fetch(job)


def test_unrelated_histories_are_named(repository, fetch):
    orphan = repository.bare.commit([], {"model": "x"}, author="author", message="Alone")
    with pytest.raises(TrtbotError, match="shares no history"):
        fetch(assignment(repository.open_pull({"model": "head"}), head_sha=orphan))


def test_old_versions_of_a_model_are_not_downloaded(repository, fetch, tmp_path):
    repository.commit({"model": os.urandom(2**20)})
    repository.commit({"model": "base"})
    fetch(assignment(repository.open_pull({"model": "head"})))
    assert sum(path.stat().st_size for path in (tmp_path / "mirror").rglob("*")) < 2**19


def test_more_than_3000_changed_files(repository, fetch):
    pull = repository.open_pull({f"many/{number}": str(number) for number in range(3100)})
    head, _ = fetch(assignment(pull))
    assert len(head.files) == 3101
    assert (head.root / "many/3099").read_text() == "3099"


def test_a_mirror_that_a_killed_job_left_locked_fixes_itself(repository, fetch, tmp_path):
    pull = repository.open_pull({"model": "first"})
    fetch(assignment(pull))
    (tmp_path / "mirror/refs/job/head.lock").touch()
    pull.push({"model": "second"})
    assert model(fetch(assignment(pull))[0]) == "second"


def test_a_refused_token_is_an_error_that_does_not_show_it(repository, fetch):
    job = assignment(repository.open_pull({"model": "head"}), git_token="ghs_expired")
    with pytest.raises(TrtbotError, match="could not fetch commit") as caught:
        fetch(job)
    assert "ghs_expired" not in str(caught.value) + "".join(fetch.log)


def test_lfs_comes_from_the_repositorys_server_whatever_lfsconfig_says(repository, fetch):
    repository.commit({"model": repository.lfs(b"old weights")})
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        url = f"http://127.0.0.1:{decoy.getsockname()[1]}/lfs"
        config = f'[lfs]\nurl = {url}\nfetchexclude = *\n[remote "origin"]\nlfsurl = {url}\n'
        pull = repository.open_pull({"model": repository.lfs(b"weights"), ".lfsconfig": config})
        head, base = fetch(assignment(pull))
        decoy.setblocking(False)
        with pytest.raises(BlockingIOError):
            decoy.accept()
    assert (model(head), model(base)) == ("weights", "old weights")

    (head.root / "model").write_text("changed by an export")
    repository.lfs_objects.clear()
    assert model(fetch(assignment(pull))[0]) == "weights"


def test_an_lfs_object_that_was_never_pushed_stays_a_pointer(repository, fetch):
    pointer = repository.lfs(b"never pushed")
    repository.lfs_objects.clear()
    pull = repository.open_pull({"model": pointer, "other": repository.lfs(b"pushed")})
    head, _ = fetch(assignment(pull))
    assert (model(head), (head.root / "other").read_text()) == (pointer, "pushed")


def test_many_lfs_objects_arrive_whatever_netrc_says(repository, fetch, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password wrong\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    names = [str(number) for number in range(120)]
    head, _ = fetch(
        assignment(repository.open_pull({n: repository.lfs(n.encode()) for n in names}))
    )
    assert [(head.root / name).read_text() for name in names] == names


def test_a_damaged_lfs_object_is_tried_again_and_never_stored(repository, fetch, tmp_path):
    pull = repository.open_pull({"model": repository.lfs(b"weights")})
    [(oid, stored)] = repository.lfs_objects.items()
    stored.write_bytes(b"damaged")
    with pytest.raises(TrtbotError, match="arrived damaged"):
        fetch(assignment(pull))
    assert "Trying again" in fetch.log[0] and not any((tmp_path / "mirror").rglob(oid))


def test_the_token_is_on_no_command_line_and_in_no_file(repository, fetch, tmp_path, monkeypatch):
    job = assignment(repository.open_pull({"model": repository.lfs(b"weights")}))
    spy = tmp_path / "bin" / "git"
    spy.parent.mkdir()
    spy.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/lines\nexec {shutil.which("git")} "$@"\n')
    spy.chmod(0o755)
    monkeypatch.setenv("PATH", f"{spy.parent}:{os.environ['PATH']}")
    assert model(fetch(job)[0]) == "weights"
    lines = (tmp_path / "lines").read_text()
    assert " fetch " in lines and " lfs " not in lines
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert job.git_token.encode() not in written
    assert credentials(job.git_token).encode() not in written


def with_submodule(repository, parent, url, commit):
    """A commit on top of ``parent`` whose folder ``vendor`` is that commit of that repository."""
    bare, modules = repository.bare, f'[submodule "v"]\npath = vendor\nurl = {url}\n'
    plain = bare.commit([parent], {".gitmodules": modules}, author="author", message="Add")
    kept = [line for line in bare.git("ls-tree", plain).splitlines() if b"vendor" not in line]
    tree = bare.git("mktree", stdin=b"\n".join([*kept, f"160000 commit {commit}\tvendor".encode()]))
    return bare.commit_tree(tree.decode().strip(), [parent], "Point")


@pytest.mark.parametrize("private", [False, True])
def test_each_side_gets_its_submodule_from_the_same_server(repository, tmp_path, private):
    vendor = repository.github.create_repository("acme/vendor", {"model": "old"}, private=private)
    old, new = vendor.branches["main"], vendor.commit({"model": "new"})
    base = with_submodule(repository, repository.branches["main"], "../vendor.git", old)
    head = with_submodule(repository, base, vendor.clone_url, new)
    repository.set_branch("main", head)
    job = assignment(repository.open_pull({"README.md": ""}), head_sha=head, base_sha=base)
    token = assignment(vendor.open_pull({"README.md": ""})).git_token if private else ""

    trees = Mirror(tmp_path / "mirror", job, print, token).trees(tmp_path / "job")
    assert [tree.add_submodules() for tree in trees] == [[], []]
    assert [(tree.root / "vendor/model").read_text() for tree in trees] == ["new", "old"]


def test_a_pull_request_cannot_send_the_runner_to_another_server(repository, fetch):
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        url = f"http://127.0.0.1:{decoy.getsockname()[1]}/vendor.git"
        head = with_submodule(repository, repository.branches["main"], url, "1" * 40)
        repository.set_branch("main", head)
        job = assignment(repository.open_pull({"README.md": ""}), head_sha=head)
        [missing] = fetch(job)[0].add_submodules()
        decoy.setblocking(False)
        with pytest.raises(BlockingIOError):
            decoy.accept()
    assert "The submodule vendor is missing: a runner fetches only from" in missing
