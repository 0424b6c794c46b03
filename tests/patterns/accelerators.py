"""Generators of what accelerators refuse: oversized tensors, Focus and large windows, and of their bounds."""

import itertools

import numpy as np
from onnx import helper

from rewriter import Effect, Target, limit
from rewriter.authoring import VIEWS
from rewriter.drawing.models import GENERATORS
from rewriter.drawing.net import FEEDS, TO_THE_END, Tensor, Unfit, fan_in_scale
from rewriter.drawing.quantized import dequantized_look_up, look_up
from rewriter.drawing.windows import window


def oversized_shape(net):
    """Of a high rank, or of an image with a large batch."""
    if net.chance(0.15):
        return [net.between(256, 260), *(net.between(1, 3) for _ in range(3))]
    return [net.choice(1, 2, 2, 3) for _ in range(net.between(5, 8))]


def oversized_input(net):
    return net.input(oversized_shape(net))


def on_oversized(operators):
    """The operator's own generator, which is handed an oversized tensor whatever rank it asks for."""

    def generate(net):
        with net.always_picking(oversized_input(net)):
            return GENERATORS[net.choice(*operators.split())][0](net)

    return generate


def broadcast(net):
    shape = oversized_shape(net)
    a, b, c = net.input(net.broadcastable(shape)), *(net.operand(net.broadcastable(shape)) for _ in range(2))
    match operator := net.choice("Add", "Sub", "Mul", "Less", "Max", "Where", "Clip"):
        case "Max":
            return net.add(operator, a, b, c)
        case "Where":
            return net.add(operator, net.operand(net.broadcastable(shape), bool), a, b)
        case "Clip":
            return net.add(operator, a, max=np.asarray(1, net.dtype))
    return net.add(operator, *net.shuffled([a, b]))


def arithmetic(net):
    shape = oversized_shape(net)
    return net.add("Mul", net.input(net.broadcastable(shape) or [1]), net.weights(net.broadcastable(shape)))


def expansion(net):
    shape = oversized_shape(net)
    return net.add("Expand", net.input(net.broadcastable(shape)), net.constant(shape, np.int64))


def quantization(net):
    return net.add(
        "QuantizeLinear",
        oversized_input(net),
        net.constant(0.0625, np.float32),
        net.constant(net.between(0, 9), np.uint8),
    )


def crop(net, x, bounds, made):
    """By one Slice or by one for each axis, which other crops may share."""
    for some in net.choice([bounds], [[bound] for bound in net.shuffled(bounds)]):
        key = (x, *some)
        if key not in made or net.chance(0.3):
            axes, starts, ends, steps = zip(*some, strict=True)
            axes = [net.signed(axis, x.ndim) for axis in axes]
            made[key] = net.add("Slice", x, starts=list(starts), ends=list(ends), axes=axes, steps=list(steps))
        x = made[key]
    return x


def focus(net):
    """Mostly each place of a block once. At times only some, some twice, or of a part of the image."""
    steps = [net.choice(1, 2, 2, 2, 3) for _ in range(net.choice(1, 2, 2, 2))]
    counts, corner = [net.between(2, 6) for _ in steps], [net.choice(0, 0, 0, 1, 4) for _ in steps]
    ends = [first + step * count for first, step, count in zip(corner, steps, counts, strict=True)]
    sizes = [end + net.choice(0, 0, 0, 1, 3) for end in ends]
    x, made = net.input([net.between(1, 2), net.between(1, 3), *sizes]), {}
    ends = [
        net.choice(end, TO_THE_END, TO_THE_END) if end == size else end - size
        for end, size in zip(ends, sizes, strict=True)
    ]
    places = net.shuffled(list(itertools.product(*map(range, steps))))
    if net.chance(0.25):
        places = [net.choice(*places) for _ in range(net.between(2, 5))]
    axes = range(2, x.ndim)
    crops = [
        crop(net, x, list(zip(axes, np.add(corner, place).tolist(), ends, steps, strict=True)), made)
        for place in places
    ]
    return net.add("Concat", *crops, axis=net.signed(1, x.ndim))


