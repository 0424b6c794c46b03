"""What each rule is tried on. A rule whose pattern is one operator gets that operator's generators."""

import numpy as np
from onnx import TensorProto, helper

from rewriter.drawing.arithmetic import comparison, positive
from rewriter.drawing.models import GENERATORS
from rewriter.drawing.net import Unfit
from rewriter.drawing.quantized import moved_levels
from rewriter.drawing.registry import generate

from . import accelerators, frames, tidying


def any_of(*operators):
    return lambda net: generate(net, *operators)


def chain(*operators):
    """Each takes the newest tensor more often than not."""
    return lambda net: [generate(net, *names.split()) for names in operators]


def relu_of_high_rank(net):
    return net.add("Relu", net.input([net.between(1, 3) for _ in range(net.between(5, 7))]))


def positional_batch_norm(net):
    x = net.pick(2, 3, 4)
    statistics = (net.constant(net.rng.uniform(0.5, 2, x.shape[1:]), net.dtype) for _ in range(4))
    return net.add("BatchNormalization", x, *statistics, spatial=0)


def idle_clip(net):
    x = net.add("Sin", net.pick())  # An input could hold -inf.
    return net.add("Clip", x, min=np.asarray(net.choice(0, -np.inf), net.dtype) if net.dtype.kind == "f" else None)


def uniform_operand(net):
    x = net.pick()
    operands = [x, net.constant(np.full(net.broadcastable(x.shape), 3), net.dtype)]
    return net.add(net.choice("Add", "Sub", "Mul", "Max"), *net.shuffled(operands))


def scalar_roundtrip(net):
    return net.add("Reshape", net.add("ReduceSum", net.input([1] * net.between(1, 3)), keepdims=0), shape=[1, 1])


def scalar_input(net):
    net.add("Neg", net.pick())
    return net.add("Reshape", net.input(()), shape=[1] * net.between(1, 3))


def constant_output(net):
    net.add("Neg", net.pick())
    return net.add("Identity", net.weights(net.shape(net.between(0, 3))))


def constant_condition(net):
    x = net.pick()
    return net.add(
        "Where",
        net.constant(np.full(net.broadcastable(x.shape), net.chance())),
        x,
        net.operand(net.broadcastable(x.shape)),
    )


def bounded_branches(net):
    condition = comparison(net)
    return net.add("Where", condition, *(net.weights(net.broadcastable(condition.shape)) for _ in range(2)))


def partial_branch(net):
    """The unchosen branch is NaN, which the net would refuse as a tensor of its own."""
    x = net.pick()
    is_positive = net.add("Greater", x, net.scalar(0))
    partial = net.add(net.choice("Log", "Sqrt"), positive(net, x))
    net.nodes[-1].input[0] = x.name
    return net.add("Where", is_positive, net.add("Neg", partial), x)


def masked(net, read):
    """Scores plus a mask that is -inf on some elements and on the whole first row."""
    x = net.pick(2, 3, 4)
    mask = net.constant(np.zeros(x.shape[-2:]), net.dtype)
    result = read(net.add("Add", x, mask))
    mask.values[0][net.rng.random(mask.shape) < 0.3] = mask.values[0][0] = -np.inf if net.dtype.kind == "f" else 0
    return result


def guarded_softmax(net):
    def read(scores):
        weights = net.add("Softmax", scores, axis=-1)
        return net.add("Where", net.add("IsNaN", weights), net.scalar(0), weights)

    return masked(net, read)


def all_masked(net):
    if net.dtype.kind != "f":
        raise Unfit
    return masked(net, lambda scores: net.add("Equal", net.add("ReduceMax", scores, axes=[1]), net.scalar(-np.inf)))


def rounded_quotient(net):
    whole = net.add("Cast", net.input(net.shape(2), np.int64), to=TensorProto.FLOAT)
    quotient = net.add(
        "Div", net.add("Mul", whole, net.constant(41.1, np.float32)), net.constant(net.choice(7, 41), np.float32)
    )
    return net.add(net.choice("Floor", "Ceil", "Round"), quotient)


def sequence(*steps):
    """Sequences are not tensors, so the nodes that make and read one are run together."""

    def generator(net):
        x, name = net.pick(2, 3), net.name("sequence")
        axis, result = net.between(0, x.ndim - 1), net.add("Identity", x)
        lengths = net.choice([], [net.constant(2).name]) if steps[0] == "SplitToSequence" else [net.live(x.shape).name]
        first = {"axis": axis, "keepdims": net.between(0, 1)} if steps[0] == "SplitToSequence" else {}
        second = {} if steps[1] == "SequenceAt" else {"axis": axis, "new_axis": net.between(0, 1)}
        position = [net.constant(net.between(-1, 0)).name] if steps[1] == "SequenceAt" else []
        net.nodes[-1:] = [
            helper.make_node(steps[0], [x.name, *lengths], [name], **first),
            helper.make_node(steps[1], [name, *position], [result.name], **second),
        ]
        net.rerun(result)

    return generator


def classical(operator):
    def generator(net):
        x, net.domains = net.pick(2), ["ai.onnx.ml"]
        reads = [x, net.constant(net.rng.integers(0, x.shape[1], net.between(1, 4)))][
            : 1 + operator.startswith("Array")
        ]
        attributes = {
            "Binarizer": {"threshold": net.choice(0.0, 0.5)},
            "Scaler": {name: net.rng.random(x.shape[1]).tolist() for name in ("offset", "scale")},
        }.get(operator, {})
        node = helper.make_node(operator, [v.name for v in reads], [net.name("t")], domain="ai.onnx.ml", **attributes)
        return net.append(node, reads)

    return generator


