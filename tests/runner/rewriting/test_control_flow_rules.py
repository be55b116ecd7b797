"""The rules for Ifs, Loops and sequences."""

import numpy as np

from tests.support.repository import model, normal
from tests.support.rewriting import tokens

NUMBERS = {"zero": 0, "one": 1, "back": -1, "three": 3, "five": 5, "axis": [1], "parts": [3, 9, 4]}


def test_an_if_on_a_rank_is_inlined_with_the_if_inside_it(rewriter):
    nodes = """s = Shape(x) n = Size(s) c = Equal(n, three)
        y = If(c) <else_branch = b () => (float[] u) { z = NonZero(x) u = Cast<to = 1>(z) },
            then_branch = a () => (float[] r) { t = Tanh(x) r = If(flag) <
                then_branch = d () => (float[] p) { p = Sin(t) },
                else_branch = e () => (float[] q) { q = Cos(t) }> }>"""
    out = rewriter.applies(tokens(nodes, inputs="bool flag", **NUMBERS), "inline-branch")
    assert [node.op_type for node in out.graph.node] == ["Tanh", "If"]


def sized(reader):
    text = f"""g (float[batch, 4, seq] x) => (float[batch, n] y) {{
        s = Shape(x) n = Gather(s, back) e = Equal(n, limit) c = Not(e)
        r = If(c) <then_branch = a () => (float[] p) {{ p = ReduceMax<keepdims = 0>(x, last) }},
                   else_branch = b () => (float[] q) {{ q = Tanh(x) }}>
        {reader} }}"""
    return model(text, limit=77, last=[2], w=normal(4, 3), **NUMBERS)


def test_an_if_on_a_size_goes_only_if_the_model_fails_in_its_other_branch(rewriter):
    """No compared shape takes that branch."""
    rewriter.applies(sized("y = Gemm(r, w)"), "inline-branch")
    rewriter.applies(sized("y = Transpose<perm = [0, 1]>(r)"), "inline-branch")
    rewriter.refuses(sized("y = Flatten(r)"), "its condition varies")


def test_a_gemm_runs_on_the_vector_that_a_branch_gives(rewriter):
    text = """g (float[batch, 4] x) => (float[n, 3] y) {
        s = Shape(x) k = Gather(s, zero) e = Equal(k, limit) c = Not(e)
        r = If(c) <then_branch = a () => (float[] p) { p = Identity(x) },
                   else_branch = b () => (float[] q) { q = %s(x, first) }>
        y = Gemm(r, w) }"""
    stored = {"zero": 0, "first": [0], "w": normal(4, 3)}
    rewriter.refuses(model(text % "ReduceMin<keepdims = 0>", limit=4, **stored), "varies")
    rewriter.applies(model(text % "Squeeze", limit=1, **stored), "squeeze-if")


def test_a_branch_may_index_a_condition_of_one_axis(rewriter):
    text = """g (float[batch, 4, seq] x) => (float[batch, n] y) {
        s = Shape<start = 2>(x) c = Equal(s, limit)
        r = If(c) <else_branch = b () => (float[] q) { q = ReduceMax<keepdims = 0>(x, last) },
            then_branch = a () => (float[] p) { k = Gather(c, zero) p = Where(k, x, x) }>
        y = Flatten(r) }"""
    rewriter.refuses(model(text, limit=[77], last=[2], zero=0), "its condition varies")


def test_a_sequence_that_grows_only_far_beyond_the_profile_is_left(rewriter):
    text = """g (float[seq, 4] x) => (float[n, 4] y) {
        s = Slice(x, start, end, start, step) l = SplitToSequence(s)
        y = ConcatFromSequence<axis = 0>(l) }"""
    rewriter.refuses(model(text, start=[0], end=[1 << 40], step=[512]), "is dynamic")


