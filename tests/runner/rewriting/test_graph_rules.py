"""The rules for what exporters write, and the cases in which they would change answers."""

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support.repository import model, normal
from tests.support.rewriting import answers, tokens


def test_uint8_is_cast_before_it_is_split_joined_and_measured(rewriter):
    text = """g (uint8[batch, seq, 4] x) => (float[batch, 4, seq] y, uint8[batch, 4, seq] t) {
        a, b = Split<axis = 2, num_outputs = 2>(x) c = Concat<axis = 2>(b, a)
        t = Transpose<perm = [0, 2, 1]>(c) s = Shape(t) i = Cast<to = 6>(t) f = Cast<to = 1>(i)
        y = Reshape(f, s) }"""
    rewriter.applies(model(text), "uint8-layout")


@pytest.mark.skipif(onnxruntime.__version__.startswith("1.23."), reason="it has no Max for UINT8")
def test_uint8_arithmetic_and_casts_still_wrap_around(rewriter):
    text = """g (uint8[batch, 4] x, int64[batch, 4] i) => (float[batch, 4] y, uint8[batch, 4] p) {
        l = Mul(i, large) b = Cast<to = 2>(l) s = Add(x, x) d = Sub(b, s) p = Mul(d, x)
        q = Div(p, three) c = Less(q, x) m = Cast<to = 2>(c) t = Max(m, q) y = Cast<to = 1>(t) }"""
    rewriter.applies(model(text, large=-1000, three=np.uint8(3)), "uint8-layout", tolerance=0)


def test_a_table_of_int8_is_read_as_floats(rewriter):
    text = """g (int64[batch] x) => (float[batch, 4] y) {
        e = Gather(table, x) y = DequantizeLinear(e, scale, zero) }"""
    net = model(text, table=np.int8(normal(9, 4) * 99), scale=0.1, zero=np.int8(0))
    rewriter.applies(net, "uint8-layout")


CHOOSE = "m = Less(x, zero) n = NonZero(m) i = Transpose(n) v = GatherND(x, i)"
AS_PYTORCH = """u = Mul(v, k) m2 = Less(x, zero) s = Shape(x) e = Expand(m2, s) n2 = NonZero(e)
    j = Transpose<perm = [1, 0]>(n2) flat = Reshape(u, all) sj = Shape(j) rows = Gather(sj, first)
    end = Unsqueeze(rows, start) cut = Slice(flat, start, end, start) y = ScatterND(x, j, cut)"""
NUMBERS = {"zero": 0.0, "k": 0.1, "all": [-1], "first": 0, "start": [0], "last": [2]}


@pytest.mark.parametrize(
    "nodes",
    [
        f"{CHOOSE} {AS_PYTORCH}",
        f"{CHOOSE} t = Sin(x) w = GatherND(t, i) e = Exp(v) u = Sub(e, w) y = ScatterND(x, i, u)",
        f"{CHOOSE} s = Shape(v) u = Expand(k, s) y = ScatterND(x, i, u)",
        """r = ReduceSum<keepdims = 0>(x, last) m = Relu(r) n = NonZero(m) i = Transpose(n)
        v = GatherND(x, i) u = Mul(v, row) y = ScatterND(x, i, u)""",
        """r = ReduceSum<keepdims = 0>(x, last) m = Less(r, zero) n = NonZero(m) i = Transpose(n)
        v = GatherND(x, i) u = Mul(v, row) c = Unsqueeze(m, last) s = Shape(x) e = Expand(c, s)
        n2 = NonZero(e) j = Transpose(n2) flat = Reshape(u, all) y = ScatterND(x, j, flat)""",
    ],
    ids=["pytorch", "two-sources", "scalar", "rows", "pytorch-rows"],
)
def test_an_assignment_through_a_mask_becomes_where(rewriter, nodes):
    out = rewriter.applies(tokens(nodes, row=normal(16), **NUMBERS), "masked-assignment")
    assert "NonZero" not in {node.op_type for node in out.graph.node}


