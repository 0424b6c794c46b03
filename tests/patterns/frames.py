"""What the rules for the steps behind an input are tried on."""

import numpy as np
from onnx import TensorProto


def _step(net, x, axis):
    count, shape = x.shape[axis], [x.shape[axis] if at == axis else 1 for at in range(x.ndim)]
    match net.choice("scale", "offset", "gather", "slice", "concat"):
        case "gather":
            return net.add("Gather", x, net.constant(net.shuffled(range(count)), np.int64), axis=axis)
        case "slice":
            return net.add("Slice", x, starts=[-1], ends=[-99], axes=[axis], steps=[-1])
        case "concat":
            parts = [net.add("Slice", x, starts=[at], ends=[at + 1], axes=[axis]) for at in net.shuffled(range(count))]
            return net.add("Concat", *parts, axis=axis)
        case kind:
            constant = net.constant(net.rng.uniform(0.5, 3, net.choice(shape, [])), np.float32)
            op = net.choice(*(("Mul", "Div") if kind == "scale" else ("Add", "Sub")))
            return net.add(op, *(net.shuffled([x, constant]) if op != "Div" else [x, constant]))


def steps_before_a_conv(net):
    net.require_float32()
    axis, count, sizes = net.choice(1, 3), net.between(1, 4), [net.between(3, 7), net.between(3, 7)]
    shape = [net.between(1, 2), *([count, *sizes] if axis == 1 else [*sizes, count])]
    x = net.add("Cast", net.input(shape, np.uint8), to=TensorProto.FLOAT) if net.chance(0.3) else net.input(shape)
    for _ in range(net.between(1, 3)):
        x = _step(net, x, axis)
    if net.chance(0.3):
        x = net.add("Pad", x, pads=[net.between(0, 2) * (at % 4 not in (0, axis)) for at in range(8)])
    x = net.add("Transpose", x, perm=[0, 3, 1, 2]) if axis == 3 else x
    x = _step(net, x, 1) if net.chance(0.3) else x
    weights, bias = net.weights([3, count, 3, net.between(1, 3)]), net.maybe(net.weights([3]))
    pads = net.maybe([net.between(0, 2) for _ in range(4)])
    return net.add("Conv", x, weights, *[bias] * (bias is not None), pads=pads, strides=[net.between(1, 2)] * 2)


def narrowed_input(net):
    net.require_float32()
    shape = net.shape(net.between(2, 4))
    x = net.feed(lambda: net.rng.integers(0, 256, shape).astype(np.float32))
    whole = net.add("Clip", net.add("Floor", x), min=net.scalar(0), max=net.scalar(255))
    return net.add("Transpose", net.add("Cast", whole, to=TensorProto.UINT8))


STRATEGIES = {"fold_input_steps": steps_before_a_conv, "move_before_narrowing": narrowed_input}
