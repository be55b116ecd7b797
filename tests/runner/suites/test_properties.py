"""Head must keep what base had: each input is used, and padding changes no answer."""

import pytest

from tests.support.padded_models import (
    CACHE,
    CAUSAL,
    KEYS,
    MEAN,
    SEQ,
    attention,
    by_token,
    cached_decoder,
    changed,
    clips,
    encoder,
)
from tests.support.repository import assert_quiet, by_id, having, model, normal, only_failure

ROWS = "batch, seq, 8"
FRAMES = {"batch": [1, 2, 4], "frames": [8, 32, 64]}
POOLED = f"{attention(KEYS)} {MEAN}"
UNMASKED = attention("z = Identity(s)")


def named(result):
    return [node.name for node in result.nodes]


@pytest.mark.parametrize(
    ("base", "head", "dims", "variation", "node"),
    [
        (encoder(POOLED), encoder(f"{UNMASKED} {MEAN}"), SEQ, "mask/values", "attend"),
        (
            *(encoder(n, "2, 8", shape="2, 8") for n in (POOLED, f"{UNMASKED} {MEAN}")),
            {},
            "mask/values",
            "attend",
        ),
        (
            encoder(POOLED),
            encoder(
                f"{attention(KEYS)} k = Mul(h, keep) [pool] y = ReduceMean<keepdims=0>(k, one)"
            ),
            SEQ,
            "mask/amount",
            "pool",
        ),
        (
            *(
                encoder(f"{attention(masking)} y = Mul(h, keep)", ROWS)
                for masking in (CAUSAL, CAUSAL.replace("Cast<to = 1>(each)", "Exp(s)"))
            ),
            SEQ,
            "mask/left",
            "attend",
        ),
        (
            clips(),
            clips("a = Add(kept, mel) [pool] y = ReduceSum<keepdims = 0>(a, last)"),
            FRAMES,
            "valid/values",
            "pool",
        ),
        (
            cached_decoder(),
            cached_decoder("row = Unsqueeze(mask, one) f = Cast<to = 1>(row) z = Add(s, f)"),
            CACHE,
            "mask/values",
            "attend",
        ),
        (
            by_token(1, MEAN),
            by_token(1, "[pool] y = ReduceMean<keepdims = 0>(h, one)", "Identity(column)"),
            SEQ,
            "ids/amount",
            "pool",
        ),
    ],
    ids=["attention", "static", "mean over all", "decoder", "lengths", "cache", "padding token"],
)
def test_padding_that_starts_to_count_fails_at_its_node(repo, base, head, dims, variation, node):
    failure = only_failure(changed(repo, base, head, "shapes", dims))
    assert failure.id == f"m/shapes/fp32/padding/{variation}" and named(failure) == [node]
    assert failure.blocks and failure.acceptable


def hiding(value, masking="z = Where(seen, s, low)"):
    test = f"row = Unsqueeze(mask, one) seen = Equal(row, shown) {masking}"
    return encoder(f"{attention(test)} y = Identity(h)", ROWS, shown=1 - value)


def test_an_inverted_mask_fails(repo):
    failure = only_failure(changed(repo, hiding(0), hiding(1), "shapes"))
    assert failure.summary == "mask is inverted"


def test_a_mask_with_one_for_padding_is_held_to_that(repo):
    head = hiding(1, "f = Cast<to = 1>(seen) z = Mul(s, f)")
    assert named(only_failure(changed(repo, hiding(1), head, "shapes"))) == ["attend"]


