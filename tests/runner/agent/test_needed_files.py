"""What a job fetches and writes, with real git, and that it still finds all."""

import hashlib
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.fake_github.strict import GitHub
from tests.support.jobs import assignment
from tests.support.repository import BATCH, healthy, normal
from trt_ci.protocol.messages import Selection
from trt_runner.agent.job import JobSpec, prepare
from trt_runner.check.run import run_check
from trt_runner.check.sides import need_files, open_sides
from trt_runner.isolation.sandbox import Isolation
from trt_runner.workspace.git.listing import walk
from trt_runner.workspace.git.program import Git
from trt_runner.workspace.side import find_config

pytestmark = pytest.mark.slow

UNRELATED = b"an unrelated object"
README = {"README.md": "Changed"}
MODEL = healthy().SerializeToString()
SERVED = """backend: "onnxruntime" max_batch_size: 8
input { name: "x" data_type: TYPE_FP32 dims: [16] }
output { name: "y" data_type: TYPE_FP32 dims: [32] }"""


def config(top=None, **settings):
    model = {"path": "m.onnx", "dims": BATCH, **settings}
    return {"trtbot.yml": json.dumps({"models": {"m": model}, **(top or {})})}


class Site:
    """One repository with unrelated files, and one runner's mirror and cache."""

    def __init__(self, github, folder):
        self.folder, self.repository = folder, github.create_repository(files={"README.md": ""})
        self.lfs, self.commit = self.repository.lfs, self.repository.commit
        attributes = "* filter=lfs export-ignore eol=crlf\n"
        self.commit({"other/a.bin": self.lfs(UNRELATED), ".gitattributes": attributes})

    def open(self, files, suites=("load",)):
        job = assignment(self.repository.open_pull(files), selection=Selection(suites=list(suites)))
        spec = JobSpec(
            assignment=job,
            mirror=self.folder / "mirror",
            cache_dir=self.folder / "cache",
            isolation=Isolation(),
            rtx_timings=False,
        )
        self.request, _ = prepare(spec, Path(tempfile.mkdtemp(dir=self.folder)))
        return self.request

    def check(self, files, suites=("load",)):
        return run_check(self.open(files, suites), print, print)

    @property
    def written(self):
        return {n for tree in (self.request.head, self.request.base) for n in walk(tree.root)[0]}

    def fetched(self, content):
        return any(
            self.folder.glob(f"mirror/lfs/objects/*/*/{hashlib.sha256(content).hexdigest()}")
        )

    @property
    def blobs(self):
        listed = Git(self.folder / "mirror").run("cat-file", "--batch-all-objects", "--batch-check")
        return listed.count(" blob ")


@pytest.fixture
def site(tmp_path):
    with GitHub(tmp_path / "github") as github:
        yield Site(github, tmp_path)


def troubles(report):
    return {r.id: r.message for r in report.results if r.status in ("failed", "error")}


def test_a_changed_model_brings_its_data_and_nothing_else(site, tmp_path):
    def saved(seed):
        options = {"save_as_external_data": True, "location": "w.data", "size_threshold": 0}
        onnx.save(healthy(seed), tmp_path / "m.onnx", **options)
        files = {f"net/{n}": site.lfs((tmp_path / n).read_bytes()) for n in ("m.onnx", "w.data")}
        (tmp_path / "w.data").unlink()
        return files

    np.savez(samples := io.BytesIO(), x=normal(4, 16).astype(np.float32))
    data = {"samples/a.npz": site.lfs(samples.getvalue()), "net/other.bin": site.lfs(UNRELATED)}
    site.commit(config(path="net/m.onnx", samples="samples", drift="forbid") | saved(0) | data)
    needed = {"trtbot.yml", "net/m.onnx", "net/w.data", "samples/a.npz"}

    # Base's results are not cached, and only the external data differs.
    assert list(troubles(site.check(saved(1), ["drift"]))) == ["m/drift"]
    assert (site.written, site.blobs) == (needed, 5)
    assert site.check(README, ["drift"]).outcome == "passed"
    assert (site.written, site.blobs) == (needed, 5)
    assert "is missing" in troubles(site.check({"net/w.data": None}))["m/load/file"]
    assert not site.fetched(UNRELATED)


def test_models_are_found_with_no_config(site):
    site.commit({"a/m.onnx": site.lfs(MODEL)})
    assert list(troubles(site.check({"b/new.onnx": "broken"}))) == ["new/load/file"]
    assert site.written == {"a/m.onnx", "b/new.onnx"}
    assert site.fetched(MODEL)
    assert not site.fetched(UNRELATED)


