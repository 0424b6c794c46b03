"""How a caller feeds OpenCV and reads its results: as advice for users, and as code for our own runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import deepcopy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rewriter import Array
from rewriter.authoring import Names, declared_sizes, fed_inputs, numpy_type, read_graph

from .files import looks_like_an_image, rank_three_input

_READS_RANK_THREE_FROM = (4, 11)
_HAS_INTEGERS_FROM = (5,)


def calling_advice(release: tuple[int, ...], model: onnx.ModelProto) -> Iterator[str]:
    for name, tensor in (inputs := fed_inputs(model)).items():
        reasons, array = [], "x" if len(inputs) == 1 else f"feed[{name!r}]"
        if tensor.elem_type != onnx.TensorProto.FLOAT and release < _HAS_INTEGERS_FROM:
            kind = numpy_type(tensor.elem_type)
            held = "" if kind.kind == "f" else ", which holds integers up to 16,777,216"
            reasons.append(f"OpenCV takes the {kind} input {name!r} as float32{held}.")
            array = f"np.atleast_1d({array}).astype(np.float32)"
        if looks_like_an_image(declared_sizes(tensor) or ()) and release < _READS_RANK_THREE_FROM:
            reasons.append(
                f"From Python the rank-3 input {name!r} needs a leading axis, or is read as an image with channels."
            )
            array += "[None]"
        if reasons:
            yield f"{' '.join(reasons)} Feed it like this:\n    net.setInput({array}, {name!r})"
    for value in model.graph.output if release < _HAS_INTEGERS_FROM else ():
        if (element := value.type.tensor_type.elem_type) != onnx.TensorProto.FLOAT:
            line = f"y = net.forward({value.name!r}).astype(np.{numpy_type(element)})"
            yield f"OpenCV gives the output {value.name!r} as float32. Read it like this:\n    {line}"


def _needs_leading_axis(array: Array, release: tuple[int, ...]) -> bool:
    return release < _READS_RANK_THREE_FROM and looks_like_an_image(array.shape)


def with_leading_axes_taken_off(
    model: onnx.ModelProto, feed: Mapping[str, Array], release: tuple[int, ...]
) -> onnx.ModelProto:
    """With a Reshape behind each rank-3 input that lacks one, so that the run shows what C++ would get."""
    if not any(_needs_leading_axis(array, release) for array in feed.values()):
        return model
    copy, names = deepcopy(model), Names(model.graph)
    for value in read_graph(model).inputs:
        if (
            value.name in feed
            and _needs_leading_axis(feed[value.name], release)
            and rank_three_input.is_exceeded(value)
        ):
            shape, inner = names.fresh("shape"), names.fresh("input")
            for node in copy.graph.node:
                node.input[:] = [inner if name == value.name else name for name in node.input]
            copy.graph.initializer.append(numpy_helper.from_array(np.array(feed[value.name].shape, np.int64), shape))
            copy.graph.node.insert(0, helper.make_node("Reshape", [value.name, shape], [inner]))
    return copy
