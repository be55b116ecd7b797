import os

from trt_ci.results import Note
from trt_runner.agent.workspace import Workspace, holding
from trt_runner.cache import Cache


def test_tidying_removes_a_dead_jobs_folder_and_spares_a_live_one(tmp_path):
    workspace, outside = Workspace(tmp_path / "runner"), tmp_path / "outside"
    outside.mkdir(mode=0o755)
    closed = workspace.root / "jobs/dead/head/closed"
    closed.mkdir(parents=True)
    (closed / "link").symlink_to(outside)
    closed.chmod(0)
    with workspace.job_folder() as live:
        workspace.tidy(2**30)
        assert list(workspace.root.glob("jobs/*")) == [live]
    assert not live.exists()
    assert outside.stat().st_mode & 0o777 == 0o755


def test_tidying_keeps_the_newest_that_fit_and_what_is_in_use(tmp_path):
    workspace = Workspace(tmp_path)
    for repository in range(4):
        Cache(workspace.results(repository)).put("key", Note(kind="info", message="x" * 1000))
        workspace.mirror(repository).mkdir(parents=True)
        (workspace.mirror(repository) / "pack").write_bytes(bytes(1000))
        for path in (workspace.mirror(repository), *workspace.results(repository).rglob("key")):
            os.utime(path, (repository, repository))
    with holding(workspace.mirror(0)):
        workspace.tidy(2400)
    assert [path.parts[-3] for path in tmp_path.rglob("key")] == ["3"]
    assert sorted(path.name for path in tmp_path.glob("mirrors/*")) == ["0", "3"]
