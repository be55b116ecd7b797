"""One tiny language model, with its KV cache in each of the forms that exporters give it."""

import numpy as np

from tests.support.repository import model, normal

LIMIT = 16
"""The places of a static cache."""
_PROJECTIONS = "".join(
    f"{n}0@ = MatMul(h@, w{n}) {n}1@ = Reshape({n}0@, split) "
    f"{n}@ = Transpose<perm = [0, 2, 1, 3]>({n}1@) "
    for n in "qkv"
)
_ATTENTION = """kt@ = Transpose<perm = [0, 1, 3, 2]>(new_k@) s@ = MatMul(q@, kt@)
    m@ = Where(visible, s@, hidden) p@ = Softmax(m@) a@ = MatMul(p@, new_v@) """
_MERGE = "t@ = Transpose<perm = [0, 2, 1, 3]>(a@) o@ = Reshape(t@, merge) "
_JOINS = {
    None: "new_#@ = Identity(#@) ",
    "concat": "new_#@ = Concat<axis = 2>(old_#@, #@) ",
    "fused": "",
    "static": "at_#@ = Shape(#@) to_#@ = Expand(column, at_#@) "
    "new_#@ = ScatterElements<axis = 2>(old_#@, to_#@, #@) ",
    "branches": """new_#@ = If(warm) <
        then_branch = a () => (float[?, 2, ?, 8] j_#@) { j_#@ = Concat<axis = 2>(old_#@, #@) },
        else_branch = b () => (float[?, 2, ?, 8] i_#@) { i_#@ = Identity(#@) }> """,
}


def decoder(cache=None, *, positions=False, mask=False, seq="seq", seed=0, edit=("", "")):
    """No name tells of the cache. ``edit`` replaces a part of the graph's text."""
    inputs, outputs = [f"int64[batch, {seq}] ids"], [f"float[batch, {seq}, 50] logits"]
    start = "kept = Shape(old_k0) start = Gather(kept, two)" if cache else "start = Sub(n, n)"
    if cache == "static":
        inputs.append("int64 start")
        start = ""
    inputs += ["bool[1] warm"] * (cache == "branches")
    inputs += [f"int64[batch, {seq}] where"] * positions
    inputs += [f"int64[batch, {'total' if cache else seq}] mask"] * mask
    text = f"""size = Shape(ids) n = Gather(size, one) {start} end = Add(start, n)
        fresh = Range(start, end, one) column = Unsqueeze(fresh, axis)
        every = Range(zero, {"limit" if cache == "static" else "end"}, one)
        causal = LessOrEqual(every, column) words = Gather(vocabulary, ids)
        places = Gather(table, {"where" if positions else "fresh"}) h0 = Add(words, places) """
    padding = "b = Cast<to = 9>(mask) keys = Unsqueeze(b, axes) visible = And(causal, keys) "
    text += padding if mask else "visible = Identity(causal) "
    fused = "a@, new_k@, new_v@ = Attention<scale = 1.0>(q@, k@, v@, visible, old_k@, old_v@) "
    for layer in range(2):
        block = _PROJECTIONS + "".join(_JOINS[cache].replace("#", n) for n in "kv")
        block += (fused if cache == "fused" else _ATTENTION) + _MERGE
        text += block.replace("@", str(layer)) + f"h{layer + 1} = Add(h{layer}, o{layer}) "
        past, total = (LIMIT, LIMIT) if cache == "static" else ("past", "total")
        inputs += [f"float[batch, 2, {past}, 8] old_{n}{layer}" for n in "kv" if cache]
        outputs += [f"float[batch, 2, {total}, 8] new_{n}{layer}" for n in "kv" if cache]
    text = (
        f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {text} logits = MatMul(h2, out) }}"
    )
    assert edit[0] in text
    return model(
        text.replace(*edit),
        opset=23,
        **{f"w{n}": normal(16, 16, seed=seed + i) for i, n in enumerate("qkv")},
        vocabulary=normal(50, 16, std=1),
        table=normal(512, 16, std=1, seed=1),
        out=normal(16, 50),
        hidden=-1e4,
        limit=np.int64(LIMIT),
        zero=0,
        one=1,
        two=2,
        axis=[1],
        axes=[1, 2],
        split=[0, 0, 2, 8],
        merge=[0, 0, 16],
    )
