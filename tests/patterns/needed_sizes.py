"""The sizes that some lowering rules need fixed, and why. Every other rule takes any one axis free."""

from collections.abc import Callable
from typing import NamedTuple

from rewriter.authoring import resize_factors


class Need(NamedTuple):
    reason: str
    sizes: Callable  # Of the node that the rule matches.


def along_its_axis(node):
    axis = node["axis"].data.item() if node.op in ("CumSum", "DFT") and node["axis"] else node["axis"]
    return [node.inputs[0].shape[-2 if axis is None else axis]]


def channels(node):
    return node.inputs[0].shape[1:2]


def spatial(node):
    return node.inputs[0].shape[2:]


def of_input(start, end=None, index=0):
    return lambda node: node.inputs[index].shape[start:end]


def both(*parts):
    return lambda node: [size for part in parts for size in part(node)]


def of_result(node):
    return node.output.shape


def changed(node):
    """The axes whose length the node changes, or may."""
    return [old for old, new in zip(node.inputs[0].shape, node.output.shape, strict=True) if old != new]


def sliced(node):
    axes = node["axes"].data if node["axes"] else range(node["starts"].size)
    return [node.inputs[0].shape[axis] for axis in axes]


def reduced(node):
    shape = node.inputs[0].shape
    return [shape[axis] for axis in node["axes"].data] if node["axes"] and node["axes"].size else shape


def resized(node):
    return [node.inputs[0].shape[axis] for axis in resize_factors(node)]


def strided(node):
    return [size for size, stride in zip(spatial(node), node["strides"], strict=True) if stride > 1]


def shuffled(node):
    moved = [axis for axis, source in enumerate(node["perm"]) if axis != source]
    return node.inputs[0].shape[moved[0] : moved[-1] + 1]


def indexed(node):
    first = node["batch_dims"] or 0
    depth = node.inputs[1].shape[-1]
    return node.inputs[0].shape[first : first + depth] if isinstance(depth, int) else [depth]


def normalized(node):
    return [size for size, kept in zip(node.output.shape, node.inputs[1].shape, strict=True) if kept == 1]


def padded_by_length(node):
    is_fitted = node["output_shape"] or (node.op == "ConvTranspose" and any(node["output_padding"]))
    return spatial(node) if is_fitted else strided(node)


def attention_forms(node):
    """The widths, and the sizes that tell a mask's form, or whether keys and queries are as many."""
    query, key, value = (x.shape for x in node.inputs[:3]) if "MultiHead" in node.op else [node.inputs[0].shape] * 3
    masks = [x.shape for x in node.inputs[3:] if not x.is_constant and not x.is_absent and x.rank == 1]
    surplus = [query[1] - key[-2]] if node["unidirectional"] else []
    return [query[-1], key[-1], value[-1], *surplus, *(size for mask in masks for size in (query[0], *mask))]


def recurrence_steps(node):
    return [node.inputs[0].shape[node["layout"]]]


def scan_steps(node):
    return [node.operands[-node["num_scan_inputs"]].shape[(node["scan_input_axes"] or [0])[0]]]


def image_of_crops(node):
    """Constant bounds crop a free axis to a length that may not be that of whole blocks."""
    while node.inputs[0].producer:
        node = node.inputs[0].producer
    return node.inputs[0].shape[1:]


def each(names, reason, sizes):
    return dict.fromkeys(names.split(), Need(reason, sizes))


