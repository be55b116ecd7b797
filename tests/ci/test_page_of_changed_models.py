"""The page of a real check of models whose limits, graphs and costs changed."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from tests.support.repository import Repository, invoke, model, normal
from trt_ci.render.page import render_page

LOOKUP = """g (int64[1, seq] ids) => (float[seq, 4] y) { n = Shape<start = 1>(ids)
    end = Squeeze(n) at = Range(zero, end, one) [position_lookup] y = Gather(table, at) }"""
STEM = """g (float[1, 3, 64, 64] x) => (float[1, 64, 1, 1] y) {
    [stem] c = Conv<strides = [%d, %d], pads = [1, 1, 1, 1]>(x, w) y = GlobalAveragePool(c) }"""
WIDE = "g (float[1, 64] x) => (float[1, 8] y) { h = MatMul(x, a) y = MatMul(h, b) }"
SCALED = "g (float[1, 8] x) => (float[1, 8] y) { y = Mul(x, gain) }"
CONFIG = """\
models:
  encoder:
    path: encoder.onnx
    dims:
      seq: [1, 32, %d]
  vision: {path: vision.onnx, budget: {flops: +10%%}}
  wide: {path: wide.onnx}
  scaled: {path: scaled.onnx}
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    made = Repository(tmp_path_factory.mktemp("changed"))
    made.write("encoder.onnx", model(LOOKUP, table=normal(128, 4), zero=0, one=1))
    for longest, stride, width, gain in ((128, 2, 32, 2.0), (200, 1, 4096, 3.0)):
        made.write("vision.onnx", model(STEM % (stride, stride), w=normal(64, 3, 3, 3)))
        made.write("wide.onnx", model(WIDE, a=normal(64, width), b=normal(width, 8)))
        made.write("scaled.onnx", model(SCALED, gain=gain))
        made.write("trtbot.yml", CONFIG % longest).commit()
    return made


@pytest.fixture(scope="module")
def report(repository):
    return repository.check("HEAD~1", backend="ort-cpu")


@pytest.fixture
def page(show, report):
    return show(render_page(report, title="t"))


def line(page, name):
    return page.locator("#models tr", has=page.get_by_role("link", name=name))


def test_the_shape_plot_draws_the_limit_that_the_text_gives(page):
    expect(line(page, "encoder")).to_contain_text("fails above seq 128")
    row = page.locator("#shapes figure", has_text="encoder").locator(".row").first
    expect(row.locator("p > *")).to_have_text(["seq 1–200", "works only at 1–128"])
    expect(row.locator(".axis text")).to_have_text(["1", "128", "200"])
    whole, fails = (row.locator(f".span.{tone}").bounding_box() for tone in ("good", "bad"))
    assert (fails["x"] - whole["x"]) / whole["width"] == pytest.approx(128 / 200, abs=0.01)
    assert fails["x"] + fails["width"] == pytest.approx(whole["x"] + whole["width"], abs=1)


def test_a_changed_stride_is_named_beside_the_flops_that_it_costs(page):
    expect(line(page, "vision")).to_contain_text("stem (Conv): strides 2 → 1")
    expect(line(page, "vision")).to_contain_text("FLOPs 3.54 M → 14.2 M (+300%)")
    expect(page.locator("#changes .panel", has_text="vision")).to_contain_text("strides 2 → 1")


def test_a_model_that_passes_and_grew_says_so_in_its_line(page):
    expect(line(page, "wide").locator(".badge")).not_to_have_text("regression")
    expect(line(page, "wide")).to_contain_text("file size 9.3 kB → 1.2 MB")


def test_a_figure_reads_the_same_everywhere(page):
    flops = page.locator("#changes .panel", has_text="vision").locator(".row", has_text="FLOPs")
    expect(flops.locator(".bars span")).to_have_text(["base", "3.54 M", "head", "14.2 M"])
    text = page.locator("main").text_content()
    assert not re.findall(r"\de\+\d+|-0\.0%|cosine 1\.0|\b(?<!/)1 nodes|no change seen", text)
    assert "1 node, opset" in text
    # Cosine is blind to a new scale.
    expect(line(page, "scaled")).to_contain_text("outputs differ: largest error")


@pytest.mark.slow
def test_the_pages_command_applies_the_fix_and_still_compares_with_base(page, repository):
    _, *arguments = shlex.split(page.locator("#suggestions .lead code").inner_text())
    done = invoke(*arguments, "--backend", "ort-cpu", cwd=repository.root)
    assert "seq: [1, 32, 128]" in (repository.root / "trtbot.yml").read_text()
    assert done.returncode == 1 and done.stdout.endswith("1 regression in vision\n")