@pytest.mark.parametrize(
    ("update", "words"),
    [
        ("u = CumSum(v, first)", "not elementwise"),
        ("a = ReduceMean(v) u = Sub(v, a)", "NonZero"),
        ("t = Neg(x) o = Greater(t, k) p = NonZero(o) j = Transpose(p) u = GatherND(x, j)", "mask"),
    ],
)
def test_updates_that_depend_on_the_selection_are_left(rewriter, update, words):
    rewriter.refuses(tokens(f"{CHOOSE} {update} y = ScatterND(x, i, u)", **NUMBERS), words)


def heads(size, nodes="y = MatMul(f, w)"):
    text = f"""g (float[batch, seq, 16] x) => (float[{size if size > 0 else "batch"}, 10] y) {{
        n = Shape<start = 1, end = 2>(x) split = Concat<axis = 0>(first, n, rest)
        h = Reshape(x, split)
        s = Softmax(h) m = ReduceMean<keepdims = 0>(s, one) f = Reshape(m, flat) {nodes} }}"""
    return model(
        text, first=[size], rest=[2, 8], one=[1], flat=[max(0, size), -1], w=normal(16, 10)
    )


def test_each_reshape_to_a_batch_of_one_is_freed_and_the_output_says_so(rewriter):
    out = rewriter.applies(heads(1), "fixed-batch", like=heads(-1))
    assert out.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"


def test_a_batch_that_was_merged_with_another_axis_is_freed(rewriter):
    text = """g (float[batch, 6, 8] x) => (float[batch, 6, 8] y) {
        h = Reshape(x, rows) s = Softmax(h) y = Reshape(s, back) }"""
    fixed, free = (model(text, rows=[-1, 4], back=[size, 6, 8]) for size in (1, -1))
    rewriter.applies(fixed, "fixed-batch", like=free)


def test_a_freed_batch_whose_samples_would_mix_is_refused(rewriter):
    net = heads(1, "p = Softmax<axis = 0>(f) q = Mul(p, f) y = MatMul(q, w)")
    rewriter.refuses(net, "answers differently at batch=3")


def test_a_reshape_that_folds_the_batch_in_and_builds_stays(rewriter):
    text = "g (float[batch, 4] x) => (float[1, n] y) { y = Reshape(x, flat) }"
    rewriter.applies(model(text, flat=[1, -1]))


def squeezed(nodes, opset=18, output="float[batch, n] y"):
    squeeze = "Squeeze(t, one)" if opset > 12 else "Squeeze<axes = [1]>(t)"
    text = f"""g (float[batch, seq, 4] x) => ({output}) {{
        t = Tanh(x) whole = Shape(x) size = Gather(whole, one) c = Equal(size, one)
        s = If(c) <then_branch = drop () => (float[batch, 4] a) {{ a = {squeeze} }},
                   else_branch = keep () => (float[batch, seq, 4] b) {{ b = Identity(t) }}>
        {nodes} }}"""
    return model(text, opset, one=[1], flat=[0, -1], w=normal(4, 3), bias=normal(3))


@pytest.mark.parametrize("opset", [11, 18])
def test_the_if_of_a_squeeze_goes_where_no_reader_minds_the_rank(rewriter, opset):
    net = squeezed("p = MatMul(s, w) q = Add(p, bias) r = Relu(q) y = Reshape(r, flat)", opset)
    rewriter.applies(net, "squeeze-if")


def test_the_if_of_a_squeeze_stays_where_the_rank_matters(rewriter):
    net = squeezed("[shares] p = Softmax<axis = 1>(s) y = Flatten(p)")
    rewriter.refuses(net, "its reader shares (Softmax) depends on the rank")


