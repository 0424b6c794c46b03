"""What a caller has to do differently on OpenCV, with the code that does it."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from ...pins import declared_sizes, fed_inputs
from ...schemas import numpy_type
from .files import looks_like_an_image


def calling_advice(model: onnx.ModelProto) -> Iterator[str]:
    for name, tensor in fed_inputs(model).items():
        if tensor.elem_type != onnx.TensorProto.FLOAT:
            yield (
                f"OpenCV has only float32, so feed the {numpy_type(tensor.elem_type)} input {name!r} as floats, "
                f"which hold integers up to 16,777,216:\n    net.setInput(np.atleast_1d(x).astype(np.float32), {name!r})"
            )
        sizes = declared_sizes(tensor) or ()
        if looks_like_an_image(sizes):
            yield (
                f"OpenCV's Python binding would read the rank-3 input {name!r} as an image with channels, "
                f"so feed it with a leading axis:\n    net.setInput(x[None].astype(np.float32), {name!r})"
            )
    for value in model.graph.output:
        if (kind := value.type.tensor_type.elem_type) != onnx.TensorProto.FLOAT:
            yield (
                f"OpenCV returns the output {value.name!r} as float32:\n"
                f"    y = net.forward({value.name!r}).astype(np.{numpy_type(kind)})"
            )
