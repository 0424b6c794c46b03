"""For each limit of the OpenCV targets, small models that the releases in its range get wrong or refuse.

A limit in `limits/*.toml` carries its first one itself.
"""

import numpy as np
from onnx.helper import make_node, make_sparse_tensor
from onnx.numpy_helper import from_array

from ...models import parse
from .lookalikes import idiom, with_constant_nodes


def example(graph, opset=11, **header):
    return parse(graph, opset, **header)


def image(body, constants="", shape="1,2,5,6", **options):
    return example(f"(float[{shape}] x) => (y) <{constants}> {{ {body} }}", **options)


def two(body, a, b, constants="", **options):
    return example(f"(float[{a}] a, float[{b}] b) => (y) <{constants}> {{ {body} }}", **options)


def edited(model, edit):
    edit(model.graph)
    return model


def resize(attributes, scale=2.0, shape="1,2,5,6"):
    return image(
        f"y = Resize<{attributes}>(x, roi, scales)",
        f"float[0] roi = {{}}, float[4] scales = {{1, 1, {scale}, {scale}}}",
        shape,
    )


def depthwise(attributes, shape):
    return image(f"y = Conv<kernel_shape = [3, 3], group = 2, {attributes}>(x, w)", "float[2,1,3,3] w = {?}", shape)


SPARSE = make_sparse_tensor(from_array(np.float32([1, 2]), "c"), from_array(np.int64([0, 4])), [1, 2, 5, 6])
SUM = "(float[1,2,5,6] x) => (float[1,2,5,6] y) { y = Add(x, c) }"
CONV = "Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>"
DOUBLED = 'Resize<mode = "nearest", nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">'
KERNEL = "float[2,2,3,3] w = {?}"
NORM = "float[2] s = {?}, float[2] o = {?}, float[2] m = {?}, float[2] v = {?}"
SLICE = "int64[{n}] starts = {{{0}}}, int64[{n}] ends = {{{1}}}, int64[{n}] axes = {{{2}}}, int64[{n}] steps = {{{3}}}"

MASK = "float[2,1,1] c = {0, -inf}"
NORMS = "float[2] g = {1, 1}, float[2] b = {0, 0}"
# 41 ones, whose sum times the reciprocal of 41 is just below 1.
ONES = "z = Mul(x, zero) o = Add(z, one) {} y = Floor(t)"
BRIGHT_ROWS = example(
    "(float[1,8,768] x) => (y) <float c = {200}, float[768] g = {?}> { t = Add(x, c) y = LayerNormalization(t, g, g) }",
    17,
)