@pytest.mark.parametrize(
    ("base", "head", "dims"),
    [
        (
            encoder(f"{attention(KEYS)} y = Mul(h, keep)", ROWS),
            encoder(f"{attention(KEYS)} y = Add(h, e)", ROWS, seed=1),
            SEQ,
        ),
        (*(encoder(f"{UNMASKED} {MEAN}", seed=seed) for seed in (0, 1)), SEQ),
        (cached_decoder(), cached_decoder(seed=1), CACHE),
        (by_token(0, MEAN), by_token(3, MEAN), SEQ),
        (
            encoder(POOLED),
            encoder(
                POOLED.replace("k = Mul(h,", "q, c, o = DynamicQuantizeLinear(h) ").replace(
                    " keep) total", "d = DequantizeLinear(q, c, o) k = Mul(d, keep) total"
                )
            ),
            SEQ,
        ),
    ],
    ids=[
        "rows at padded places",
        "base leaks too",
        "cache",
        "another padding token",
        "dynamic quantization",
    ],
)
def test_a_change_that_loses_nothing_is_quiet(repo, base, head, dims):
    assert_quiet(changed(repo, base, head, "shapes", dims))


def test_a_model_that_leaks_and_ignores_an_input_is_quiet_without_a_base(repo):
    leaking = encoder("y = ReduceMean<keepdims = 0>(e, one)")
    report = repo.holding(leaking, dims=SEQ).check(suites=["shapes"], backend="ort-cpu")
    assert_quiet(report)
    assert "mask has no effect" in by_id(report, "m/shapes/fp32/inputs/mask").message


def test_no_time_is_spent_on_the_node_of_a_leak_that_base_has_too(repo):
    base, head = (encoder(f"{UNMASKED} {MEAN}", seed=seed) for seed in (0, 1))
    result = by_id(changed(repo, base, head, "shapes"), "m/shapes/fp32/padding/mask/values")
    assert result.status == "skipped" and result.failure and not result.nodes


def test_each_output_is_held_to_its_own_past(repo):
    def two(masking):
        made = encoder(f"{attention(masking)} {MEAN} all = ReduceMean<keepdims = 0>(e, one)")
        made.graph.output.append(made.graph.output[0])
        made.graph.output[1].name = "all"
        return made

    failure = only_failure(changed(repo, two(KEYS), two("z = Identity(s)"), "shapes"))
    assert failure.detail == ["padding", "mask", "values"]


def timed(nodes, name="t"):
    text = f"""g (float[batch, 8] x, float[batch, 1] {name}) => (float[batch, 8] y) {{
        {nodes} y = Add(x, s) }}"""
    return model(text, traced=[[0.5]], zeros=normal(1, 8, std=0), least=2.0, none=0)


@pytest.mark.parametrize(
    ("head", "nodes"),
    [
        (timed("s = Sin(traced)"), []),
        (timed("s = Sin(traced)", "step"), []),
        (timed("[size] n = Shape(t) s = Expand(traced, n)"), ["size"]),
        (timed("i = Cast<to=7>(t) [fold] z = Mul(i, none) s = Cast<to=1>(z)"), ["fold"]),
        (timed("a = Sin(t) [project] s = MatMul(a, zeros)"), ["project"]),
    ],
    ids=["constant", "renamed", "only its shape", "times zero", "zero weights"],
)
def test_an_input_that_loses_its_effect_fails(repo, head, nodes):
    report = changed(repo, timed("[wave] s = Sin(t)"), head, "shapes", {"batch": [1, 2, 4]})
    failure = only_failure(report)
    assert named(failure) == nodes and "On base it is read by node wave (Sin)" in failure.message


@pytest.mark.parametrize(
    "nodes", ["s = Max(t, least)", "big = Mul(least, least) on = Equal(t, big) s = Cast<to=1>(on)"]
)
def test_an_effect_that_guessed_values_do_not_reach_is_not_lost(repo, nodes):
    report = changed(repo, timed("s = Sin(t)"), timed(nodes), "shapes", {"batch": [1, 2, 4]})
    assert not having(report, "failed") and by_id(report, "m/shapes/fp32/inputs/t").evidence


