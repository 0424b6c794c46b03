"""Small models with the structure, and the names, of real exports."""

import numpy as np
from onnx import numpy_helper

from ..models import parse

INTEGERS = "int64 i0 = {0}, int64 i1 = {1}, int64[1] a0 = {0}, int64[1] a1 = {1}, int64[1] a2 = {2}, int64[2] a12 = {1, 2}, float one = {1}, float lowest = {-3.4e38}"


def with_signed_weights(graph, opset=17):
    """Those whose names begin with w."""
    model, rng = parse(graph, opset), np.random.default_rng(0)
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name.startswith("w")):
        spread = np.prod(tensor.dims[1:] if len(tensor.dims) > 2 else tensor.dims[-1:]) ** -0.5
        tensor.CopyFrom(numpy_helper.from_array(rng.normal(0, spread, tensor.dims).astype(np.float32), tensor.name))
    return model


def detector():
    return with_signed_weights(
        """(float[batch,3,height,width] images) => (float[batch,6,?] boxes) <float[8,3,3,3] w1 = {?}, float[8] w1b = {?}, float[6,8,3,3] w2 = {?}, int64[3] flat = {0, 6, -1}> {
        ["/stem/Conv"] c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(images, w1, w1b) ["/stem/HardSwish"] h = HardSwish(c)
        ["/head/Conv"] d = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(h, w2) ["/head/Reshape"] boxes = Reshape(d, flat) }"""
    )


def _block(n, x, remember=lambda kind, tensor: ("", tensor)):
    """Attention with two heads of width 4, and a feed-forward layer. It gives `x{n}`."""
    weights = (
        ", ".join(f"float[8,8] w{name}{n} = {{?}}" for name in "qkvof")
        + f", float[8] g{n} = {{?}}, float[8] wb{n} = {{?}}"
    )
    heads = " ".join(
        f"{k}m{n} = MatMul(n{n}, w{k}{n}) {k}r{n} = Reshape({k}m{n}, heads) {k}{n} = Transpose<perm = [0, 2, 1, 3]>({k}r{n})"
        for k in "qkv"
    )
    (old_keys, keys), (old_values, values) = remember("key", f"k{n}"), remember("value", f"v{n}")
    return weights, (
        f"""n{n} = LayerNormalization({x}, g{n}, wb{n}) {heads} {old_keys} {old_values} kt{n} = Transpose<perm = [0, 1, 3, 2]>({keys})
        s{n} = MatMul(q{n}, kt{n}) m{n} = Add(s{n}, bias) p{n} = Softmax(m{n}) u{n} = MatMul(p{n}, {values})
        t{n} = Transpose<perm = [0, 2, 1, 3]>(u{n}) j{n} = Reshape(t{n}, joined) o{n} = MatMul(j{n}, wo{n}) r{n} = Add(o{n}, {x})
        f{n} = MatMul(r{n}, wf{n}) e{n} = Erf(f{n}) h{n} = Mul(e{n}, f{n}) x{n} = Add(h{n}, r{n})"""
    )


_SHAPES = """shape = Shape(input_ids) rows = Slice(shape, a0, a1) length = Slice(shape, a1, a2)
    heads = Concat<axis = 0>(rows, length, split) joined = Concat<axis = 0>(rows, length, all8)
    wide = Unsqueeze(attention_mask, a12) kept = Cast<to = 1>(wide) dropped = Sub(one, kept)"""
_TABLES = "float[50,8] words = {?}, float[64,8] where = {?}, int64[2] split = {2, 4}, int64[1] all8 = {8}"


def minilm():
    weights, block = _block(0, "x")
    ids = ", ".join(
        f"int64[batch_size,sequence_length] {name}" for name in ("input_ids", "attention_mask", "token_type_ids")
    )
    return with_signed_weights(
        f"""({ids}) => (float[batch_size,sequence_length,8] x0) <{INTEGERS}, {_TABLES}, float[2,8] which = {{?}}, {weights},
        int64[1,64] places = {{{", ".join(map(str, range(64)))}}}> {{ {_SHAPES} bias = Mul(dropped, lowest)
        at = Slice(places, a0, length, a1) ep = Gather(where, at) ew = Gather(words, input_ids) et = Gather(which, token_type_ids)
        es = Add(ew, et) x = Add(es, ep) {block} }}"""
    )


