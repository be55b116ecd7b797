import os

import numpy as np
import onnx
import pytest

from tests.support.repository import BATCH, by_id, healthy, normal
from trt_ci.protocol.messages import Selection
from trt_ci.report import Environment
from trt_runner.check import environments, loader
from trt_runner.check.request import CheckRequest
from trt_runner.check.run import run_check
from trt_runner.workspace import cache
from trt_runner.workspace.cache import default_cache_dir
from trt_runner.workspace.git.local import working_tree

BUILD = "head: m/coverage/fp32"


def builds(repo, **options):
    report = repo.check(suites=["coverage"], **options)
    assert by_id(report, "m/coverage/fp32").reused == (BUILD not in repo.steps)
    return BUILD in repo.steps


def entries():
    return sorted((default_cache_dir() / "results").iterdir())


def test_a_second_run_reuses_every_result_and_no_cache_reuses_none(repo):
    first = repo.holding(healthy(), dims=BATCH).check()
    second = repo.check()
    assert repo.steps == ["loading models"]
    assert [result.but(reused=False) for result in second.results] == first.results
    assert builds(repo, no_cache=True)


def test_an_unchanged_model_is_built_once_for_both_sides_and_is_no_news(repo):
    report = repo.holding(healthy(), dims=BATCH).commit().write("README.md", "Hi").check("main")
    assert [step for step in repo.steps if step.endswith("coverage/fp32")] == [
        "base: m/coverage/fp32"
    ]
    assert not report.newsworthy
    assert repo.write("m.onnx", healthy(1)).check("main").newsworthy
    assert [step for step in repo.steps if step.endswith("coverage/fp32")] == [BUILD]


@pytest.mark.slow
def test_each_part_of_the_key_invalidates_it(repo, monkeypatch):
    onnx.save(healthy(), repo.root / "m.onnx", save_as_external_data=True, location="m.data")
    settings = {"dims": BATCH, "samples": "real.npz", "dataset": {"path": "eval.npz"}}
    repo.configure(**settings)
    renamed = onnx.load(repo.root / "m.onnx", load_external_data=False)
    renamed.doc_string = "Edited"
    identify = environments.identify

    def on(**environment):
        monkeypatch.setattr(
            environments, "identify", lambda *a, **k: identify(*a, **k).but(**environment)
        )

    changes = {
        "model": lambda: repo.write("m.onnx", renamed),
        "external data": lambda: repo.write(
            "m.data", normal(16, 32, seed=1).astype(np.float32).tobytes()
        ),
        "samples": lambda: repo.write("real.npz", "new"),
        "dataset": lambda: repo.write("eval.npz", "new"),
        "config": lambda: repo.configure(**settings | {"dims": {"batch": [1, 4, 9]}}),
        "trtbot": lambda: monkeypatch.setattr(cache, "own_version", lambda: "next"),
        "libraries": lambda: monkeypatch.setattr(loader, "installed_libraries", lambda: ["next"]),
        "backend version": lambda: on(version="99.0"),
        # Late, since each check with variables starts its own workers.
        "variables": lambda: repo.configure({"targets": {"t": {"env": {"A": "1"}}}}, **settings),
        "GPU": lambda: on(version="99.0", gpu="Another GPU"),
    }
    assert builds(repo)
    for part, change in changes.items():
        assert not builds(repo), part
        change()
        assert builds(repo), part


def test_a_plugins_bytes_are_part_of_the_key(repo):
    repo.holding(
        healthy(), {"targets": {"t": {"backend": "ort-cpu", "plugins": "p.so"}}}, dims=BATCH
    )
    assert [builds(repo.write("p.so", content)) for content in "aab"] == [True, False, True]


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b.replace(b"passed", b"failed")]
)
def test_a_damaged_entry_is_a_miss(repo, damage):
    builds(repo.holding(healthy(), dims=BATCH))
    for entry in entries():
        entry.write_bytes(damage(entry.read_bytes()))
    assert builds(repo)
    assert repo.check(suites=["coverage"]).exit_status == 0


def test_an_untrusted_head_writes_nothing_and_fresh_reads_nothing(repo):
    repo.holding(healthy(), dims=BATCH)

    def run(fresh=False, **more):
        selection = Selection(suites=["coverage"], fresh=fresh)
        request = CheckRequest(
            head=working_tree(repo.root),
            cache_dir=default_cache_dir(),
            selection=selection,
            **more,
        )
        return by_id(run_check(request, print, print), "m/coverage/fp32").reused

    assert not run(trust_head=False)
    assert not any(b"coverage" in entry.read_bytes() for entry in entries())
    assert [run(), run(trust_head=False), run(fresh=True)] == [False, True, False]


def test_pruning_drops_what_was_used_longest_ago(tmp_path):
    store, entry = cache.Cache(tmp_path / "7"), Environment(backend="b", version="1")
    keys = [letter * 64 for letter in "abc"]
    for key in keys:
        store.put(key, entry)
        os.utime(tmp_path / "7" / "results" / key, (1, 1))
    store.get(keys[1], Environment)
    cache.prune(tmp_path, (tmp_path / "7" / "results" / keys[0]).stat().st_size)
    assert [store.get(key, Environment) for key in keys] == [None, entry, None]
