"""A sentence encoder as PyTorch exports a BERT such as MiniLM, with a free batch and length."""

import numpy as np

from ..models import parse

_CONSTANTS = """float[30,8] words = {?}, float[16,8] places = {?}, float[8,8] wq = {?}, float[8,8] wk = {?},
    float[8,8] wv = {?}, float[8,8] w = {?}, float[8] bq = {?}, float[8] bk = {?}, float[8] bv = {?}, float[8] b = {?},
    float[8] gain = {?}, float[8] bias = {?}, int64[1,16] counting = {0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15},
    int64 first = {0}, int64 second = {1}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2},
    int64[1] four = {4}, int64[1] eight = {8}, int64[1] rest = {-1}, int64[2] middle = {1, 2}, int64[2] odd = {1, 3},
    float unit = {1}, float lowest = {-3.4028235e38}, float square = {2}, float epsilon = {1e-12}, float scale = {2},
    float root = {1.4142135}, float half = {0.5}"""
_HEADS = " ".join(
    f"""{n}1 = MatMul(x, w{n}) {n}2 = Add(b{n}, {n}1) {n}_shape = Concat<axis = 0>(batch, length, two, four)
    {n}3 = Reshape({n}2, {n}_shape) {n} = Transpose<perm = {order}>({n}3)"""
    for n, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
)
_BODY = f"""wide = Unsqueeze(mask, middle) kept = Cast<to = 1>(wide) hidden = Sub(unit, kept) penalty = Mul(hidden, lowest)
    fed = Shape(ids) count = Gather(fed, second) end = Unsqueeze(count, zero) at = Slice(counting, zero, end, one, one)
    word = Gather(words, ids) place = Gather(places, at) e = Add(word, place)
    mean = ReduceMean<axes = [-1]>(e) d = Sub(e, mean) squares = Pow(d, square) spread = ReduceMean<axes = [-1]>(squares)
    floored = Add(spread, epsilon) deviation = Sqrt(floored) n = Div(d, deviation) gained = Mul(n, gain) x = Add(gained, bias)
    sizes = Shape(x) rows = Gather(sizes, first) batch = Unsqueeze(rows, zero)
    columns = Gather(sizes, second) length = Unsqueeze(columns, zero) {_HEADS}
    scores = MatMul(q, k) scaled = Div(scores, scale) masked = Add(scaled, penalty) p = Softmax<axis = 3>(masked)
    mixed = MatMul(p, v) t = Transpose<perm = [0, 2, 1, 3]>(mixed) whole = Concat<axis = 0>(batch, length, eight)
    merged = Reshape(t, whole) dense = MatMul(merged, w) h = Add(b, dense)
    over = Div(h, root) erf = Erf(over) gate = Add(erf, unit) gated = Mul(h, gate) gelu = Mul(gated, half) y = Add(gelu, x)"""


def encoder(*edits):
    """With some (old, new) replacements in its text."""
    body = _BODY
    for old, new in edits:
        assert old in body
        body = body.replace(old, new)
    ends = "(int64[sentences,tokens] ids, int64[sentences,tokens] mask) => (float[sentences,tokens,8] y)"
    return parse(f"{ends} <{_CONSTANTS}> {{ {body} }}")


def sentences():
    """Feeds of several sizes, in which the last quarter is padding."""
    rng = np.random.default_rng(0)
    return [
        {"ids": rng.integers(0, 30, (rows, n)), "mask": np.tile(np.arange(n) < 0.75 * n, (rows, 1)).astype(np.int64)}
        for rows, n in ((1, 5), (2, 13), (1, 1), (1, 5))
    ]