def gpt2():
    """One step of two layers, with a causal mask that follows from the sizes."""

    def layer(n):
        return _block(
            n,
            f"x{n - 1}" if n else "x",
            lambda kind, new: (
                f'"present.{n}.{kind}" = Concat<axis = 2>("past.{n}.{kind}", {new})',
                f'"present.{n}.{kind}"',
            ),
        )

    (first, second), caches = map(layer, range(2)), [f"{n}.{kind}" for n in range(2) for kind in ("key", "value")]
    past, present = (
        ", ".join(f'float[1,2,{size},4] "{tense}.{name}"' for name in caches)
        for tense, size in (("past", "past"), ("present", "total"))
    )
    return with_signed_weights(
        f"""(int64[1,seq] input_ids, int64[1,total] attention_mask, int64[1,seq] position_ids, {past}) => (float[1,seq,50] logits, {present})
        <{INTEGERS}, int64 i2 = {{2}}, {_TABLES}, float[8,50] wl = {{?}}, float none = {{0}}, float loud = {{5}}, {first[0]}, {second[0]}> {{ {_SHAPES}
        cached = Shape("past.0.key") old = Gather(cached, i2) new = Gather(shape, i1) all = Add(old, new)
        keys = Range(i0, all, i1) queries = Range(old, all, i1) column = Unsqueeze(queries, a1) later = Greater(keys, column)
        causal = Where(later, one, none) hidden = Max(causal, dropped) bias = Mul(hidden, lowest)
        ew = Gather(words, input_ids) ep = Gather(where, position_ids) es = Add(ew, ep) x = Mul(es, loud) {first[1]} {second[1]} logits = MatMul(x1, wl) }}"""
    )


def voice():
    """Each phoneme lasts as many frames as the model decides. Noise is added to those, and a vocoder makes samples of them."""
    return with_signed_weights(
        f"""(int64[batch_size,phonemes] input, int64[batch_size] input_lengths, float[3] scales) => (float[batch_size,time,1,?] output)
        <{INTEGERS}, float[60,192] words = {{?}}, float[1,192,1] wd = {{?}}, float[8,192,3] w1 = {{?}}, float[8,8,4] w2 = {{?}},
         float[8,8,3] w3 = {{?}}, float[8,4,4] w4 = {{?}}, float[1,4,7] w5 = {{?}}, float three = {{3}}, float zero = {{0}}> {{
        e = Gather(words, input) x = Transpose<perm = [0, 2, 1]>(e) shape = Shape(input) count = Gather(shape, i1) at = Range(i0, count, i1)
        limit = Unsqueeze(input_lengths, a12) is = Less(at, limit) mask = Cast<to = 1>(is) noise_scale = Gather(scales, i0) pace = Gather(scales, i1)
        logs = Conv(x, wd) plain = Exp(logs) paced = Mul(plain, pace) slow = Mul(paced, three) masked = Mul(slow, mask) durations = Ceil(masked)
        sum = ReduceSum<keepdims = 0>(durations) total = Max(sum, one) frames = Range(zero, total, one) axis = Constant<value_int = 2>()
        ends = CumSum(durations, axis) starts = Sub(ends, durations) column = Unsqueeze(frames, a1) before = Less(column, ends) early = Less(column, starts)
        within = Xor(before, early) path = Cast<to = 1>(within) spread = MatMul(path, e) means = Transpose<perm = [0, 2, 1]>(spread)
        noise = RandomNormalLike(means) scaled = Mul(noise, noise_scale) "/Mul_7_output_0" = Add(means, scaled)
        c1 = Conv<pads = [1, 1]>("/Mul_7_output_0", w1) r1 = LeakyRelu(c1) c2 = ConvTranspose<strides = [2], pads = [1, 1]>(r1, w2) r2 = LeakyRelu(c2)
        c3 = Conv<pads = [3, 3], dilations = [3]>(r2, w3) s3 = Add(c3, c2) c4 = ConvTranspose<strides = [2], pads = [1, 1]>(s3, w4) r4 = LeakyRelu(c4)
        c5 = Conv<pads = [3, 3]>(r4, w5) t = Tanh(c5) output = Unsqueeze(t, a1) }}"""
    )