EXAMPLES = {
    # The file
    "repeated_output": [edited(image("y = Relu(x)"), lambda graph: graph.output.append(graph.output[0]))],
    "unsorted_nodes": [edited(image("t = Relu(x) y = Tanh(t)"), lambda graph: graph.node.reverse())],
    "constant_type": [
        edited(
            image("y = Relu(x)"),
            lambda graph: graph.initializer.append(from_array(np.ones(2, bool), "unused")),
        )
    ],
    "sparse_constant": [
        edited(example(SUM), lambda graph: graph.sparse_initializer.append(SPARSE)),
        edited(example(SUM), lambda graph: graph.node.insert(0, make_node("Constant", [], ["c"], sparse_value=SPARSE))),
    ],
    "undeclared_shape": [
        edited(image("y = Relu(x)"), lambda graph: graph.output[0].type.tensor_type.ClearField("shape"))
    ],
    "output_without_layer": [
        example("(float[2,2] x) => (y, float[2,2] c) <float[2,2] c = {?}> { y = Relu(x) }"),
        example("(float[2,4] x) => (y, z) { y, z = Split<axis = 1>(x) }"),
    ],
    "output_read_further": [
        example(
            f"(float[1,2,5,6] x) => (t, y) <{KERNEL}, {NORM}> {{ c = {CONV}(x, w) t = BatchNormalization(c, s, o, m, v) y = Relu(t) }}"
        )
    ],
    # Types and ranks
    "constant_data": [image("r = Relu(c) y = Add(x, r)", "float[1,2,5,6] c = {?}")],
    "live_parameter": [
        two("y = ConvTranspose<kernel_shape = [3, 3]>(a, b)", "1,2,5,6", "2,2,3,3"),
        two("y = Pow(a, b)", "2,3", "1,1"),
    ],
    "absent_input": [
        image('y = Gemm<transB = 1>(x, w, "")', "float[4,3] w = {?}", "2,3"),
        image('y = Slice(x, starts, ends, "", steps)', SLICE.format(0, 1, 0, 1, n=1)),
        image('y = Pad(x, pads, "")', "int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}"),
        image('y = Resize<mode = "nearest">(x, "", "", sizes)', "int64[4] sizes = {1, 2, 10, 12}", opset=13),
        image(f'y = {CONV}(x, w, "")', KERNEL),
    ],
    "element_type": [example("(int32[4,8] x) => (y) <int32 two = {2}> { y = Div(x, two) }")],
    "converting_cast": [image("t = Cast<to = 7>(x) y = Cast<to = 1>(t)")],
    "empty_tensor": [
        image(
            "t = Slice(x, starts, ends, axes, steps) y = Concat<axis = 1>(x, t)",
            SLICE.format(1, 1, 1, 1, n=1),
        )
    ],
    "scalar": [
        example("(float x) => (y) <int64[2] s = {1, 1}> { y = Reshape(x, s) }"),
        image("y = Reshape(x, s)", "int64[0] s = {}", "1,1"),
    ],
    "vector": [two("y = Add(a, b)", "4", "4"), image("y = Softmax<axis = -1>(x)", shape="5")],
    "pointwise_vector": [
        image("r = Reshape(x, s) y = Mul(r, c)", "int64[1] s = {6}, float c = {3}", "1,6"),
        image("r = Reshape(x, s) y = Sub(r, c)", "int64[1] s = {9}, float[1,1] c = {3}", "1,9"),
    ],
    "quantized_name": [image("x_dequantized = Relu(x) y = Tanh(x_dequantized)")],
    # Arithmetic
    "operand_count": [image("t = Tanh(x) y = Sum(x, t, t)"), image("y = Max(x)")],
    "constant_first": [image("y = Div(c, x)", "float[2,1,1] c = {?}")],
    "broadcast_of_both": [
        image("y = Add(x, c)", "float[3,4] c = {?}", "3,1"),
        two("y = Mul(a, b)", "3,1", "1,4"),
    ],
    "constant_factor_axes": [image("y = Mul(x, c)", "float[4] c = {?}", "1,4,3,4")],
    "constant_offset_axes": [image("y = Add(x, c)", "float[1,1,1,4] c = {?}", "2,4,3,4")],
    "live_broadcast": [
        two("y = Add(a, b)", "2,4,3,4", "1,1,1,4"),
        two("y = Max(a, b)", "2,4,3,4", "2,1,3,1"),
    ],
    "relu_of_infinity": [image("t = Add(x, c) y = Relu(t)", "float[2,2] c = {0, -inf, 0, 0}", "2,2")],
    "pool_of_infinity": [image("t = Add(x, c) y = MaxPool<kernel_shape = [2, 2]>(t)", MASK)],
    "maximum_of_infinity": [image("t = Add(x, c) y = ReduceMax<axes = [2, 3], keepdims = 1>(t)", MASK)],
    "rounded_average": [
        image(
            ONES.format("t = AveragePool<kernel_shape = [41, 1]>(o)"), "float zero = {0}, float one = {1}", "1,1,41,1"
        )
    ],
    "rounded_mean": [
        image(
            ONES.format("t = ReduceMean<axes = [2, 3], keepdims = 1>(o)"),
            "float zero = {0}, float one = {1}",
            "1,1,41,1",
        )
    ],
    "steps_merged_before_threshold": [
        image(
            "a = Mul(x, tenth) t = Mul(a, ten) y = Greater(t, x)", "float tenth = {0.1}, float ten = {10}", "1,2,30,30"
        ),
        image("a = Add(x, c) t = Sub(a, c) y = Floor(t)", "float c = {4095.9}", "1,2,90,90"),
    ],
    "long_sum": [image("y = GlobalAveragePool(x)", shape="1,1,720,1280")],
    "flat_input_normalized": [
        image("y = InstanceNormalization<epsilon = 1e-12>(x, g, b)", NORMS),
        BRIGHT_ROWS,
    ],
    "flat_row_normalized": [BRIGHT_ROWS],
    "variance_by_squares": [
        image(
            "t = Conv<kernel_shape = [1, 1]>(x, w) y = InstanceNormalization<epsilon = 1e-5>(t, g, b)",
            f"{NORMS}, float[2,2,1,1] w = {{?}}",
            "1,2,256,256",
        )
    ],
    "default_alpha": [image("y = LRN<size = 3>(x)")],
    "slope_axis": [
        image("t = MatMul(x, w) y = PRelu(t, c)", "float[3,4] w = {?}, float[1,1,1,4] c = {?}", "2,4,5,3"),
        image("y = PRelu(x, c)", "float[4] c = {?}", "1,4,3,4"),
    ],
    "dropout_operands": [example("(float[2,3] x) => (y, mask) { y, mask = Dropout(x) }", 12)],
    "softmax_axis": [image("y = Softmax<axis = 1>(x)"), image("y = Softmax(x)", opset=13)],
    "gemm_form": [image("y = Gemm<transB = 1, alpha = 2.0>(x, w)", "float[4,3] w = {?}", "2,3")],
    "matmul_operands": [
        image("y = MatMul(w, x)", "float[4,5] w = {?}"),
        two("y = MatMul(a, b)", "2,3,4,5", "2,1,5,2"),
    ],
    "reduction_form": [
        image("y = ReduceMax<axes = [-1, 0]>(x)", shape="3,4"),
        image("y = ReduceSum<noop_with_empty_axes = 1>(x)", opset=13),
        image("y = ReduceMean<axes = [0]>(x)", shape="5"),
        image("y = ReduceMean(x, axes)", "int64[2] axes = {1, 3}", opset=18),
        image("y = ReduceMean<axes = [0, 2]>(x)", shape="2,3,4,5"),
        image("y = ReduceSum(x, axes)", "int64[1] axes = {2}", opset=13),
    ],
    "reduction_axes": [
        image("y = ReduceMean<axes = [0, 1, 3]>(x)", shape="3,2,4,5"),
        image("y = ReduceL2<axes = [0]>(x)"),
    ],
    "layer_weights": [
        image("y = LayerNormalization<axis = 2>(x, s)", "float[6] s = {?}", opset=17),
        image("y = RMSNormalization<axis = 2>(x, s)", "float[6] s = {?}", opset=23),
    ],
    "batch_statistics": [
        example(
            f"(float[3,2,4,4] x) => (y) <{NORM}> {{ y, mean, variance = BatchNormalization<training_mode = 1>(x, s, o, m, v) }}",
            15,
        )
    ],
    "early_arithmetic": [two("y = Sub(a, b)", "1,2,3,4", "1,2,3,4")],
    "early_offset": [image("y = Sub(x, c)", "float[2,1,1] c = {?}")],
    "rank_on_the_oldest": [image("y = BatchNormalization(x, s, o, m, v)", NORM, "3,2,600")],
    "broadcast_extremum": [
        two("y = Sum(a, c, b)", "2,1,3", "4,3", "float c = {2}"),
        two("y = Max(a, b)", "2,4,3,4", "2,1,3,1"),
        image("y = Min(x, c)", "float[6] c = {?}"),
    ],
    "native_reduction": [
        image("y = ReduceMax<keepdims = 0>(x)", shape="7"),
        image("a = Abs(x) n = Neg(a) y = ReduceMax<keepdims = 0>(n)"),
        image("y = ReduceMean<axes = [2], keepdims = 1>(x)", shape="3,5,7,3"),
    ],
    "broadcast_among_many": [two("y = Sum(c, c, a, b)", "1", "5,1,1", "float c = {2}")],
    "crossed_bounds": [
        image("y = Clip(x, low, high)", "float low = {1}, float high = {0.5}", opset=13),
        image("y = Clip(x, low)", "float low = {inf}", opset=13),
    ],
    "taken_for_a_bias": [
        image("t = Add(x, c) m = MatMul(t, w) y = Add(m, c)", "float[3,3] w = {?}, float[3] c = {?}", "2,3"),
        example("(float[3,2] x) => (t, y) <float[2,1] w = {?}, float[3,1] c = {?}> { t = MatMul(x, w) y = Add(c, t) }"),
        image("t = MatMul(x, w) y = Add(t, c)", "float[1,2] w = {?}, float[1,1,1,1] c = {?}", "1,1,15,1"),
    ],
    "nearest_at_half_pixels": [
        resize('mode = "nearest", coordinate_transformation_mode = "half_pixel"', 0.5, "1,2,4,6"),
        resize(
            'mode = "nearest", coordinate_transformation_mode = "pytorch_half_pixel", nearest_mode = "floor"',
            1.5,
            "1,2,2,2",
        ),
    ],
    "exponent_with_more_axes": [image("y = Pow(x, two)", "float[1,1,1,1,1] two = {2}", "3,6,7,9")],
    "whole_offset_after_channels": [image(f"t = {CONV}(x, w) y = Add(t, c)", f"{KERNEL}, float[1,2,5,6] c = {{?}}")],
    "weights_also_an_operand": [
        image("t = InstanceNormalization<epsilon = 0.001>(x, s, o) y = BatchNormalization(t, s, o, m, v)", NORM),
        image("t = Add(x, w) y = MatMul(t, w)", "float[3,3] w = {?}", "3,3"),
        image("t = MatMul(w, x) y = MatMul(t, w)", "float[3,3] w = {?}", "3,3"),
    ],
    "window_in_the_padding": [
        image(
            "y = MaxPool<kernel_shape = [1, 1], strides = [2, 2], ceil_mode = 1>(x)",
            shape="1,1,2,2",
            opset=22,
        )
    ],
    "rank_over_31": [image("y = Relu(x)", shape="1," * 30 + "2,3")],
    "rank_over_8": [two("y = Mul(a, b)", "2,3,2,1,1,1,2,3,4", "2,1,2,1,1,1,2,1,4")],
    "type_without_kernel": [example("(double[2,3] x) => (y) { y = Softmax(x) }", 13)],
    "rounded_quotient": [image("r = Round(x) m = Mul(r, c) q = Relu(m) d = Div(q, c) y = Floor(d)", "float c = {41}")],
    "early_free_sizes": [image("y = Reshape(x, s)", "int64[2] s = {0, 60}", "n,2,5,6")],
    "taken_for_softmax": [
        image("e = Exp(x) s = ReduceSum<axes = [2, 3], keepdims = 1>(e) y = Div(e, s)"),
        two("e = Exp(a) f = Exp(b) s = ReduceSum<axes = [2], keepdims = 1>(e) y = Div(f, s)", "1,2,1,6", "1,2,1,6"),
    ],
    "taken_for_normalize": [image("n = ReduceL2<axes = [2, 3]>(x) y = Div(x, n)")],
    "scale_before_softmax": [
        image("t = Mul(x, c) y = Softmax<axis = -1>(t)", "float c = {-90}", opset=13),
        image("t = Mul(x, c) u = Transpose<perm = [0, 1]>(t) y = Softmax(u)", "float c = {-90}", "2,4", opset=13),
        image("t = Mul(x, c) y = Softmax<axis = 1>(t)", "float[1,1,1] c = {2}", "2,4", opset=13),
    ],
    "bias_for_each_row": [
        image(
            "a = Gemm(x, w, c) b = Gemm(x, v, c) y = Mul(a, b)",
            "float[3,4] w = {?}, float[3,4] v = {?}, float[4,1] c = {?}",
            "4,3",
        )
    ],
    "window_on_constants": [
        image(
            f'r = Clip(c, "", top) t = {window} y = Mul(x, t)', f"float[1,2,5,6] c = {{?}}, float top = {{1}}, {KERNEL}"
        )
        for window in (f"{CONV}(r, w)", "MaxPool<kernel_shape = [1, 1]>(r)")
    ],
    "flat_depthwise": [depthwise("pads = [1, 1, 1, 1]", "2,2,1,75")],
    # Layout
    "flatten_axis": [
        image("y = Flatten<axis = 0>(x)", shape="2,3,4,5"),
        image("y = Flatten<axis = 2>(x)", shape="2,3,4,5"),
    ],
    "squeeze_axes": [image("t = Unsqueeze<axes = [0, 3]>(x) y = Softmax<axis = 5>(t)")],
    "expanded_column": [image("y = Expand(x, s)", "int64[3] s = {6, 2, 1}", "6,1,1")],
    "gather_from_row": [
        image(
            "a = MatMul(x, u) b = MatMul(a, v) c = MatMul(b, w) y = Gather<axis = 1>(c, i)",
            "float[2,9] u = {?}, float[9,2] v = {?}, float[2,3] w = {?}, int64[2] i = {2, 0}",
            "1,2",
        )
    ],
    "split_parts": [
        image("a, b, c = Split<axis = 2, num_outputs = 3>(x) y = Concat<axis = 2>(c, a, b)", opset=18),
    ],
    "slice_step": [image("y = Slice(x, starts, ends, axes, steps)", SLICE.format(4, 0, 3, -1, n=1))],
    "slice_bounds": [
        image("y = Slice(x, starts, ends, axes, steps)", SLICE.format(*bounds, n=2))
        for bounds in (("1,1", "2,4", "1,3", "1,1"), ("-3,1", "4,4", "-2,-1", "1,1"))
    ],
    "split_form": [
        image("a, b, c = Split<axis = 2, num_outputs = 3>(x) y = Concat<axis = 2>(c, a, b)", opset=18),
        image("a, b, c = Split<axis = 3, split = [1, 3, 2]>(x) y = Concat<axis = 3>(c, a, b)"),
        image("a, b = Split<axis = 3>(x, sizes) y = Concat<axis = 3>(b, a)", "int64[2] sizes = {2, 4}", opset=13),
    ],
    "pad_form": [
        image(f'y = Pad<mode = "{mode}">(x, pads)', f"int64[8] pads = {{{pads}}}")
        for mode, pads in (
            ("edge", "0,0,1,1,0,0,1,1"),
            ("constant", "0,0,-1,1,0,0,1,1"),
            ("reflect", "0,1,0,0,0,0,0,0"),
        )
    ],
    # Windows
    "spatial_rank": [
        image("y = GlobalMaxPool(x)", shape="2,3,2,2,4"),
        image("y = ConvTranspose<kernel_shape = [3]>(x, w)", "float[2,2,3] w = {?}", "1,2,5"),
    ],
    "automatic_padding": [
        image(
            'y = ConvTranspose<kernel_shape = [1, 3], strides = [3, 2], auto_pad = "SAME_UPPER">(x, w)',
            "float[2,2,1,3] w = {?}",
            opset=13,
        ),
        image('y = Conv<kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_LOWER">(x, w)', KERNEL),
    ],
    "automatic_padding_with_gaps": [
        image('y = Conv<kernel_shape = [3, 3], strides = [4, 1], auto_pad = "SAME_UPPER">(x, w)', KERNEL),
        image('y = MaxPool<kernel_shape = [3, 3], strides = [4, 1], auto_pad = "SAME_UPPER">(x)'),
    ],
    "uneven_padding": [image("y = ConvTranspose<kernel_shape = [3, 3], pads = [1, 0, 0, 2]>(x, w)", KERNEL)],
    "dilation": [image("y = ConvTranspose<kernel_shape = [3, 3], dilations = [2, 2]>(x, w)", KERNEL)],
    "window_past_the_input": [
        image("y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)", shape="1,6,1,1"),
        image("y = AveragePool<kernel_shape = [3, 3], strides = [3, 2], ceil_mode = 1>(x)", shape="1,2,1,4"),
    ],
    "padding_counted": [image("y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)", producer="pytorch")],
    "padding_not_counted": [
        image("y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(x)")
    ],
    "resize_form": [
        resize('mode = "cubic"'),
        resize('nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"'),
    ],
    "nearest_sampling": [
        resize('mode = "nearest", nearest_mode = "ceil", coordinate_transformation_mode = "asymmetric"')
    ],
    "nearest_by_rounded_step": [
        resize('mode = "nearest", nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"', 1.3),
        resize(
            'mode = "nearest", nearest_mode = "ceil", coordinate_transformation_mode = "align_corners"', 7, "1,1,15,15"
        ),
    ],
    "linear_sampling": [
        image('y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 3.0]>(x)', opset=8),
        resize('mode = "linear", coordinate_transformation_mode = "half_pixel"'),
        resize('mode = "linear", coordinate_transformation_mode = "asymmetric"', 1.5),
    ],
    "narrow_depthwise": [depthwise("pads = [1, 1, 1, 1]", "1,2,1,6")],
    "dilated_depthwise": [depthwise("pads = [1, 1, 1, 1], dilations = [2, 2]", "1,2,9,24")],
    "short_strided_depthwise": [depthwise('auto_pad = "SAME_UPPER", strides = [2, 2]', "1,2,8,8")],
    # Free sizes
    "free_sizes_with_several_inputs": [two("y = Add(a, b)", "n,2,3,4", "n,2,3,4")],
    "pooling_unnamed_sizes": [image("y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)", shape="1,2,?,?")],
    "channels_at_import": [
        image(f"y = {CONV}(x, w)", "float[2,64,3,3] w = {?}", "1,c,5,6"),
        image(f"r = Reshape(x, s) y = {CONV}(r, w)", f"{KERNEL}, int64[4] s = {{1, 0, 1, -1}}", "1,2,h,w"),
    ],
    "needs_fixed_sizes": [
        image("y = Slice(x, starts, ends, axes, steps)", SLICE.format(-2, 99, 3, 1, n=1), "1,2,h,w"),
        image('y = Conv<kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_UPPER">(x, w)', KERNEL, "1,2,h,w"),
        image("y = DepthToSpace<blocksize = 2>(x)", shape="n,4,h,w"),
    ],
    "view_of_unnamed_sizes": [
        image("y = Unsqueeze<axes = [1]>(x)", shape="1,2,?,?"),
        image("y = Reshape(x, s)", "int64[3] s = {0, 0, -1}", "1,2,?,?"),
    ],
    "view_of_free_sizes": [image("y = Unsqueeze<axes = [1]>(x)", shape="1,2,h,w")],
    "sum_over_free_sizes": [
        image("y = ReduceMean<axes = [2], keepdims = 1>(x)", shape="1,2,h,w"),
        image("t = Transpose<perm = [0, 1, 3, 2]>(x) y = MatMul(x, t)", shape="1,2,h,w"),
    ],
    "factors_at_import": [
        image("t = Transpose<perm = [0, 1, 3, 2]>(x) s = MatMul(x, t) p = Mul(s, s) y = MatMul(p, x)", shape="1,2,h,6")
    ],
    "mismatch_at_import": [
        image("p = GlobalAveragePool(x) y = Mul(x, p)", shape="1,2,h,w"),
        image("y = Sub(x, c)", "float[2,5,1] c = {?}", "1,2,h,w"),
    ],
    "mismatch_after_broadcast": [
        image("t = Add(x, x) y = Concat<axis = 1>(t, x)", shape="1,2,h,w"),
        image("t = Pow(x, two) y = Concat<axis = 1>(t, x)", "float two = {2}", "1,2,h,w"),
        image(
            "c = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(x, w) t = Add(c, c) y = Concat<axis = 1>(t, c)",
            KERNEL,
            "1,2,h,w",
        ),
        image(
            f"t = Add(x, x) u = {DOUBLED}(t, roi, scales) v = {DOUBLED}(x, roi, scales) y = Add(u, v)",
            "float[0] roi = {}, float[4] scales = {1, 1, 2, 2}",
            "1,2,h,w",
        ),
    ],
    # Neighbours
    "blocks_reshaped": [
        image(f"{first} y = Reshape(c, s)", f"{KERNEL}, int64[4] s = {{0, 0, 2, -1}}", shape)
        for first in ("c = MaxPool<kernel_shape = [2, 2]>(x)", "c = ConvTranspose<kernel_shape = [3, 3]>(x, w)")
        for shape in ("1,2,5,6", "n,2,5,6")
    ],
    "taken_for_mish": [two("s = Softplus(b) g = Tanh(s) y = Mul(g, a)", "1,2,3,4", "1,2,3,4")],
    "taken_for_hard_swish": [
        two("g = HardSigmoid<alpha = 0.16666667, beta = 0.5>(b) y = Mul(a, g)", "1,2,3,4", "1,2,3,4")
    ],
    "activation_after_product": [two("t = MatMul(a, b) y = Relu(t)", "4,5", "5,4")],
    "scale_after_power": [image("t = Pow(x, two) y = Mul(t, c)", "float two = {2}, float c = {3}")],
    "channels_after_flat_layer": [
        image("t = MatMul(x, w) y = PRelu(t, c)", "float[6,2] w = {?}, float[2,1,1] c = {?}"),
        two("t = Add(a, b) y = BatchNormalization(t, s, o, m, v)", "3,2", "3,2", NORM),
        two("t = Min(a, b) y = BatchNormalization(t, s, o, m, v)", "7,2,1", "7,2,1", NORM),
    ],
    "other_axis_after_channels": [image(f"t = {CONV}(x, w) y = Add(t, c)", f"{KERNEL}, float[2] c = {{?}}", "1,2,5,2")],
    "scale_after_grouped_deconvolution": [
        image(
            "t = ConvTranspose<kernel_shape = [3, 3], group = 2>(x, w) y = BatchNormalization(t, s, o, m, v)",
            f"float[4,1,3,3] w = {{?}}, {NORM}",
            "1,4,5,6",
        )
    ],
    "large_steps_merged": [image("t = Add(x, c) y = Sub(t, c)", "float c = {12582912}")],
    "taken_for_celu": [image("q = Div(x, c) e = Elu(q) y = Mul(c, e)", "float c = {2}")],
    "residual_still_needed": [
        image(f"r = Relu(x) c = {CONV}(r, w) y = Add(c, r)", KERNEL),
        image(f"r = Relu(x) c = {CONV}(x, w) s = Add(c, r) y = Mul(s, r)", KERNEL),
    ],
    "residual_after_depthwise": [
        image(
            "r = Tanh(x) c = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1], group = 2>(x, w) y = Add(c, r)",
            "float[2,1,3,3] w = {?}",
        )
    ],
    "residual_after_volume": [
        image(
            "r = Tanh(x) c = Conv<kernel_shape = [1, 1, 1]>(x, w) y = Add(c, r)",
            "float[2,2,1,1,1] w = {?}",
            "1,2,3,4,5",
        )
    ],
    "broadcast_residual": [
        image(f"r = GlobalMaxPool(x) c = {CONV}(x, w) t = Transpose<perm = [0, 1, 2, 3]>(c) y = Add(t, r)", KERNEL),
        image(f"r = GlobalAveragePool(x) c = {CONV}(x, w) y = Add(c, r)", KERNEL),
        image(
            f"r = Tanh(x) p = GlobalMaxPool(x) c = {CONV}(p, w) n = BatchNormalization(c, s, o, m, v) y = Sum(r, n)",
            f"{KERNEL}, {NORM}",
        ),
    ],
    "channels_in_blocks": [
        image(
            "t = Conv<kernel_shape = [3]>(x, w) y = InstanceNormalization(t, s, o)",
            f"float[2,3,3] w = {{?}}, {NORM}",
            "1,3,26",
        ),
        image("p = MaxPool<kernel_shape = [2]>(x) r = Relu(p) y = InstanceNormalization(r, s, o)", NORM, "1,2,9"),
        image(
            "t = ConvTranspose<kernel_shape = [1, 1, 1]>(x, w) y = PRelu(t, c)",
            "float[2,2,1,1,1] w = {?}, float[2,1,1,1] c = {?}",
            "1,2,3,4,5",
        ),
    ],
    "residual_in_shared_buffer": [
        image(
            f"a = Tanh(x) b = Sigmoid(x) r = Concat<axis = 1>(a, b) c = {CONV}(x, w) y = Add(c, r)",
            "float[4,2,3,3] w = {?}",
        ),
        image(f"a, b = Split<axis = 1>(x) c = {CONV}(x, w) y = Add(c, b)", "float[1,2,3,3] w = {?}"),
    ],
    "shared_indices": [
        image("a = Gather(x, i) y = Reshape(a, i)", "int64[2] i = {2, 3}", "4,3"),
    ],
    "shared_constant": [
        image("t = BatchNormalization(x, s, o, m, v) u = Tanh(t) y = BatchNormalization(u, s, o, m, v)", NORM),
        image("t = Div(x, c) u = Tanh(t) y = Div(u, c)", "float[2,1,1] c = {?}"),
    ],
    # Idioms
    "taken_for_gelu": [idiom("gelu", ("Mul(x, a)", "Mul(z, a)")), idiom("gelu", ("Mul(x, a)", "Mul(a, x)"))],
    "taken_for_tanh_gelu": [idiom("tanh_gelu", ("Mul(half, m)", "Mul(eps, m)"))],
    "taken_for_layer_norm": [
        idiom("layer_norm", ("Pow(d, two)", "Pow(d, zero)"), constants=", float zero = {0}"),
        idiom("layer_norm", ("Mul(q, gain)", "Mul(q, g)")),
        idiom("layer_norm", ("Div(d, r)", "Div(z, r)")),
        idiom("layer_norm", ("(x", "(u"), ("m = Reduce", "u = Mul(x, gain) m = Reduce")),
    ],
    "any_sum_taken_for_softmax": [idiom("softmax", ("(e) y", "(z) y"))],
    "taken_for_softplus": [two("e = Exp(a) f = Exp(b) s = Add(e, f) y = Log(s)", "2,3", "2,3")],
    "gate_lost_to_swish": [idiom("swish", outputs="y, s")],
    "root_taken_for_normalize": [
        idiom("floored_norm", ("Max(s, two)", "Max(s, z)")),
        with_constant_nodes(idiom("padded_norm", ("Add(r, eps)", "Add(r, two)"))),
    ],
    "taken_for_batch_norm": [
        two(
            """v = Sigmoid(b) r = Sqrt(v) i = Div(one, r) k = Mul(b, i) f = Reshape(k, s) m = Mul(b, k) d = Sub(b, m)
            o = Reshape(d, s) p = Mul(a, f) y = Add(p, o)""",
            "1,2,3,4",
            "1,2",
            "float one = {1}, int64[4] s = {1, 2, 1, 1}",
        )
    ],
    "taken_for_group_norm": [idiom("group_norm", ("(b, g)", "(b, gain)"))],
    "cast_after_constant_product": [
        example(
            "(float[2,3] x) => (u, y) { c = Constant<value = float {2}>() t = Mul(x, c) u = Cast<to = 1>(t) y = Cast<to = 1>(u) }"
        ),
        image("c = Constant<value = float {2}>() t = Mul(x, c) u = Cast<to = 1>(t) y = Add(t, u)"),
        example("(float[2,3] x) => (t, y) { c = Constant<value = float {2}>() t = Mul(x, c) y = Cast<to = 1>(t) }"),
    ],
    "cast_after_gather": [with_constant_nodes(idiom("cast", outputs=outputs)) for outputs in ("y", "y, p")],
    "slices_taken_for_attention": [
        idiom("sliced_attention", ("axis = -1", "axis = 1")),
        idiom("sliced_attention", ("q1 = Slice(a", "b = Sigmoid(a) q1 = Slice(b")),
    ],
    "taken_for_attention": [
        idiom("attention", ("axis = -1", "axis = 2")),
        idiom("attention", ("heads", "inferred"), constants=", int64[4] inferred = {1, 4, -1, 2}"),
    ],
}