def with_float_mask(name, masking, axis):
    text = f"""g (int64[batch, seq] ids, float[batch, seq] {name}) => (float[{ROWS}] y) {{
        e = Gather(table, ids) row = Unsqueeze({name}, axis) {attention(masking)}
        y = Identity(h) }}"""
    return model(text, table=normal(50, 8, std=0.5), axis=[axis], unit=1.0, low=-1e4)


@pytest.mark.parametrize(
    ("name", "masking"),
    [
        ("attention_mask", "z = Add(s, row)"),
        ("attention_mask", "a = Add(row, s) z = Div(a, unit)"),
        ("input_2", "i = Sub(unit, row) a = Mul(i, low) z = Add(s, a)"),
        ("input_2", "a = Mul(row, low) z = Add(s, a)"),
    ],
    ids=["additive", "additive and scaled", "no name", "one hides"],
)
def test_a_float_mask_is_known_by_what_it_does_to_the_scores(repo, name, masking):
    keys, queries = (with_float_mask(name, masking, axis) for axis in (1, 2))
    failure = only_failure(changed(repo, keys, queries, "shapes"))
    assert (failure.detail, named(failure)) == (["padding", name, "values"], ["attend"])
    repo.holding(keys, dims=SEQ, precisions=["fp16"])
    assert_quiet(repo.check(suites=["accuracy"], backend="ort-cpu"))


def hidden_mask(dtype, name, reading, scores="Where(seen, s, low)"):
    masking = f"row = Unsqueeze({name}, one) {reading} z = {scores}"
    text = f"""g (int64[batch, seq] ids, {dtype}[batch, seq] {name}) => (float[{ROWS}] y) {{
        e = Gather(table, ids) {attention(masking)} y = Identity(h) }}"""
    return model(text, table=normal(50, 8, std=0.5), one=[1], half=0.5, low=-1e4)


@pytest.mark.parametrize(
    "mask",
    [
        ("uint8", "input_2", "seen = Cast<to = 9>(row)"),
        ("float", "mask", "soft = Tanh(row) seen = Greater(soft, half)"),
    ],
    ids=["bytes with no name", "through Tanh"],
)
def test_runs_show_a_mask_that_the_graph_does_not(repo, mask):
    base, head = hidden_mask(*mask), hidden_mask(*mask, "Where(seen, s, half)")
    assert only_failure(changed(repo, base, head, "shapes")).detail[:2] == ["padding", mask[1]]


def test_integers_that_hide_nothing_are_no_mask(repo):
    text = f"""g (int64[batch, seq] ids, int64[batch, seq] ages)
        => (float[{ROWS}] y, float[{ROWS}] h) {{
        w = Gather(table, ids) c = Unsqueeze(ages, two) f = Cast<to = 1>(c) e = Add(w, f)
        {UNMASKED} y = Tanh(%s) }}"""
    base, head = (model(text % name, table=normal(50, 8), two=[2]) for name in "eh")
    assert_quiet(changed(repo, base, head, "shapes"))


def test_a_factor_that_wipes_out_its_own_place_is_no_mask(repo):
    text = f"""g (float[{ROWS}] e, int64[batch, seq] counts) => (float[{ROWS}] y) {{
        c = Unsqueeze(counts, two) f = Cast<to = 1>(c) {UNMASKED} m = Mul(h, f) y = %s }}"""
    base, head = (model(text % last, two=[2]) for last in ("Identity(m)", "Add(m, h)"))
    assert_quiet(changed(repo, base, head, "shapes"))


@pytest.mark.parametrize(
    "step",
    [
        "a = Mul(t, t) z = Cast<to=1>(none) on = LessOrEqual(a, z)",
        "on = Cast<to=9>(t)",
        "n = Shape<end=1>(x) f = Cast<to=1>(n) d = Div(least, f) on = Greater(t, d)",
    ],
    ids=["square", "zero alone", "threshold by the size"],
)
def test_an_effect_that_the_ends_of_a_range_do_not_show_is_not_lost(repo, step):
    base, head = timed("s = Sin(t)"), timed(f"{step} s = Cast<to=1>(on)")
    inputs = {"t": {"range": [-1, 1]}}
    assert_quiet(changed(repo, base, head, "shapes", {"batch": [1, 1, 8]}, inputs=inputs))