def test_sequences_that_are_split_built_and_edited(rewriter):
    nodes = """even = SplitToSequence<axis = 2>(x, five) a = SequenceAt(even, back)
        uneven = SplitToSequence<axis = -1>(x, parts) b = SequenceAt(uneven, one)
        rows = SplitToSequence<axis = 1>(x) c = SequenceAt(rows, back) n = SequenceLength(rows)
        f = Cast<to = 1>(n) d = Mul(c, f) none = SequenceEmpty() l1 = SequenceInsert(none, b)
        l2 = SequenceInsert(l1, a, zero) j = ConcatFromSequence<axis = 2>(l2)
        l3 = SequenceErase(even, zero) l4 = SequenceErase(l3, one) l5 = SequenceInsert(l4, j)
        k = ConcatFromSequence<axis = -1>(l5) y = Add(k, d)"""
    rewriter.applies(tokens(nodes, **NUMBERS), "sequence")


def test_the_list_that_a_loop_fills_becomes_a_scan_output(rewriter):
    nodes = """s = Shape(x) n = Gather(s, one) none = SequenceEmpty() h0 = Gather<axis = 1>(x, zero)
        rows = SplitToSequence<axis = 1, keepdims = 0>(x, one)
        all, last = Loop(n, yes, none, h0)
            <body = b (int64 i, bool c, seq(float[batch, 16]) l, float[batch, 16] h)
            => (bool more, seq(float[batch, 16]) m, float[batch, 16] g) {
            r = SequenceAt(rows, i) t = Add(r, h) g = Tanh(t) m = SequenceInsert(l, g)
            more = Identity(c) }>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(all)"""
    rewriter.applies(tokens(nodes, yes=True, **NUMBERS), "loop-sequence", "sequence")


def test_a_loop_whose_state_grows_is_unrolled(rewriter):
    text = """g (float[batch, 1] x) => (float[batch, 8] y, int64[3] steps) {
        y, steps = Loop(three, yes, x) <body = b (int64 i, bool c, float[batch, n] h)
            => (bool more, float[batch, m] g, int64 step) {
            t = Sin(h) g = Concat<axis = 1>(h, t) more = Identity(c) step = Identity(i) }> }"""
    rewriter.applies(model(text, yes=True, **NUMBERS), "unroll-loop")


def test_a_loop_that_draws_from_a_seed_is_not_unrolled(rewriter):
    text = """g (float[batch, 1] x) => (float[batch, 8] y) {
        y = Loop(three, yes, x) <body = b (int64 i, bool c, float[batch, n] h)
            => (bool more, float[batch, m] g) {
            t = Dropout<seed = 3>(x, ratio, yes) u = Mul(h, t) g = Concat<axis = 1>(h, u)
            more = Identity(c) }> }"""
    rewriter.refuses(model(text, yes=True, ratio=0.5, three=3), "would draw the same values")


def test_an_lstm_cell_whose_state_leaves_an_if(rewriter):
    text = """g (float[1, batch, 4] x, float[1, batch, 2] h, bool flag) => (float[1, batch, 2] y) {
        y = If(flag) <else_branch = b () => (float[] q) { q = Tanh(h) },
            then_branch = a () => (float[] p) {
                all, last, c = LSTM<hidden_size = 2>(x, w, r, bias, "", h, h)
                p = Sub(last, c) }> }"""
    net = model(text, w=normal(1, 8, 4), r=normal(1, 8, 2), bias=normal(1, 16))
    rewriter.applies(net, "lstm-cell", given=lambda _: {"flag": np.array(True)})


def test_sizes_are_found_that_fit_a_branch_which_generated_inputs_do_not_take(rewriter):
    text = """g (float[batch, 1, samples] x, int64 rate) => (float[batch, 1, 1] y) {
        c = Equal(rate, high) m = If(c) <
            then_branch = a () => (float[] p) { t = Conv(x, long) p = GlobalMaxPool(t) },
            else_branch = b () => (float[] q) { u = Conv(x, short) q = GlobalMaxPool(u) }>
        y = com.microsoft.FastGelu(m) }"""
    windows = {"long": normal(1, 1, 300), "short": normal(1, 1, 40)}
    outcome = rewriter(model(text, domains=', "com.microsoft": 1', high=16_000, **windows))
    assert outcome.file, outcome.left
