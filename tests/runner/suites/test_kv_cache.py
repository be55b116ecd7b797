"""A pull request that gives a decoder a KV cache, takes it away, or changes it."""

import numpy as np
import pytest

from tests.support.decoders import decoder
from tests.support.repository import by_id, having, model, normal
from trt_runner.models.facts import ModelFile
from trt_runner.models.onnx.inspection import inspect

SUITES = {"suites": ["contract", "drift"], "backend": "ort-cpu"}
SHORT = {"batch": [1, 2, 3], "seq": [1, 4, 8]}
LOST_OFFSET = "Gather(table, fresh)", "Gather(table, from_zero) from_zero = Range(zero, n, one)"
NOT_CAUSAL_AFTER_A_CACHE = (
    "LessOrEqual(every, column)",
    ("LessOrEqual(every, limits) cold = Equal(start, zero) limits = Where(cold, column, end)"),
)
SWAPPED = "new_v1 = Concat<axis = 2>(old_v1, v1)", "new_v1 = Concat<axis = 2>(v1, old_v1)"


@pytest.fixture
def pull(repo):
    def pull(base, head, dims=None, **settings):
        settings |= {"dims": dims} if dims else {}
        repo.holding(base, **settings).commit().holding(head, **settings)
        return repo.check("main", **SUITES)

    return pull


def failures(report):
    return [result.id for result in having(report, "failed")]


@pytest.mark.parametrize("how", ["added", "removed"])
@pytest.mark.parametrize(
    ("plain", "cached", "dims"),
    [
        ({}, {"cache": "concat"}, None),
        ({"mask": True}, {"cache": "concat", "mask": True}, None),
        ({"mask": True}, {"cache": "concat", "mask": True, "positions": True}, SHORT),
        ({}, {"cache": "concat", "mask": True}, SHORT),
        ({}, {"cache": "fused"}, SHORT),
        ({}, {"cache": "branches", "positions": True}, SHORT),
        ({}, {"cache": "static"}, SHORT),
    ],
    ids=["no config", "mask", "positions too", "mask too", "fused", "branches", "static"],
)
def test_a_cache_is_one_change_of_the_interface_and_no_drift(pull, plain, cached, dims, how):
    sides = decoder(**plain), decoder(**cached)
    report = pull(*sides[:: 1 if how == "added" else -1], dims, drift="forbid")

    assert failures(report) == [f"m/contract/cache/{how}"]
    change, drift = by_id(report, f"m/contract/cache/{how}"), by_id(report, "m/drift")
    assert change.acceptable and "old_k0" in change.message and "new_v1" in change.message
    assert ("where" in change.message) == ("positions" in cached)
    assert drift.status == "passed" and "fills the cache in 3 calls" in drift.message


@pytest.mark.parametrize("plain", [{}, {"mask": True}])
def test_a_decoder_of_one_token_a_call_is_compared_with_the_whole_sequence(pull, plain):
    assert by_id(pull(decoder(**plain), decoder("concat", seq=1)), "m/drift").status == "passed"
    broken = pull(decoder(**plain), decoder("concat", seq=1, edit=LOST_OFFSET))
    assert by_id(broken, "m/drift").status == "warned"


def test_a_base_that_already_returns_its_keys_gains_only_inputs(pull):
    returned = "".join(f", float[batch, 2, seq, 8] new_{n}{layer}" for layer in "01" for n in "kv")
    base = decoder(edit=("50] logits)", f"50] logits{returned})"))
    report = pull(base, decoder("concat"), SHORT, drift="forbid")

    assert failures(report) == ["m/contract/cache/added"]
    assert by_id(report, "m/drift").status == "passed"


@pytest.mark.parametrize(("edit", "status"), [(("", ""), "passed"), (LOST_OFFSET, "warned")])
def test_a_base_of_one_length_is_compared_at_that_length(pull, edit, status):
    drift = by_id(pull(decoder(seq=5), decoder("concat", edit=edit)), "m/drift")
    assert drift.status == status and "fills the cache in 2 calls" in drift.message