def counting(step, trips='""'):
    text = """g (float[seq, 4] x) => (float[seq, 4] y) {
        s = Shape(x) n = Gather(s, zero) enters = Less(zero, n)
        last, limit, y = Loop(%s, enters, zero, n) <body = b (int64 t, bool c, int64 i, int64 most)
            => (bool more, int64 j, int64 same, float[4] row) {
            j = Add(i, step) f = Cast<to = 1>(j) g = Cast<to = 1>(most) more = Less(f, g)
            same = Identity(most) r = Gather(x, i) row = Tanh(r) }> }"""
    return model(text % trips, zero=0, step=step, endless=2**63 - 1)


def test_a_loop_gets_its_number_of_iterations_only_if_it_counts_by_one(rewriter):
    rewriter.applies(counting(1), "counted-loop")
    rewriter.applies(counting(1, "endless"), "counted-loop")
    rewriter.refuses(counting(2), "which grows by 1")


def test_axes_lose_a_placeholder_that_would_tie_their_sizes(rewriter):
    net = model("g (float[a, 3, b, c] x) => (float[a, 3, b, c] y) { y = Relu(x) }")
    for value in (*net.graph.input, *net.graph.output):
        for axis in (0, 2, 3):
            value.type.tensor_type.shape.dim[axis].dim_param = "?"
    assert [rule.id for rule in rewriter(net).applied] == ["placeholder-axes"]
    [x] = onnx.load(rewriter.out).graph.input
    assert [dim.WhichOneof("value") for dim in x.type.tensor_type.shape.dim[:2]] == [
        None,
        "dim_value",
    ]


def test_a_merged_decoder_gets_the_exporters_option(rewriter):
    text = """g (float[batch, 4] x, bool[1] use_cache_branch) => (float[batch, n] y) {
        y = If(use_cache_branch) <
            then_branch = a () => (float[batch, 8] p) { p = Concat<axis = 1>(x, x) },
            else_branch = b () => (float[batch, 4] q) { q = Tanh(x) }> }"""
    rewriter.refuses(model(text), "--no-post-process")


@pytest.mark.parametrize(
    "order", [[0, 1, 4, 6, 7, 3, 2, 5, 8, 9], [9, 7, 5, 3, 1, 0, 2, 4, 6, 8]], ids=["merge", "move"]
)
@pytest.mark.parametrize("split", ["Identity(stored)", "Concat<axis = 0>(n, rest)"])
def test_a_transpose_through_ten_axes(rewriter, order, split):
    text = f"""g (float[batch, seq, 384] x) => (float[rows, 24] y) {{
        n = Shape<end = 2>(x) split = {split} r = Reshape(x, split)
        t = Transpose<perm = {order}>(r) y = Reshape(t, merge) }}"""
    rest = [2, 3, 2, 2, 2, 2, 2, 2]
    net = model(text, stored=[0, -1, *rest], rest=rest, merge=[-1, 24])
    rewriter.applies(net, "high-rank-transpose")


@pytest.mark.parametrize("indices", [[[1], [-1], [1], [4]], [[1, 2], [-4, -1], [1, 2], [0, 0]]])
def test_an_adding_scatter_with_repeated_and_negative_indices(rewriter, indices):
    updates = "float[4, 3, 2] u" if len(indices[0]) == 1 else "float[4, 2] u"
    text = f"""g (float[5, 3, 2] x, {updates}) => (float[5, 3, 2] y) {{
        y = ScatterND<reduction = "add">(x, i, u) }}"""
    rewriter.applies(model(text, i=indices), "scatter-reduction")


@pytest.mark.parametrize(("kind", "reduction"), [("int32", "add"), ("float", "min")])
def test_other_reductions_of_rows(rewriter, kind, reduction):
    text = f"""g ({kind}[5, 3] x, {kind}[4, 3] u) => ({kind}[5, 3] y) {{
        y = ScatterND<reduction = "{reduction}">(x, i, u) }}"""
    rewriter.applies(model(text, i=[[1], [-1], [1], [4]]), "scatter-reduction")


