"""Tiny models that take padded sequences, in parts that a test can break."""

from tests.support.repository import model, normal

SEQ = {"batch": [1, 2, 4], "seq": [2, 16, 32]}
CACHE = {"batch": [1, 1, 2], "seq": [1, 1, 8], "past": [0, 8, 24], "total": "past + seq"}
MEAN = """k = Mul(h, keep) total = ReduceSum<keepdims = 0>(k, one)
    count = ReduceSum<keepdims = 0>(keep, one) some = Max(count, least)
    [average] y = Div(total, some)"""
KEYS = "row = Unsqueeze(mask, one) seen = Cast<to = 9>(row) z = Where(seen, s, low)"
CAUSAL = """row = Unsqueeze(mask, one) wide = Shape(s) each = Expand(row, wide)
    real = Cast<to = 1>(each) earlier = Trilu<upper = 0>(real) seen = Cast<to = 9>(earlier)
    z = Where(seen, s, low)"""


def attention(masking):
    """Nodes from the embeddings ``e`` to ``h``. ``masking`` leads from scores ``s`` to ``z``."""
    return f"""t = Transpose<perm = [0, 2, 1]>(e) s = MatMul(e, t) {masking}
        [attend] p = Softmax(z) h = MatMul(p, e)"""


def encoder(nodes, output="batch, 8", seed=0, low=-1e4, shape="batch, seq", **weights):
    """``nodes`` lead from the embeddings ``e`` and the mask ``keep`` to ``y``."""
    text = f"""g (int64[{shape}] ids, int64[{shape}] mask) => (float[{output}] y) {{
        e = Gather(table, ids) column = Unsqueeze(mask, two) keep = Cast<to = 1>(column)
        {nodes} }}"""
    table = normal(50, 8, std=0.5, seed=seed)
    return model(text, table=table, one=[1], two=[2], least=1.0, low=low, **weights)


def by_token(pad, pooling, test="Equal(column, pad)"):
    """It has no mask, and tells its padding by the token ``pad``."""
    text = f"""g (int64[batch, seq] ids) => (float[batch, 8] y) {{ h = Gather(table, ids)
        column = Unsqueeze(ids, two) is_pad = {test} f = Cast<to = 1>(is_pad) keep = Sub(least, f)
        {pooling} }}"""
    return model(text, table=normal(50, 8), one=[1], two=[2], least=1.0, pad=pad)


def cached_decoder(masking=KEYS, seed=0, low=-1e4, out="y = MatMul(p, present)"):
    """Its mask covers the past tokens and then the new ones."""
    text = f"""g (int64[batch, seq] ids, int64[batch, total] mask, float[batch, past, 8] cache)
        => (float[batch, seq, 8] y, float[batch, total, 8] present) {{
        e = Gather(table, ids) present = Concat<axis = 1>(cache, e)
        t = Transpose<perm = [0, 2, 1]>(present) s = MatMul(e, t) {masking}
        [attend] p = Softmax(z) {out} }}"""
    return model(text, table=normal(50, 8, std=0.5, seed=seed), one=[1], low=low)


def clips(nodes="y = ReduceSum<keepdims = 0>(kept, last)", upto="Identity(l)", frames="frames"):
    """Time is the last axis, and ``valid`` counts each clip's frames. ``kept`` has zeros beyond."""
    text = f"""g (float[batch, 20, {frames}] mel, int64[batch] valid) => (float[batch, 20] y) {{
        n = Shape<start = 2>(mel) end = Squeeze(n, first) steps = Range(zero, end, one)
        l = Unsqueeze(valid, axes) upto = {upto} real = Less(steps, upto)
        kept = Where(real, mel, nothing) {nodes} }}"""
    return model(text, first=[0], zero=0, one=1, axes=[1, 2], last=[2], nothing=0.0, traced=25)


def changed(repo, base, head, suite, dims=SEQ, backend="ort-cpu", **settings):
    """Checks a pull request that replaces one model with another."""
    repo.holding(base, dims=dims, **settings).commit()
    return repo.write("m.onnx", head).check("HEAD", suites=[suite], backend=backend)