@pytest.mark.parametrize(("high", "nodes"), [(1, ["step"]), (5, None)])
def test_a_threshold_beyond_the_stated_range_ends_an_inputs_effect(repo, high, nodes):
    head = timed("a = Mul(t, traced) [step] on = Greater(a, least) s = Cast<to=1>(on)")
    inputs = {"t": {"range": [0, high]}}
    report = changed(repo, timed("s = Sin(t)"), head, "shapes", {"batch": 2}, inputs=inputs)
    assert named(only_failure(report)) == nodes if nodes else not having(report, "failed")


@pytest.mark.parametrize(("shape", "status"), [("4, 3, 2, 2", "failed"), ("4, 8", "warned")])
def test_a_static_batch_must_keep_its_samples_apart_if_base_did(repo, shape, status):
    text = f"g (float[{shape}] x) => (float[{shape}] y) {{ [soft] y = Softmax<axis = %d>(x) }}"
    report = changed(repo, model(text % 1), model(text % 0), "shapes", {})
    assert [named(result) for result in having(report, status)] == [["soft"]]
    assert_quiet(repo.check(suites=["shapes"], backend="ort-cpu"))


def test_the_colors_of_one_image_are_no_batch(repo):
    text = "g (float[3, 4, 4] x) => (float[3, 4, 4] y) { y = Mul(x, gain) }"
    base, head = model(text, gain=0.5), model(text, gain=normal(3, 1, 1))
    assert_quiet(changed(repo, base, head, "shapes", {}))


def test_a_leak_is_traced_with_the_masks_own_meaning(repo):
    def where_one_hides(nodes):
        mean = MEAN.replace("keep)", "kept)").replace("(keep,", "(kept,")
        return encoder(f"kept = Sub(least, keep) {nodes} {mean}")

    keys = KEYS.replace("Where(seen, s, low)", "Where(seen, low, s)")
    base, head = where_one_hides(attention(keys)), where_one_hides(UNMASKED)
    assert named(only_failure(changed(repo, base, head, "shapes"))) == ["attend"]


def test_padding_is_checked_in_a_profile_that_has_room_for_it(repo):
    profiles = {"one_token": {"batch": 1, "seq": 1}, "prompt": SEQ}
    base, head = encoder(POOLED), encoder(f"{UNMASKED} {MEAN}")
    failure = only_failure(changed(repo, base, head, "shapes", {}, profiles=profiles))
    assert failure.detail == ["padding", "mask", "values"]


def test_an_input_behind_a_branch_that_is_never_taken_is_unused(repo):
    text = """g (float[batch, 8] x, float[batch, 8] style) => (float[batch, 8] y) { y = If(flag) <
        then_branch = a () => (float[batch, 8] t) { t = Add(x, style) },
        else_branch = b () => (float[batch, 8] e) { e = Identity(x) }> }"""
    base, head = (model(text, flag=flag) for flag in (True, False))
    failure = only_failure(changed(repo, base, head, "shapes", {"batch": [1, 2, 4]}))
    assert failure.detail == ["inputs", "style"]


@pytest.mark.parametrize("axis", ["?", "s77", "unk__3"])
def test_an_unnamed_first_axis_must_keep_its_samples_apart_if_base_did(repo, axis):
    text = f"g (float[{axis}, 8] x) => (float[{axis}, 8] y) {{ [soft] y = Softmax<axis = %d>(x) }}"
    repo.write("m.onnx", model(text % 1)).commit().write("m.onnx", model(text % 0))
    options = {"suites": ["shapes"], "backend": "ort-cpu"}
    assert named(only_failure(repo.check("main", **options))) == ["soft"]
    assert_quiet(repo.check(**options))
