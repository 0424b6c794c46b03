"""For each limit of the `iree` target, a small model that IREE refuses or gets wrong, and at times its inputs."""

import numpy as np

from ...models import parse
from ..witnesses import witnesses_of


def example(graph, opset=20, **feed):
    return parse(graph, opset, ir=10), feed or None


def unary(body, shape="2,3", constants="", opset=20):
    return example(f"(float[{shape}] x) => (y) <{constants}> {{ {body} }}", opset)


def unsorted(model, feed):
    model.graph.node.reverse()
    return model, feed


def floats(*values):
    return np.array(values, np.float32)


EXAMPLES = {
    # The file
    "invalid_model": unsorted(*unary("t = Relu(x) y = Tanh(t)")),
    "old_opset": unary("y = Softmax(x)", opset=11),
    "stored_form": example("(float16[2] x) => (y) <float16[1] c = {15360}> { y = Concat<axis = 0>(x, c) }"),
    # Types
    "float64_input": example("(double[2,3] x) => (y) { y = Cast<to = 1>(x) }"),
    "float64_output": unary("y = Cast<to = 11>(x)"),
    "float64": example(
        """(float[2] x) => (y) <double c = {1e9}> {
            wide = Cast<to = 11>(x) large = Add(wide, c) small = Sub(large, c) y = Cast<to = 1>(small)
        }""",
        x=floats(1, 2),
    ),
    "element_type": example("(int32[2] x) => (y) { y = Neg(x) }", x=np.array([2**29 + 1, 7], np.int32)),
    # Shapes and operands
    "live_setting": example(
        "(float[2,3] x, int64[1] axes) => (float[1,2,3] y) { t = Unsqueeze(x, axes) y = Softmax(t) }",
        x=floats([1, 2, 3], [6, 5, 4]),
        axes=np.array([0]),
    ),
    "absent_input": unary('y = Slice(x, zero, two, "", two)', "3", "int64[1] zero = {0}, int64[1] two = {2}"),
    # Arithmetic
    "power_of_negative": example("(float[2] a, float[2] b) => (y) { y = Pow(a, b) }", a=floats(-2, 3), b=floats(2, 2)),
    # Windows
    "lone_window": unary("y = Conv<strides = [2, 2]>(x, w)", "1,2,4,7", "float[2,2,3,3] w = {?}"),
    "grouped_conv_to_a_point": unary(
        "y = Conv<group = 6>(x, w, b)", "1,18,2", "float[6,3,2] w = {?}, float[6] b = {?}"
    ),
    "pool_overhang": unary(
        "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [0, 0, 1, 1], ceil_mode = 1>(x)",
        "1,2,4,4",
        opset=22,
    ),
    "cropped_and_extended": unary(
        "y = ConvTranspose<strides = [3, 3], pads = [1, 1, 1, 1], output_padding = [1, 2]>(x, w)",
        "1,1,3,4",
        "float[1,9,1,1] w = {?}",
    ),
    "resize_form": unary('y = Resize<axes = [2, 3]>(x, "", scales)', "1,2,3,3", "float[2] scales = {2, 2}"),
    # Layout
    "gather_from_a_column": unary(
        "s = Slice(x, zero, one, one) y = Gather(s, places)",
        "5,3,1",
        "int64[1] zero = {0}, int64[1] one = {1}, int64[3] places = {1, 0, 3}",
    ),
    "product_of_a_cut_element": example(
        """(float[3] x, float[2,1] z) => (y) <int64[1] two = {2}, int64[1] three = {3}, int64[2] ones = {1, 1}> {
            s = Slice(x, two, three) r = Reshape(s, ones) y = MatMul(z, r)
        }"""
    ),
    **witnesses_of("iree"),
}
