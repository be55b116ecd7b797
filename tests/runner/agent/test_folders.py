import os

from tests.support.small_disk import run_on_small_disk
from trt_ci.report import Note
from trt_runner.agent.folders import RunnerFolders, holding
from trt_runner.workspace.cache import Cache

DEAD_JOB = "jobs/trtbot-job-0123456789ab"
KEY = "a" * 64


def test_tidying_removes_a_dead_jobs_folder_and_spares_a_live_one(tmp_path):
    folders, outside = RunnerFolders(tmp_path / "runner"), tmp_path / "outside"
    outside.mkdir(mode=0o755)
    closed = folders.root / DEAD_JOB / "head/closed"
    closed.mkdir(parents=True)
    (closed / "link").symlink_to(outside)
    closed.chmod(0)
    with folders.job_folder() as live:
        folders.tidy(2**30)
        assert list(folders.root.glob("jobs/*")) == [live]
    assert not live.exists()
    assert outside.stat().st_mode & 0o777 == 0o755


def test_tidying_keeps_the_newest_that_fit_and_what_is_in_use(tmp_path):
    folders = RunnerFolders(tmp_path)
    for repository in range(4):
        Cache(folders.results(repository)).put(KEY, Note(kind="info", message="x" * 1000))
        folders.mirror(repository).mkdir(parents=True)
        (folders.mirror(repository) / "pack").write_bytes(bytes(1000))
        for path in (folders.mirror(repository), *folders.results(repository).rglob(KEY)):
            os.utime(path, (repository, repository))
    with holding(folders.mirror(0)):
        folders.tidy(2400)
    assert [path.parts[-3] for path in tmp_path.rglob(KEY)] == ["3"]
    assert sorted(tmp_path.glob("mirrors/*")) == [folders.mirror(0), folders.mirror(3)]


def test_tidying_removes_nothing_that_the_runner_did_not_make(tmp_path):
    folders = RunnerFolders(tmp_path / "runner")
    names = ["jobs/notes.txt", "jobs/nightly/log", "jobs/tmpab12cd34/a", "mirrors/7/HEAD"]
    names += ["mirrors/list", "results/7/scores.csv", "../elsewhere/file"]
    theirs = [folders.root / name for name in names]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    folders.mirror(1).symlink_to(tmp_path / "elsewhere")
    folders.tidy(0)
    assert [path.read_text() for path in theirs] == ["mine"] * len(names)
    assert folders.mirror(1).is_symlink()


def nest(folder, depth):
    handle = os.open(folder, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir("nested", dir_fd=handle)
        handle, parent = os.open("nested", os.O_RDONLY, dir_fd=handle), handle
        os.close(parent)
    os.close(handle)


def test_folders_nested_past_the_recursion_limit_and_the_longest_path_are_removed(tmp_path):
    folders = RunnerFolders(tmp_path)
    with folders.job_folder() as folder:
        nest(folder, 1100)
    (tmp_path / DEAD_JOB).mkdir()
    nest(tmp_path / DEAD_JOB, 1100)
    folders.tidy(2**30)
    assert list(tmp_path.glob("jobs/*")) == []


def jobs_of_many_repositories(disk):
    folders = RunnerFolders(disk)
    for repository in range(12):
        folders.mirror(repository).mkdir(parents=True)
        (folders.mirror(repository) / "pack").write_bytes(bytes(2**20))
        with folders.job_folder() as folder:
            (folder / "model.onnx").write_bytes(bytes(2 * 2**20))
        folders.tidy(20 * 2**30)
    assert folders.mirror(11).exists()


def test_on_a_volume_smaller_than_the_cache_there_is_room_for_each_job(tmp_path):
    run_on_small_disk(jobs_of_many_repositories, tmp_path / "disk", 8 * 2**20)