def long_sum(net):
    shape = net.shuffled([net.between(16_385, 20_000), *(1 for _ in range(net.between(0, 3)))])
    return net.add(net.choice("ReduceSum", "ReduceMean"), net.input(shape), keepdims=net.between(0, 1))


def large_average(net):
    kernel = [net.between(129, 135), net.between(128, 135)]
    x = net.input([1, 1, *(size + net.between(0, 2) for size in kernel)])
    pads = [net.between(0, 1) for _ in range(4)]
    return net.add(
        "AveragePool", x, kernel_shape=kernel, pads=pads, count_include_pad=net.between(0, 1), strides=[1, 2]
    )


def rounded_mean(net):
    whole = net.add("Cast", net.input(net.shape(net.between(1, 4)), np.int64), to=TensorProto.FLOAT)
    mean = net.add("ReduceMean", whole, axes=[net.axis(whole)], keepdims=net.between(0, 1))
    return net.add("Greater", mean, net.constant(0.37, np.float32))


def whole_power(net):
    return net.add("Pow", positive(net, net.pick()), net.scalar(net.choice(-3, -2, -1, 1, 4, 5, 7)))


def top_of_many(net, length):
    """With ties, along any axis."""
    x = net.add("Round", net.add("Mul", net.input(net.shuffled([length, net.between(1, 2), 2])), net.scalar(20)))
    axis, k = x.shape.index(length), net.between(5, min(length, 70))
    return net.add("TopK", x, K=[k], axis=net.signed(axis, 3), largest=net.maybe(0), outputs=2)


def whole_rows(net):
    x = net.input(net.shape(net.between(2, 4)))
    axis = net.between(0, x.ndim - 1)
    shape = [*x.shape[:axis], net.between(1, 5), *[1] * (x.ndim - axis - 1)]
    indices = net.feed(lambda: net.rng.integers(-x.shape[axis], x.shape[axis], shape))
    repeats = [*[1] * (axis + 1), *x.shape[axis + 1 :]]
    spread = net.add("Tile", indices, repeats=repeats) if net.chance() else net.add("Expand", indices, shape=repeats)
    return net.add("GatherElements", x, spread, axis=net.signed(axis, x.ndim))


def fed_mask(net):
    shape = net.shape(2)
    mask = net.feed(lambda: net.rng.integers(0, 2, shape))
    mask.name = "attention_mask"
    return mask


SPECIAL = {
    "cast_mask_before_view": lambda net: net.add(
        "Cast", net.add("Unsqueeze", fed_mask(net), axes=[1]), to=net.choice(1, 9)
    ),
    "cast_mask_by_look_up": lambda net: net.add("Cast", fed_mask(net), to=TensorProto.FLOAT),
    "gather_whole_rows": whole_rows,
    "top_k_by_counting": lambda net: top_of_many(net, net.between(5, 90)),
    "top_k_of_best_groups": lambda net: top_of_many(net, net.between(2049, 3000)),
    "power_by_squaring": whole_power,
    "average_axis_by_axis": large_average,
    "mean_by_division": rounded_mean,
    "sum_in_blocks": long_sum,
    "batch_norm_by_position": positional_batch_norm,
    "binarize_by_comparison": classical("Binarizer"),
    "extract_features_by_gather": classical("ArrayFeatureExtractor"),
    "scale_by_arithmetic": classical("Scaler"),
    "all_minus_infinity": all_masked,
    "compute_in_float32": any_of("Add", "Exp", "Gemm", "Softmax", "TopK"),
    "concat_constructed_sequence": sequence("SequenceConstruct", "ConcatFromSequence"),
    "count_steps_in_floats": lambda net: net.add("Cast", generate(net, "QuantizeLinear"), to=TensorProto.FLOAT),
    "dequantize_before_moving": moved_levels,
    "divide_truly_before_rounding": rounded_quotient,
    "drop_identity": chain("Identity", "Neg"),
    "drop_double_negation": chain("Neg", "Neg"),
    "elementwise_on_a_row": relu_of_high_rank,
    "expand_definition": any_of("Gelu", "HardSwish", "LogSoftmax", "RMSNormalization", "RotaryEmbedding", "ReduceL2"),
    "guard_unchosen_branch": partial_branch,
    "item_of_constructed_sequence": sequence("SequenceConstruct", "SequenceAt"),
    "merge_transposes": chain("Transpose", "Transpose"),
    "merge_views": chain("Reshape Flatten Unsqueeze", "Reshape Flatten Squeeze Unsqueeze"),
    "output_constant": constant_output,
    "scalar_to_matrix_by_adding": scalar_input,
    "silu_by_hard_swish": lambda net: net.add("Mul", x := net.pick(), net.add("Sigmoid", x)),
    "simplify_clip": idle_clip,
    "skip_scalar": scalar_roundtrip,
    "softmax_of_masked_rows": guarded_softmax,
    "split_to_constructed_sequence": sequence("SplitToSequence", "SequenceAt"),
    "tanh_of_softplus": lambda net: net.add("Tanh", net.add("Softplus", net.pick())),
    "uniform_constant_to_scalar": uniform_operand,
    "where_always": constant_condition,
    "where_by_products": bounded_branches,
    **accelerators.STRATEGIES,
    **frames.STRATEGIES,
    **tidying.STRATEGIES,
}


def generator_for(rule):
    """None for a rule that has no strategy."""
    operators = [op for op in rule.pattern.operators if op in GENERATORS]
    return SPECIAL.get(rule.name) or (any_of(*operators) if operators else None)
