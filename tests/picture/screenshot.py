"""Writes docs/picture.png: `python -m tests.picture.screenshot`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import rewriter

from .browsing import chromium


def detector():
    """A small one in the manner of YOLO, with the names that PyTorch would give."""
    nodes, weights, rng = [], [], np.random.default_rng(0)

    def add(scope, op, *inputs, **attributes):
        name = f"/{scope}/{op}"
        arrays = {f"{name}_{at}": each for at, each in enumerate(inputs) if not isinstance(each, str)}
        weights.extend(numpy_helper.from_array(array, key) for key, array in arrays.items())
        names = [each if isinstance(each, str) else f"{name}_{at}" for at, each in enumerate(inputs)]
        nodes.append(helper.make_node(op, names, [f"{name}_output_0"], name, **attributes))
        return f"{name}_output_0"

    def conv(scope, x, inputs, outputs, stride=1):
        kernel = rng.normal(0, 0.2, (outputs, inputs, 3, 3)).astype(np.float32)
        return add(scope, "Conv", x, kernel, kernel_shape=[3, 3], pads=[1] * 4, strides=[stride] * 2)

    def layer(scope, x, *sizes):
        return add(scope, "Relu", conv(scope, x, *sizes))

    fine = layer("backbone/stage.1", layer("backbone/stage.0", "images", 3, 8, 2), 8, 8, 2)
    coarse = add("backbone/stage.2", "HardSwish", conv("backbone/stage.2", fine, 8, 8, 2))
    enlarged = add("neck", "DepthToSpace", layer("neck/reduce", coarse, 8, 32), blocksize=2, mode="CRD")
    joined = add("neck", "Concat", enlarged, fine, axis=1)
    offsets = conv("head", layer("head/mix", joined, 16, 8), 8, 2)
    add("head", "Sub", np.indices((16, 16), np.float32)[None], offsets)
    nodes[-1].output[0] = "corners"
    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, 64, 64])
    corners = helper.make_tensor_value_info("corners", TensorProto.FLOAT, [1, 2, 16, 16])
    graph = helper.make_graph(nodes, "detector", [images], [corners], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)])


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chromium() as browser:
        onnx.save(detector(), model := Path(folder, "detector.onnx"))
        rewriter.rewrite(model, "opencv-4.5", html=(page := Path(folder, "detector.html")))
        tab = browser.new_page(viewport={"width": 1200, "height": 680})
        tab.goto(page.as_uri())
        tab.click("#close-all")
        tab.click("#picture .module:has-text('head')")
        tab.click("#picture .node:has-text('Sub')")
        tab.mouse.move(0, 0)
        tab.screenshot(path=Path(__file__).parents[2] / "docs" / "picture.png")
