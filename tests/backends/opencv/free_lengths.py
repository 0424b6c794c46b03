"""Random networks that run at any length, each with inputs of several lengths."""

from contextlib import suppress
from copy import deepcopy

import numpy as np
from onnx.shape_inference import InferenceError, infer_shapes

from rewriter.drawing.net import Net, Unfit
from rewriter.drawing.registry import GENERATORS
from rewriter.protos.runtime import RuntimeRefusal, Session

LAYOUTS = (  # The rank of the input, and its free axes.
    (3, {2: "length"}),
    (3, {1: "length"}),
    (3, {0: "batch", 2: "length"}),
    (3, {0: "batch", 1: "length"}),
    (3, {2: None}),
    (3, {0: "batch"}),
    (4, {2: "height", 3: "width"}),
    (4, {0: "batch", 2: "height", 3: "width"}),
)
OPERATORS = """Abs Add Add AveragePool BatchNormalization Concat Conv Conv Conv ConvTranspose ConvTranspose Div Erf Exp Gelu
    GlobalAveragePool HardSigmoid HardSwish InstanceNormalization LayerNormalization LeakyRelu MatMul MaxPool Min Mish Mul
    Pad PRelu ReduceMax ReduceMean ReduceSum Resize Sigmoid Slice Softmax Softplus Split Squeeze Sub Transpose
    Unsqueeze""".split()


def regroup(net):
    """A Reshape that copies some leading axes and infers one other."""
    x = net.pick(3, 4)
    kept = net.between(0, x.ndim - 1)
    rest = net.choice([-1], [1, -1], [-1, 1], [2, -1], [-1, x.shape[-1]], [x.shape[kept], -1], [x.shape[kept], 1, -1])
    net.add("Reshape", x, shape=np.array([0] * kept + rest, np.int64))


def attend(net):
    x = net.pick(3, 4)
    turned = net.add("Transpose", x, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
    scores = net.add("MatMul", x, turned)
    scores = net.add("Mul", scores, net.scalar(0.25)) if net.chance() else scores
    net.add("MatMul", net.add("Softmax", scores, axis=x.ndim - 1), x)


def residual(net):
    x = net.pick(3, 4)
    kernel = [net.choice(1, 3, 5)] * (x.ndim - 2)
    weights = net.weights([x.shape[1], x.shape[1], *kernel], scale=0.3)
    y = net.add("Conv", x, weights, kernel_shape=kernel, pads=[size // 2 for size in kernel] * 2)
    net.add(net.choice("Add", "Mul"), *net.shuffled([x, y]))


def gate(net):
    x = net.pick(3, 4)
    mean = net.add("ReduceMean", x, axes=np.array([net.between(1, x.ndim - 1)]))
    net.add(net.choice("Mul", "Sub"), x, mean)


def upsample(net):
    """With a BatchNormalization, which is merged into the weights anew at each size."""
    x = net.pick(3, 4)
    channels, twos = x.shape[1], [2] * (x.ndim - 2)
    y = net.add("ConvTranspose", x, net.weights([channels, 2, *twos]), kernel_shape=twos, strides=twos)
    net.add("BatchNormalization", y, *(net.constant(net.rng.uniform(0.5, 2, 2), np.float32) for _ in range(4)))


def _feed(net, model, shape):
    """Unfit if a tensor is then empty, on which ONNX Runtime can crash, or if the model does not run."""
    fixed = deepcopy(model)
    for dim, size in zip(fixed.graph.input[0].type.tensor_type.shape.dim, shape, strict=True):
        dim.dim_value = size
    try:
        graph = infer_shapes(fixed, strict_mode=True).graph
        shapes = [value.type.tensor_type.shape.dim for value in (*graph.value_info, *graph.output)]
        if any(dim.dim_value < 1 for dims in shapes if len(dims) > 1 for dim in dims):
            raise Unfit
        Session(model).run(feed := {model.graph.input[0].name: net.numbers(shape)})
    except (InferenceError, RuntimeRefusal):
        raise Unfit from None
    return feed


def _draw(random):
    rank, free = random.choice(LAYOUTS)
    net = Net(random, random.choice([11, 13, 17, 20]), free_axes=free)
    x = net.input([net.between(5, 12) if axis and axis in free else size for axis, size in enumerate(net.shape(rank))])
    generators = [GENERATORS[op][0] for op in random.sample(OPERATORS, 3)]
    generators += random.sample([regroup, attend, residual, gate, upsample], random.randint(0, 2))
    size = net.between(2, 7)
    for _ in range(30):
        if len(net.nodes) < size:
            net.attempt(net.choice(*generators))
    if len(net.inputs) > 1 or not net.nodes or not (case := net.finish()).is_valid():
        raise Unfit
    if any(not constant.size for constant in net.constants if constant.ndim > 1):
        raise Unfit  # ONNX Runtime lets an empty part of a Concat have any shape.
    longer = [size + 3 * (axis in free) for axis, size in enumerate(x.shape)]
    case.feeds.insert(1, _feed(net, case.model, longer))
    with suppress(Unfit):  # Some layers remember having seen a size of 1.
        shortest = [1 if axis in free else size for axis, size in enumerate(x.shape)]
        case.feeds.insert(net.between(0, 2), _feed(net, case.model, shortest))
    return case


def free_length_network(random):
    while True:
        with suppress(Unfit):
            return _draw(random)