def recurrent(op, gates, attributes="", outputs="y", directions=1):
    weights = f"""float[{directions},{4 * gates},3] w = {{?}}, float[{directions},{4 * gates},4] r = {{?}}"""
    body = f"{outputs} = {op}<hidden_size = 4{attributes}>(x, w, r)"
    return example(f"(float[5,2,3] x) => ({outputs}) <{weights}> {{ {body} }}", 14)


# What newer releases have left of an older limit, and the limits of what only they can do.
EXAMPLES |= {
    "absent_operand": EXAMPLES["absent_input"][::4],
    "automatic_padding_in_5": [
        EXAMPLES["automatic_padding"][0],
        example(
            '(float[2,1,3,3] x) => (y) { y = AveragePool<auto_pad = "SAME_UPPER", kernel_shape = [1, 1], strides = [3, 1]>(x) }',
            21,
        ),
    ],
    "cubic_resize": EXAMPLES["resize_form"][:1],
    "output_without_node": EXAMPLES["output_without_layer"][:1],
    "pad_axes": EXAMPLES["pad_form"][1:],
    "resize_axes": EXAMPLES["resize_form"][1:],
    "slope_along_one_axis": EXAMPLES["slope_axis"],
    "smooth_sampling": EXAMPLES["linear_sampling"][::2],
    "window_rank": EXAMPLES["spatial_rank"],
    "einsum_form": [image('y = Einsum<equation = "abc,ec">(x, w)', "float[2,27] w = {?}", "1,4,27", opset=13)],
    "fewer_lines": [image("y = GatherElements<axis = 1>(x, i)", "int64[2,2] i = {0, 1, 0, 1}", "4,2")],
    "gather_nd_form": [image("y = GatherND(x, i)", "int64[1,2] i = {0, -1}", "1,7")],
    "gru_form": [recurrent("GRU", 3, ', direction = "bidirectional"', directions=2)],
    "one_sided_padding": [
        image("y = Conv<kernel_shape = [2], pads = [1, 2], strides = [3]>(x, w)", "float[1,1,2] w = {?}", "3,1,29"),
        image("y = ConvTranspose<kernel_shape = [3, 3], pads = [1, 0, 0, 2]>(x, w)", KERNEL),
    ],
    "overflowing_softplus": [image("t = Mul(x, k) y = Softplus(t)", "float k = {100}")],
    "gru_without_state": [recurrent("GRU", 3)],
    "recurrence_form": [recurrent("LSTM", 4, ", clip = 0.3")],
    "reversed_recurrence": [recurrent("LSTM", 4, ', direction = "reverse"', outputs="y, last")],
    "scattered_vector": [image("y = ScatterND(x, i, u)", "int64[2,2] i = {0, 1, 0, 5}, float[2] u = {?}", "1,6")],
}