NEEDS = {
    **each(
        """accumulate_channels_by_convolution average_pool_by_conv depth_to_space_by_convolution
        gather_channels_by_convolution pad_image_by_convolution reduce_channels_by_convolution
        space_to_depth_by_convolution""",
        "it has weights for each channel",
        channels,
    ),
    **each(
        "hardmax_by_argmax position_of_extreme top_k_by_counting top_k_by_repeated_maxima top_k_of_best_groups",
        "it numbers the places along its axis in floats, which count only so far",
        along_its_axis,
    ),
    **each(
        "gather_by_one_hot gather_elements_by_one_hot",
        "its one-hot rows are as long as the axis",
        along_its_axis,
    ),
    **each(
        "gather_by_weights gather_elements_by_gather",
        "constant indices from both ends, or from the end of each line, lie no fixed distance apart",
        along_its_axis,
    ),
    **each("dense_pool_by_slices pool_by_slices", "a strided window may be longer than a free axis", strided),
    **each("resize_by_gathers resize_by_weights", "it has weights for each place of a resized axis", resized),
    **each("resize_by_expand resize_by_plain_scales", "a fixed size is no whole multiple of a free one", resized),
    **each(
        "fuse_focus_into_conv focus_to_conv", "it has weights for each channel, and needs whole blocks", image_of_crops
    ),
    **each(
        "expand_fused_attention expand_multi_head_attention", "sizes tell which of its forms it has", attention_forms
    ),
    **each("slice_as_one_row slice_merged_axes", "the part may be empty, which a Reshape cannot say", sliced),
    "average_by_convolution": Need(
        "it has weights for each channel, and a window may be longer than a free axis", of_input(1)
    ),
    "col2im_by_conv_transpose": Need("it has weights for each channel", channels),
    "compress_to_gather": Need("a Gather fails on places past the end, which Compress ignores", of_input(0)),
    "concat_by_adding": Need(
        "its padding is as long as the other parts", lambda node: [node.output.shape[node["axis"]]]
    ),
    "crop_unread_tail": Need("what is unread depends on the length's remainder by the stride", strided),
    "cumulative_sum_by_doubling": Need("its number of steps grows with the axis", along_its_axis),
    "dft_by_matmul": Need("its matrix is as large as the axis", both(along_its_axis, of_input(-1))),
    "explicit_padding": Need("SAME padding depends on the length's remainder by the stride", padded_by_length),
    "gather_nd_by_gather": Need("it numbers the indexed places in floats, which count only so far", indexed),
    "gather_nd_in_integers": Need("the length of an index decides which axes merge", of_input(-1, index=1)),
    "gather_whole_rows": Need("it numbers the rows in floats, which count only so far", along_its_axis),
    "grid_sample_by_weights": Need("it has a weight for each row and column", spatial),
    "instance_norm_of_one_image": Need("it has a scale for each channel of each image", of_input(0, 2)),
    "long_integer_matmul_in_floats": Need("only a sum of known length is known to fit", of_input(-1)),
    "matmul_to_convolution": Need("it lays a known number of rows out as an image", of_input(0)),
    "mean_by_division": Need("MNN divides by 1 in the place of a measured length", reduced),
    "pad_by_gather": Need("it lists each index of a padded axis; `pad_by_slices` does not", changed),
    "reduce_by_matmul": Need("its vector of ones is as long as the sum, which must be short", reduced),
    "reduce_product_by_halving": Need("its number of steps grows with the axis", reduced),
    "repeat_by_conv_transpose": Need(
        "it has weights for each channel, and needs whole scales", both(channels, resized)
    ),
    "resize_axis_by_axis": Need("a free axis may keep its length, and is then copied", resized),
    "resize_by_conv_transpose": Need(
        "it has weights for each channel, and needs whole scales", both(channels, resized)
    ),
    "reverse_sequence_by_gather": Need("it lists the steps of each sequence", of_input(0, 2)),
    "roi_align_by_weights": Need("it has a weight for each image, row and column", both(of_input(0, 1), spatial)),
    "scatter_box_by_concat": Need("what lies behind the box may be empty, or the box count from the end", indexed),
    "scatter_elements_by_gather": Need("it lists the source of each element", of_result),
    "scatter_elements_by_one_hot": Need("its one-hot rows span the axis, and its indices all the others", of_result),
    "scatter_nd_by_rows": Need("it lists the source of each row", indexed),
    "shuffle_by_convolution": Need("it has weights for each place of the moved axes", shuffled),
    "slice_by_convolution": Need("it has a weight for each block of a sliced axis", sliced),
    "slice_image_by_convolution": Need(
        "it has weights for each channel, and a Conv runs to the end of an axis", both(channels, sliced)
    ),
    "slice_in_unit_steps": Need("bounds are counted from the front, and steps cut into rows", sliced),
    "softmax_of_each_matrix": Need("it has a Softmax for each matrix", of_input(0, -2)),
    "spell_out_shape": Need("a free size can be spelt only as 0 or -1", of_result),
    "spelt_layer_norm": Need("it has a scale for each place of a row", normalized),
    "spread_scalar": Need("its constant is as long as the last axis", lambda node: node.output.shape[-1:]),
    "sum_in_blocks": Need("only a sum that is known to be long is cut into blocks", reduced),
    "tensor_scatter_by_gather": Need("it lists the steps of each sample", both(of_input(0, 1), along_its_axis)),
    "trilu_to_where": Need("its mask is a constant; `trilu_by_positions` computes one", of_input(-2)),
    "unroll_recurrence": Need("it unrolls the steps", recurrence_steps),
    "unroll_scan": Need("it unrolls the steps", scan_steps),
}

# These take no free axis at all. `scalar_by_sum` is about tensors of one element.
NEVER_FREE = {"matmul_to_convolution", "scalar_by_sum", "scatter_elements_by_gather"}