def test_an_infinite_update_stays_in_its_own_row(rewriter):
    text = """g (float[5] x, float[6] u) => (float[5] y) {
        y = ScatterND<reduction = "add">(x, i, u) }"""
    updates = np.array([np.inf, 1, np.nan, -np.inf, np.inf, 2], "f")
    net = model(text, i=[[0], [0], [1], [2], [2], [3]])
    rewriter.applies(net, "scatter-reduction", given=lambda _: {"u": updates})


def test_a_scatter_into_very_many_rows_is_left(rewriter):
    text = """g (float[100000] x, int64[1000, 1] i, float[1000] u) => (float[100000] y) {
        y = ScatterND<reduction = "add">(x, i, u) }"""
    rewriter.refuses(model(text), "100,000,000 elements")


@pytest.mark.parametrize("reduction", ["add", "max", "mul"])
def test_scatter_elements_with_a_reduction(rewriter, reduction):
    nodes = f"""s = Shape(x) i = Expand(places, s) u = Sin(x)
        y = ScatterElements<axis = -1, reduction = "{reduction}">(x, i, u)"""
    rewriter.applies(tokens(nodes, places=np.arange(16) % 5 - 2), "scatter-reduction")


def test_a_bare_squeeze_gets_its_axes_only_if_no_dynamic_axis_can_be_one(rewriter):
    text = """g (float[batch, 4] x) => (float[n] y) {
        c = Concat<axis = 0>(x, %s) m = ReduceSum(c, one) y = Squeeze(m) }"""
    rewriter.applies(model(text % "x", one=[1]), "bare-squeeze", tensorrt="10.3")
    net = model(text.replace(", %s", ""), one=[1])
    rewriter.refuses(net, "a dynamic axis can be 1", tensorrt="10.3")


def test_a_bare_squeeze_drops_the_batch_of_a_model_that_runs_at_no_other(rewriter):
    text = """g (float[batch, 4] x, float[1, 4] state) => (float[4] y, float[1, 8] c) {
        s = Squeeze(x) y = Tanh(s) c = Concat<axis = 1>(x, state) }"""
    outcome = rewriter(model(text), "10.3")
    assert outcome.file and [rule.id for rule in outcome.applied] == ["bare-squeeze"], outcome
    assert "builds it for batch 1" in outcome.basis[0]
    config = "models: {m: {path: m.onnx, dims: {batch: [1, 1, 1]}}}"
    rewriter.model.with_name("trtbot.yml").write_text(config)
    free = model("g (float[batch, 4] x) => (float[4] y) { s = Squeeze(x) y = Tanh(s) }")
    rewriter.refuses(free, "fails at batch=2", tensorrt="10.3")


@pytest.mark.parametrize(("points", "onesided"), [(32, 1), (11, 0)], ids=["padded", "cut"])
def test_a_real_dft_becomes_a_matmul(rewriter, points, onesided):
    text = f"""g (float[batch, seq, 16, 1] x) => (float[batch, seq, bins, 2] y) {{
        y = DFT<axis = 2, onesided = {onesided}>(x, points) }}"""
    rewriter.applies(model(text, points=points), "dft", tolerance=1e-4)


def test_a_size_of_one_between_the_compared_shapes_is_seen(rewriter):
    """The slice has one row only at a length of 20."""
    text = """g (float[seq, 4] x) => (float[n] y) {
        s = Slice(x, start, end) m = ReduceSum(s, one) q = Squeeze(m) y = Tanh(q) }"""
    dims = "models: {m: {path: m.onnx, dims: {seq: [8, 32, 64]}}}"
    rewriter.model.with_name("trtbot.yml").write_text(dims)
    net = model(text, start=[19], end=[999], one=[1])
    rewriter.refuses(net, "a dynamic axis can be 1", tensorrt="10.3")