def convolve(net, x, attributes, groups=1):
    shape = [groups * net.between(1, 3), x.shape[1] // groups, *attributes["kernel_shape"]]
    weights = net.weights(shape, scale=fan_in_scale(shape[1:]))
    return net.add("Conv", x, weights, net.maybe(net.weights(shape[:1])), group=groups, **attributes)


def focus_and_conv(net):
    x = focus(net)
    if net.chance(0.2):
        net.add("Neg", x)
    return convolve(net, x, window(net, x))


def large_window(net):
    x = net.input([net.between(1, 2), net.choice(1, 2, 4), *(net.between(12, 30) for _ in range(net.choice(1, 2, 2)))])
    axes = range(2, x.ndim)
    attributes = {
        "kernel_shape": [net.choice(1, 2, 3, 5, 9, 17) for _ in axes],
        "strides": [net.choice(1, 1, 2, 5, 7, 16) for _ in axes],
        "dilations": net.maybe([net.choice(1, 2, 3, 5) for _ in axes], 0.3),
        "pads": net.maybe([net.choice(0, 1, 2, 16) for _ in [*axes, *axes]]),
    }
    return convolve(net, x, attributes, net.choice(1, 1, min(2, x.shape[1]), x.shape[1]))


def large_pool(net):
    x = net.input([1, net.between(1, 2), *(net.between(24, 50) for _ in range(net.between(1, 2)))])
    sizes, strides = ([net.choice(2, 3, 9, 12, 13, 18, 24) for _ in x.shape[2:]] for _ in range(2))
    return net.add(
        "AveragePool", x, kernel_shape=sizes, strides=net.choice(sizes, strides), ceil_mode=net.maybe(1, 0.2)
    )


def many_channels(net):
    x = net.input([1, net.choice(net.between(3, 40), net.between(2049, 4200)), 1, 2])
    return convolve(net, x, {"kernel_shape": [1, net.between(1, 2)]}, net.choice(1, x.shape[1]))


def oversized(net, operator, inputs, shape, **attributes):
    """A last node, whose result is larger than a net takes."""
    net.require_float32()
    net.made.append(Tensor(net.name("t"), [np.zeros(shape, net.dtype)] * 2 * FEEDS))
    net.nodes.append(helper.make_node(operator, [x.name for x in inputs], [net.made[-1].name], **attributes))


def many_rows(net):
    rows, inner, columns = (
        net.choice([70_000], [300, 301], [2, 200, 210], [36], [5, 12]),
        net.between(1, 3),
        net.between(1, 3),
    )
    oversized(net, "MatMul", [net.input([*rows, inner]), net.weights([inner, columns])], [*rows, columns])


def many_columns(net):
    rows, inner, columns, flipped = (
        net.between(1, 2),
        net.between(1, 3),
        net.choice(7, 50, 65_536, 131_075),
        net.between(0, 1),
    )
    if net.chance():
        lead = net.choice([], [rows], [2, rows])
        return oversized(net, "MatMul", [net.input([*lead, inner]), net.operand([inner, columns])], [*lead, columns])
    weights = net.weights([columns, inner] if flipped else [inner, columns])
    inputs = [net.input([rows, inner]), weights, net.operand(net.broadcastable([rows, columns]))]
    return oversized(net, "Gemm", inputs, [rows, columns], transB=flipped, beta=0.5)


def many_ranked(net):
    net.require_float32()
    if net.opset < 11:
        raise Unfit
    axis, length = net.between(0, 1), net.choice(net.between(2, 40), net.between(2049, 2400))
    x = net.input([length, 1] if axis == 0 else [1, length])
    return net.add(
        "TopK", x, net.constant([net.between(length * 3 // 4, length)], np.int64), axis=net.signed(axis, 2), outputs=2
    )


def statistics_by_element(net):
    net.require_float32()
    if net.opset >= 9:
        raise Unfit
    x = net.input(net.shape(net.between(2, 4)))
    variance = net.constant(net.rng.uniform(0.5, 2, x.shape[1:]), net.dtype)
    return net.add("BatchNormalization", x, *(net.weights(x.shape[1:]) for _ in range(3)), variance, spatial=0)


def on_an_image(*operators):
    def generate(net):
        with net.always_picking(net.input([net.between(1, 2), *(net.between(2, 7) for _ in range(3))])):
            return GENERATORS[net.choice(*operators)][0](net)

    return generate


def capped(operators, measure, bound):
    """A target with one limit: no number that `measure` takes from a node is above the bound."""

    @limit(Effect.REFUSED, operators)
    def cap(node):
        return any(isinstance(size, int) and size > bound for size in measure(node))

    return Target(f"{measure.__name__} up to {bound}", limits=[cap])


def shapes(node):
    """A view is left alone, since it is how a tensor gets another shape."""
    return [] if node.op in VIEWS else [x.shape for x in (*node.inputs, *node.outputs) if not x.is_absent]


def ranks(node):
    return map(len, shapes(node))


def lengths(node):
    return [size for shape in shapes(node) for size in shape]


def batches(node):
    return [shape[0] for shape in shapes(node) if len(shape) == 4]


def kernel(node):
    return node["kernel_shape"]


def input_channels(node):
    return node.inputs[0].shape[1:2]


def channels(node):
    return node.inputs[0].shape[1], node.output.shape[1]


def weight_lengths(node):
    return node.inputs[1].shape


def output_columns(node):
    return node.output.shape[-1:]


def top_k(node):
    return node["K"].data.tolist()


def dilations(node):
    return node["dilations"]


def bounded(operators, measures, small, large=None):
    """Draws a target for a case. A large one gets a large bound, lest it take thousands of nodes."""

    def draw(random, case):
        is_long = large and case.model.ByteSize() + sum(x.nbytes for x in case.feeds[0].values()) > 8_000
        return capped(operators, random.choice(measures), random.randint(*(large if is_long else small)))

    return draw


def either(*draws):
    return lambda random, case: random.choice(draws)(random, case)


# None stands for no target, with which axes are merged down to an image's.
shape_bound = either(
    bounded("", [ranks], (3, 5)), bounded("", [lengths], (2, 9)), bounded("", [batches], (2, 255)), lambda *_: None
)

TARGETS = {
    "average_of_averages": bounded("AveragePool", [kernel], (2, 12)),
    "conv_by_kernel_parts": either(bounded("Conv", [kernel], (1, 16)), bounded("Conv", [dilations], (1, 3))),
    "halve_conv_channels": bounded("Conv", [input_channels, channels], (2, 16), (500, 4095)),
    "matmul_to_convolution": bounded("MatMul", [lengths], (6, 30), (300, 65_535)),
    "product_in_column_blocks": bounded(
        "MatMul Gemm", [weight_lengths, output_columns, lengths], (3, 40), (20_000, 70_000)
    ),
    "top_k_in_rounds": bounded("TopK", [top_k], (1, 12), (500, 2048)),
    **dict.fromkeys(["merge_broadcast_axes", "transpose_in_steps"], shape_bound),
    **{f"{kind}_merged_axes": shape_bound for kind in "concat expand gather line pad quantize reduce slice".split()},
}

STRATEGIES = {
    "accumulate_channels_by_convolution": lambda net: net.add(
        "CumSum",
        net.add("Tanh", net.input([2, 5, 3, 4])),
        net.constant(net.choice(1, -3)),
        exclusive=net.maybe(1),
        reverse=net.maybe(1),
    ),
    "gather_channels_by_convolution": on_an_image("Gather"),
    "pad_image_by_convolution": on_an_image("Pad"),
    "reduce_channels_by_convolution": on_an_image("ReduceMean", "ReduceSum"),
    "slice_image_by_convolution": on_an_image("Slice"),
    "average_of_averages": large_pool,
    "cast_table_before_look_up": lambda net: net.add("Cast", look_up(net), to=net.choice(1, 6, 7)),
    "concat_merged_axes": on_oversized("Concat"),
    "conv_by_kernel_parts": large_window,
    "conv_by_phases": large_window,
    "dequantize_looked_up_levels": dequantized_look_up,
    "expand_merged_axes": expansion,
    "focus_to_conv": focus,
    "fuse_focus_into_conv": focus_and_conv,
    "gather_merged_axes": on_oversized("Gather"),
    "halve_conv_channels": many_channels,
    "line_merged_axes": on_oversized("ArgMax ArgMin CumSum Hardmax LogSoftmax LpNormalization Softmax TopK"),
    "matmul_to_convolution": many_rows,
    "merge_broadcast_axes": broadcast,
    "pad_merged_axes": on_oversized("Pad"),
    "product_in_column_blocks": many_columns,
    "quantize_merged_axes": quantization,
    "reduce_merged_axes": on_oversized("ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceProd ReduceSum"),
    "slice_merged_axes": on_oversized("Slice"),
    "stride_into_channels": large_window,
    "top_k_in_rounds": many_ranked,
    "transpose_in_steps": on_oversized("Transpose"),
}