def test_a_triton_repository_is_seen_with_its_ensembles_and_versions(site):
    files = {"serve/net/config.pbtxt": SERVED, "serve/net/1/model.onnx": MODEL}
    site.commit(config(path="serve/net/1/model.onnx") | files | {"serve/b/1/w": "unread"})
    ensemble = """platform: "ensemble" max_batch_size: 8
    input { name: "X" data_type: TYPE_FP32 dims: 16 }
    output { name: "Y" data_type: TYPE_FP32 dims: 32 }
    ensemble_scheduling { step { model_name: "net"
      input_map { key: "wrong" value: "X" } output_map { key: "y" value: "Y" } } }"""
    assert "wrong" in str(troubles(site.check({"serve/b/config.pbtxt": ensemble}, ["contract"])))
    assert site.written == {"trtbot.yml", *files, "serve/b/config.pbtxt"}

    report = site.check({"serve/net/2/model.onnx": MODEL}, ["contract"])
    assert [r.status for r in report.results if r.detail == ["triton"]] == ["skipped"]


def test_the_files_that_a_triton_config_names_are_fetched(site):
    text = 'output { name: "y" data_type: TYPE_FP32 dims: 32 label_filename: "labels.txt" }'
    files = {"net/config.pbtxt": text, "net/1/model.onnx": MODEL, "net/labels.txt": "cat"}
    site.commit(config(path="net/1/model.onnx") | files | {"net/notes.txt": "unread"})
    report = site.check({"net/labels.txt": "dog"}, ["contract"])
    assert [r.status for r in report.results if "triton" in r.detail] == ["passed"]
    assert site.written == {"trtbot.yml", *files}


def test_a_cached_export_needs_only_what_its_key_covers(site):
    script = """import pathlib, subprocess
assert pathlib.Path("unlisted.txt").read_text() == "fine"
subprocess.check_call(["cp", "src/weights.bin", "m.onnx"])"""
    inputs = {"export.py": script, "unlisted.txt": "fine", "src/weights.bin": site.lfs(MODEL)}
    site.commit(config(export="python export.py", depends_on="src/*.bin") | inputs)
    assert site.check(README).outcome == "passed"
    assert "other/a.bin" in site.written

    assert site.check(README).outcome == "passed"
    assert site.written == {"trtbot.yml", "m.onnx", *inputs}
    for change in ("unlisted.txt", "src/weights.bin", "export.py"):
        assert site.check({change: "broken"}).outcome == "failed"


def test_an_export_that_asks_git_is_cached_for_its_commit_alone(site):
    command = "git ls-files | grep -q README.md && cp source m.onnx"
    site.commit(config(export=command, depends_on="source") | {"source": MODEL})
    assert site.check(README).outcome == "passed"
    assert site.check({"README.md": None}).outcome == "failed"


@pytest.mark.parametrize(
    "files",
    [
        config({"prepare": "true"}),
        config({"formatters": [{"name": "tidy", "run": "true"}]}),
        config({"conformance": {}}),
        config({"tests": {"unit": {"run": "true", "junit": "out.xml"}}}),
        config({"targets": {"default": {"plugins": "lib.so"}}}),
        config({"targets": {"default": {"env": {"LD_LIBRARY_PATH": "lib"}}}}),
        config(reference="net.py:load"),
        config(dataset={"path": "data", "metric": "metrics.py:wer"}),
        config(path="m.pt2"),
    ],
    ids=[
        *("prepare", "formatters", "conformance", "tests", "plugins"),
        *("env", "reference", "metric", "pt2"),
    ],
)
def test_code_that_may_read_anything_gets_both_whole_trees(site, files):
    site.commit(files)
    request = site.open(config())
    need_files(open_sides(request, find_config(request.head.root)))
    for tree in (request.head, request.base):
        assert (tree.root / "other/a.bin").read_bytes() == UNRELATED


def test_a_mirror_that_is_pruned_during_a_job_is_fetched_again(site):
    head = site.open(README).head
    (site.folder / "mirror").rename(site.folder / "pruned")
    head.add_history(head.root)
    head.contents.need_all()
    assert (head.root / "other/a.bin").read_bytes() == UNRELATED
    assert Git(head.root).commit("HEAD") == head.commit