def test_samples_that_know_of_no_cache_still_serve(repo, pull):
    ids = np.arange(12).reshape(2, 6)
    np.savez(repo.root / "real.npz", ids=ids, mask=ids % 6 < 4)
    sides = decoder(mask=True), decoder("concat", mask=True)
    drift = by_id(pull(*sides, SHORT, samples="real.npz"), "m/drift")
    assert drift.status == "passed" and "1 batch of real.npz" in drift.message


def test_other_weights_are_drift_even_with_an_empty_cache(pull):
    drift = by_id(pull(decoder(), decoder("concat", seed=5), SHORT), "m/drift")
    assert drift.status == "warned" and "differ from base's on generated inputs" in drift.message
    assert "3 of 6 weights changed" in drift.message


@pytest.mark.parametrize("edit", [LOST_OFFSET, NOT_CAUSAL_AFTER_A_CACHE, SWAPPED])
def test_a_fault_that_only_a_filled_cache_shows_breaks_a_limit(pull, edit):
    report = pull(decoder(), decoder("concat", edit=edit), SHORT, drift={"min_cosine": 0.9999})
    drift = by_id(report, "m/drift")

    assert drift.blocks and "differ from base's on a sequence that fills the cache" in drift.message
    assert "They are identical on generated inputs" in drift.message


def test_an_output_that_goes_as_the_cache_comes_is_not_taken_for_renamed(pull):
    base = decoder(edit=("50] logits)", "50] logits, float[batch, 2, seq, 8] a1)"))
    report = pull(base, decoder("concat"), SHORT)

    assert failures(report) == ["m/contract/cache/added", "m/contract/output/a1/removed"]
    assert "a1, since head lacks it" in by_id(report, "m/drift").message


def test_a_renamed_cache_is_one_change(pull):
    report = pull(decoder("concat"), decoder("concat", edit=("old_", "past_")), SHORT)

    assert failures(report) == ["m/contract/cache/renamed"]
    assert by_id(report, "m/drift").status == "passed"


def cache_of(tmp_path, nodes, state="state", new="joined"):
    text = f"""g (float[1, 4, 8] x, float[1, n, 8] {state})
        => (float[1, m, 8] y, float[1, m, 8] {new}) {{ {nodes} }}"""
    made = model(text, domains=', "acme": 1', w=normal(8, 8), a=[-6], z=[99], axis=[1])
    (file := tmp_path / "m.onnx").write_bytes(made.SerializeToString())
    facts = inspect(ModelFile(root=tmp_path, file=file, shown="m.onnx"), lambda *_: True).facts
    return {spec.name: spec.cache for spec in facts.inputs if spec.cache}


def test_a_cache_is_told_from_what_only_looks_like_one(tmp_path):
    key, read = "k = MatMul(x, w)", "y = Tanh(joined)"
    window = "all = Concat<axis = 1>(state, k) joined = Slice(all, a, z, axis)"
    assert cache_of(tmp_path, f"{key} {window} {read}") == {"state": "joined"}
    plugin = "y, present = acme.Decode(x, past)"
    assert cache_of(tmp_path, plugin, "past", "present") == {"past": "present"}

    for nodes in (
        f"k = MatMul(state, w) joined = Concat<axis = 1>(state, k) {read}",
        f"joined = Concat<axis = 1>(state, x) {read}",
        f"{key} joined = Concat<axis = 1>(state, k) y = Tanh(k)",
    ):
        assert not cache_of(tmp_path, nodes), nodes


def test_a_gate_does_not_pass_a_filled_cache_that_was_not_compared(pull):
    drift = by_id(pull(decoder(seq=1), decoder("concat", seq=1), drift="forbid"), "m/drift")
    assert drift.blocks and "A filled cache was not compared" in drift.message