def test_a_slice_of_leading_axes_gets_them_spelled_out(rewriter):
    net = tokens("y = Slice(x, start, end)", start=[0], end=[999])
    rewriter.applies(net, "Slice-empty-axes")


def test_a_bare_squeeze_keeps_a_dynamic_axis_that_no_reader_minds(rewriter):
    text = """g (float[batch, 4, 1] x) => (float[n, 4] y) { s = Squeeze(x) y = Reshape(s, rows) }"""
    rewriter.applies(model(text, rows=[-1, 4]), "bare-squeeze")


def test_a_rejected_node_goes_if_it_is_constant_or_unused(rewriter):
    constant = tokens("d = Det(w) y = Mul(x, d)", w=normal(3, 3, std=1))
    assert "Det" not in str(rewriter.applies(constant, "constant").graph.node)
    rewriter.applies(tokens("n = NonZero(x) t = Transpose(n) y = Tanh(x)"), "unused-node")


def test_the_arange_of_opset_9_takes_a_newer_one(rewriter):
    text = """g (float[batch, seq] x) => (float[batch, seq] y) {
        s = Shape(x) n = Gather(s, one) o = ConstantOfShape<value = int64[1] {1}>(n)
        z = NonZero(o) f = Cast<to = 1>(z) y = Add(x, f) }"""
    rewriter.applies(model(text, 9, one=[1]), "arange", "newer-opset")


@pytest.mark.parametrize(
    ("nodes", "rule"),
    [
        ("n, m = LayerNormalization(x, gain) y = Add(n, m)", "function-body"),
        (
            """t = Einsum<equation = "bSd,d->Sb">(x, gain)
            y = Einsum<equation = "Sb,bSd->bSd">(t, x)""",
            "einsum-letters",
        ),
        ("p = Greater(x, gain) a = ReduceMin(p, one) y = Where(a, x, gain)", "boolean-reduction"),
        ("r = Gather(x, zero) e = EyeLike<k = 1>(r) y = Add(x, e)", "eye"),
        (
            """s = Sin(x) c = Concat<axis = 1>(x, s) t = Transpose<perm = [0, 2, 1]>(c)
            n, m, v = BatchNormalization<training_mode = 1>(t, gain, gain, mean, var)
            r = Transpose<perm = [0, 2, 1]>(n) y, rest = Split<axis = 1, num_outputs = 2>(r)""",
            "batch-statistics",
        ),
    ],
)
def test_one_rejected_form(rewriter, nodes, rule):
    rewriter.applies(
        tokens(nodes, 20, gain=normal(16), mean=normal(16), var=normal(16), one=[1], zero=0),
        rule,
        tolerance=1e-3,
    )


@pytest.mark.parametrize(
    ("nodes", "rule"),
    [
        ('y = Resize<mode = "linear", antialias = 1>(x, "", scales)', "antialias"),
        ('y = Resize<mode = "cubic", antialias = 1, axes = [2, 3]>(x, "", "", image)', "antialias"),
        (
            """c = Reshape(x, columns)
            y = Col2Im<strides = [2, 1], pads = [1, 0, 0, 0]>(c, image, block)""",
            "col2im",
        ),
        *(
            (
                f"""t = Slice(x, start, end, axes) theta = Reshape(t, matrix) s = Shape(x)
                y = AffineGrid<align_corners = {corners}>(theta, s)""",
                "affine-grid",
            )
            for corners in (0, 1)
        ),
        ("y = DFT<axis = 2>(x)", "dft"),
        ("y = DFT<axis = 1, inverse = 1>(x, five)", "dft"),
        ("y = DFT<axis = 2, inverse = 1, onesided = 1>(x)", "dft"),
    ],
)
def test_a_linear_operator_on_images(rewriter, nodes, rule):
    if "inverse = 1, onesided" in nodes and onnx.__version__.startswith("1.20."):
        pytest.skip("ONNX 1.20 has no inverse of a one-sided DFT")
    opset = 19 if "DFT" in nodes else 20
    text = f"g (float[batch, 3, 12, 2] x) => (float[batch, c, h, w] y) {{ {nodes} }}"
    shapes = {"image": [6, 4], "block": [2, 1], "columns": [0, 6, 12], "matrix": [0, 2, 3]}
    cut = {"start": [0], "end": [1], "axes": [2], "five": 5, "scales": [1, 1, 0.4, 2]}
    rewriter.applies(model(text, opset, **shapes, **cut), rule, tolerance=1e-4)