# On these examples OpenCV reads or writes memory that is not its own. What follows depends on the heap and the CPU:
# a crash, an error, wrong numbers or, now and then, right ones.
UNDEFINED = {
    "dropout_operands",
    "exponent_with_more_axes",
    "flat_depthwise",
    "integer_exponent",
    "matmul_constant_rank",
    "narrow_depthwise",
    "needs_fixed_sizes",
    "padded_pointwise_deconvolution",
    "reduction_form",
    "short_strided_depthwise",
    "spatial_rank",
    "taken_for_attention",
    "taken_for_celu",
    "weights_also_an_operand",
}

# These show only when one loaded net is fed the two shapes in turn.
AT_A_SECOND_SIZE = {
    "bias_merged_at_each_size": (
        image(
            "c = ConvTranspose<kernel_shape = [3, 3]>(x, w) y = BatchNormalization(c, s, o, m, v)",
            f"{KERNEL}, {NORM}",
            "1,2,h,w",
            opset=9,
        ),
        [(1, 2, 3, 4), (1, 2, 5, 6)],
    ),
    "reduction_switched_off": (
        image("y = ReduceMean<axes = [2, 3]>(x)", shape="1,2,h,w"),
        [(1, 2, 1, 1), (1, 2, 5, 6)],
    ),
    "steps_merged_at_each_size": (
        image("m = Mul(x, a) y = Add(m, b)", "float a = {2}, float b = {3}", "1,2,h,w", opset=9),
        [(1, 2, 3, 4), (1, 2, 5, 6)],
    ),
    "vector_factor_resized": (image("y = MatMul(x, v)", "float[3] v = {?}", "n,4,3"), [(5, 4, 3), (9000, 4, 3)]),
}
