"""A git repository of tiny models, and the check run on it."""

import json
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from click.testing import CliRunner
from onnx import numpy_helper

from tests.support.folders import chdir
from tests.support.programs import TRTBOT
from trt_ci.cli import main
from trt_runner.check.local import LocalCheck

BATCH = {"batch": [1, 4, 8]}


def model(text, opset=18, ir=10, domains="", **weights):
    """A model from ONNX's text syntax. Each keyword is an initializer."""
    made = onnx.parser.parse_model(
        f'<ir_version: {ir}, opset_import: ["": {opset}{domains}]> {text}'
    )
    for name, value in weights.items():
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype == np.float64 else value
        made.graph.initializer.append(numpy_helper.from_array(value, name))
    return made


def normal(*shape, std=0.25, seed=0):
    return np.random.default_rng(seed).normal(0, std, shape)


def healthy(seed=0):
    text = (
        "g (float[batch, 16] x) => (float[batch, 32] y) {[dense] h = MatMul(x, w) [act] y = "
        "Tanh(h)}"
    )
    return model(text, w=normal(16, 32, seed=seed))


def invoke(*arguments, cwd="."):
    """Runs ``trtbot`` in pytest's process, with the shared workers and pytest's own signals."""
    with (
        chdir(cwd),
        mock.patch("trt_runner.commands.check.exit_on_signals"),
        mock.patch("trt_runner.commands.init.command.exit_on_signals"),
    ):
        done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


class Repository:
    def __init__(self, root):
        self.root = root / "repository"
        self.root.mkdir()
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        return subprocess.run(
            ["git", *arguments], cwd=self.root, check=True, capture_output=True, text=True
        ).stdout

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, onnx.ModelProto):
            content = content.SerializeToString()
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def configure(self, top=None, **settings):
        """A config for the one model, ``m``. JSON is YAML too."""
        config = {"models": {"m": {"path": "m.onnx", **settings}}, **(top or {})}
        return self.write("trtbot.yml", json.dumps(config))

    def holding(self, content, top=None, **settings):
        return self.write("m.onnx", content).configure(top, **settings)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", "Change")
        return self

    def check(self, base=None, *, fix=False, **options):
        self.steps = []
        scratch = Path(self.root.parent, f"scratch-{len(list(self.root.parent.iterdir()))}")
        scratch.mkdir()
        local = LocalCheck(self.root, base, scratch, self.steps.append, **options)
        return local.run_and_fix() if fix else local.run()

    def invoke(self, *arguments):
        """As ``command``, for a test that needs no process of its own."""
        return invoke("check", *arguments, cwd=self.root)

    def command(self, *arguments, **options):
        return subprocess.run(
            [TRTBOT, "check", *arguments], cwd=self.root, capture_output=True, text=True, **options
        )


def having(report, status):
    return [result for result in report.results if result.status == status]


def _troubles(report, *statuses):
    return [f"{r.id}: {r.message}" for r in report.results if r.status in statuses]


def only_failure(report):
    troubles = _troubles(report, "failed", "error")
    assert len(troubles) == len(having(report, "failed")) == 1, troubles
    return having(report, "failed")[0]


def by_id(report, result_id):
    found = [result for result in report.results if result.id == result_id]
    assert len(found) == 1, [result.id for result in report.results]
    return found[0]


def assert_quiet(report):
    troubles = _troubles(report, "failed", "error", "warned")
    assert not troubles, troubles
    assert having(report, "passed")
