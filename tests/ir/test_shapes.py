"""What is inferred of free sizes, against the shapes that ONNX Runtime gives."""

from itertools import product

import numpy as np
import pytest

from rewriter.authoring import Dim, read_graph
from rewriter.protos.runtime import RuntimeRefusal, Session

from ..models import parse

n, m = Dim.named("n"), Dim.named("m")
END = 2**63 - 1
NUMBERS = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64 first = {0}, int64 step = {2}"
SIZES = "rows = Shape<end = 1>(x) others = Shape<end = 1>(z)"


def model_of(nodes, constants=""):
    constants = ", ".join(filter(None, [NUMBERS, constants]))
    return parse(f"(float[n,2] x, float[m,2] z) => (y) <{constants}> {{ {SIZES} {nodes} }}", opset=19)


def assert_inferred_truly(model):
    """Every size is known, and is the real one wherever the model runs."""
    shape, session, runs = read_graph(model).outputs[0].shape, Session(model), 0
    for rows, others in product(range(1, 9), (1, 2, 5, 8)):
        try:
            (y,) = session.run({"x": np.ones((rows, 2), np.float32), "z": np.ones((others, 2), np.float32)})
        except RuntimeRefusal:
            continue
        runs += 1
        assert tuple(size.at({n: rows, m: others}) if isinstance(size, Dim) else size for size in shape) == y.shape
    assert runs > 1


@pytest.mark.parametrize("step", [1, 2, 3])
@pytest.mark.parametrize("start", [0, 1, 2, 5, -1, -3, -END])
def test_a_slice_of_a_free_axis(start, step):
    for end in (END, 0, 1, 4, -1, -3):
        bounds = f"int64[1] a = {{{start}}}, int64[1] b = {{{end}}}, int64[1] c = {{{step}}}"
        assert_inferred_truly(model_of("y = Slice(x, a, b, zero, c)", bounds))


TABLE = "float[6,2] table = {?}"
IMAGE = "both = Concat<axis = 0>(x, x, z) axes = Constant<value_ints = [0, 1]>() image = Unsqueeze(both, axes)"


@pytest.mark.parametrize(
    ("nodes", "constants"),
    [
        ("y = Slice(table, zero, rows, zero)", TABLE),
        ("y = Slice(table, rows, others, zero, two)", TABLE),
        ("back = Neg(rows) y = Slice(z, back, others, zero)", ""),
        (
            "y = Slice(x, last, front, zero, down)",
            f"int64[1] last = {{-1}}, int64[1] front = {{{-END}}}, int64[1] down = {{-2}}",
        ),
        ("a = Gather(rows, first) b = Gather(others, first) y = Range(a, b, step)", ""),
        ("a = Gather(rows, first) down = Neg(step) y = Range(a, first, down)", ""),
        ("y = Add(x, z)", ""),
        ("long = Concat<axis = 0>(x, x) y = Mul(z, long)", ""),
        ("shape = Shape(z) y = Expand(x, shape)", ""),
        ("a = Unsqueeze(x, one) b = Unsqueeze(z, two) y = MatMul(a, b)", ""),
        ("long = Concat<axis = 0>(x, z) y, rest = Split<num_outputs = 2>(long)", ""),
        ("long = Concat<axis = 0>(x, z) parts = Concat<axis = 0>(others, rows) y, rest = Split(long, parts)", ""),
        ("y, places = TopK<axis = 0>(x, others)", ""),
        ("less = Sub(rows, two) kept = Max(less, zero) y = ConstantOfShape(kept)", ""),
        ("pads = Concat<axis = 0>(others, two) y = Pad(x, pads, , zero)", ""),
        (
            "list = Concat<axis = 0>(others, one, zero, two) pairs = Reshape(list, square) sides = Transpose(pairs)"
            " pads = Reshape(sides, flat) y = Pad(x, pads)",
            "int64[2] square = {2, 2}, int64[1] flat = {-1}",
        ),
        (f"{IMAGE} y = Resize<axes = [2]>(image, , scales)", "float[1] scales = {0.75}"),
        (f"{IMAGE} y = MaxPool<kernel_shape = [3, 1], strides = [2, 1], ceil_mode = 1>(image)", ""),
        (f'{IMAGE} y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 1]>(image, w)', "float[1,1,3,1] w = {?}"),
        (
            f"{IMAGE} places = Cast<to = 7>(image) y = MaxUnpool<kernel_shape = [3, 2], strides = [2, 2]>(image, places)",
            "",
        ),
    ],
)
def test_a_free_size_is_followed(nodes, constants):
    assert_inferred_truly(model_of(nodes, constants))


@pytest.mark.parametrize(
    ("nodes", "length"),
    [
        ("cut = Slice(table, zero, rows, zero) y = Add(x, cut)", n),
        ("long = Concat<axis = 0>(x, x) y = Add(z, long)", 2 * n),
        ("y = Slice(x, one, rows, zero)", n - 1),
    ],
)
def test_a_size_keeps_its_plain_name(nodes, length):
    assert_inferred_truly(model := model_of(nodes, TABLE))
    assert read_graph(model).outputs[0].shape == (length, 2)


def test_sizes_that_were_broadcast_together_are_equal():
    nodes = {node.output.name: node for node in read_graph(model_of("a = Add(x, z) b = Mul(z, a) y = Sub(x, b)"))}
    assert nodes["a"].output.shape == nodes["y"].output.shape
    assert nodes["y"].output.shape[0] not in (n, m)


def test_a_bound_that_may_count_from_either_end_tells_nothing():
    model = model_of("end = Sub(others, two) y = Slice(x, zero, end, zero)")
    assert isinstance(read_graph(model).outputs[0].shape[0].at({n: 4, m: 1}), Dim)