def test_an_output_with_no_type_gets_it(rewriter):
    net = tokens("t = Tanh(x) y = Sin(t)")
    net.graph.output.add(name="t")
    outcome = rewriter(net)
    assert outcome.file and [rule.id for rule in outcome.applied] == ["output-type"], outcome


@pytest.mark.parametrize("window", ["", ", pads = [1, 1, 1, 1], ceil_mode = 1"])
def test_max_pools_indices_with_equal_values_and_their_unpooling(rewriter, window):
    text = f"""g (float[batch, 2, 6, 7] x) => (float[batch, 2, 6, 7] y, int64[batch, 2, h, w] i) {{
        r = Round(x) p, i = MaxPool<kernel_shape = [3, 2], strides = [2, 2]{window}>(r)
        s = Shape(x)
        y = MaxUnpool<kernel_shape = [3, 2], strides = [2, 2], pads = [2, 1, 2, 1]>(p, i, s) }}"""
    rewriter.applies(model(text), "pool-indices", "unpool")


@pytest.mark.parametrize(
    ("opset", "nodes", "mean"),
    [
        (9, "l = Log(x) m = Multinomial(l) y = Cast<to = 1>(m)", [1.2]),
        (18, "d = Dropout(x, ratio, yes) y = Mul(d, d)", np.square([0.1, 0.6, 0.3]) / 0.8),
    ],
)
def test_random_values_keep_their_distribution(rewriter, opset, nodes, mean):
    text = f"g (float[batch, 3] p) => (float[batch, n] y) {{ x = Abs(p) {nodes} }}"
    outcome = rewriter(model(text, opset, ratio=0.2, yes=True))
    assert outcome.file, outcome.left
    given = {"p": np.tile(np.float32([0.1, 0.6, 0.3]), (80_000, 1))}
    np.testing.assert_allclose(answers(onnx.load(rewriter.out), given)[0].mean(0), mean, atol=0.015)


def test_a_bernoulli_is_left_since_onnx_runtime_draws_it_the_other_way_round(rewriter):
    rewriter.refuses(tokens("p = Sigmoid(x) y = Bernoulli(p)"), "answers differently")


def test_a_bare_squeeze_keeps_the_batch_that_a_gemm_cannot_do_without(rewriter):
    text = "g (float[batch, 4, 1] x) => (float[batch, 3] y) { s = %s y = Gemm(s, w) }"
    bare, like = (model(text % each, w=normal(4, 3)) for each in ("Squeeze(x)", "Flatten(x)"))
    rewriter.applies(bare, "bare-squeeze", like=like)


def test_a_node_that_only_rtx_lacks_is_left_to_the_tensorrt_that_takes_it(rewriter):
    text = """g (float[1, 9, 4] x, float[1, 1, 9] scores) => (int64[n, 3] y) {
        boxes = com.microsoft.FastGelu(x) y = NonMaxSuppression(boxes, scores, most) }"""
    net = model(text, domains=', "com.microsoft": 1', most=[5])
    rewriter.refuses(net, "pass `--tensorrt VERSION`")
    outcome = rewriter(net, "10.16")
    assert outcome.file and [rule.id for rule in outcome.applied] == ["fused-gelu"], outcome.left
    assert "placeholder tensors for the 1 node that it cannot build" in " ".join(outcome.basis)
