"""ONNX Runtime with faults. A copy of this file says which, by appending to `FAULTS`."""

import os

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

VERSION = "1.0"
FAULTS = []
ON_CPU = []


def attribute(node, name, default):
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def shapes_of(model):
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    return {v.name: v.type.tensor_type for v in (*graph.input, *graph.value_info, *graph.output)}


def wrong_operator(model):
    for node in model.graph.node:
        if node.op_type == "Softsign":
            node.op_type = "Tanh"


def missing_operator(model):
    if any(node.op_type == "HardSwish" for node in model.graph.node):
        raise RuntimeError("no such layer")


def uneven_strided_padding(model):
    """Only the two together."""
    for node in model.graph.node:
        if node.op_type == "Conv" and max(attribute(node, "strides", [1])) > 1:
            for pads in (a.ints for a in node.attribute if a.name == "pads"):
                pads[:] = [*pads[len(pads) // 2 :], *pads[: len(pads) // 2]]


def lost_activation(model):
    """A Relu is merged into a MatMul before it, also across an Identity, and then forgotten."""
    products = set()
    for node in model.graph.node:
        if node.op_type == "Relu" and node.input[0] in products:
            node.op_type = "Identity"
        elif node.op_type == "MatMul" or (node.op_type == "Identity" and node.input[0] in products):
            products.add(node.output[0])


def _read_tensors(model):
    return {name for node in model.graph.node for name in node.input}


def misread_default(model):
    """The nodes behind a ReduceMax take its `keepdims` for 0, unless that is written out."""
    for node in model.graph.node:
        if (
            node.op_type == "ReduceMax"
            and attribute(node, "keepdims", None) is None
            and node.output[0] in _read_tensors(model)
        ):
            raise RuntimeError("the shapes do not agree")


def layout_of_the_first_operand(model):
    """A sum that begins with a constant is held in another layout, which a pool further on does not expect."""
    constants, spoilt = {tensor.name for tensor in model.graph.initializer}, set()
    for node in model.graph.node:
        if node.op_type == "GlobalAveragePool" and node.input[0] in spoilt:
            node.op_type = "GlobalMaxPool"
        elif (node.op_type == "Add" and node.input[0] in constants) or spoilt.intersection(node.input):
            spoilt.update(node.output)


def spoilt_readers(model):
    """A Softsign is right only as the last node."""
    for node in model.graph.node:
        if node.op_type == "Softsign" and node.output[0] in _read_tensors(model):
            node.op_type = "Tanh"


def stride_pulled_upwards(model):
    """A pool's stride is moved into whichever node comes before it."""
    made = {name for node in model.graph.node for name in node.output}
    for node in model.graph.node:
        if node.op_type == "MaxPool" and max(attribute(node, "strides", [1])) > 1 and node.input[0] in made:
            raise RuntimeError("the stride cannot be moved")


def outputs_overwritten(model):
    """A node of one input works in place, also on what the caller still wants."""
    outputs = {value.name: value for value in model.graph.output}
    makers = {node.output[0]: node for node in model.graph.node}
    for node in list(model.graph.node):
        if node.op_type in ("Abs", "Neg", "Relu", "Tanh") and (name := node.input[0]) in outputs and name in makers:
            for each in model.graph.node:
                each.input[:] = [f"{name}~" if read == name else read for read in each.input]
            makers[name].output[0] = f"{name}~"
            model.graph.node.append(helper.make_node("Identity", node.output, [name]))


def no_integer_outputs(model):
    if any(value.type.tensor_type.elem_type == TensorProto.INT64 for value in model.graph.output):
        raise RuntimeError("it cannot be read")


def crash_on_wide_product(model):
    shapes = shapes_of(model)
    for node in model.graph.node:
        if node.op_type == "MatMul" and any(dim.dim_value > 500 for dim in shapes[node.output[0]].shape.dim[-1:]):
            os.abort()


def at_most_four_axes(model):
    if any(len(tensor.shape.dim) > 4 for tensor in shapes_of(model).values()):
        raise RuntimeError("too many axes")


def old_opsets(model):
    if model.opset_import[0].version > 12:
        raise RuntimeError("opset too new")


def weights_in_one_place(model):
    if {value.name for value in model.graph.input} & {tensor.name for tensor in model.graph.initializer}:
        raise RuntimeError("an input was not fed")
    if any(name.endswith(".data") for name in os.listdir()):  # noqa: PTH208  It runs in the model's folder.
        raise RuntimeError("the weights are missing")


def _after_each_node(model, steps):
    shapes, nodes = shapes_of(model), list(model.graph.node)
    del model.graph.node[:]
    for node in nodes:
        name = node.output[0]
        if node.op_type != "Constant" and name in shapes and shapes[name].elem_type == TensorProto.FLOAT:
            node.output[0] = f"{name}~"
            model.graph.node.extend([node, *steps(f"{name}~", name)])
        else:
            model.graph.node.append(node)


def in_float16(model):
    make = helper.make_node
    _after_each_node(model, lambda x, y: [make("Cast", [x], [f"{x}~"], to=10), make("Cast", [f"{x}~"], [y], to=1)])


def in_eight_bits(model):
    """It needs opset 11."""
    make = helper.make_node
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(n), f"~{n}") for n in (127, 1e-30))
    _after_each_node(
        model,
        lambda x, y: [
            make("Abs", [x], [f"{x}a"]),
            make("ReduceMax", [f"{x}a"], [f"{x}m"], keepdims=0),
            make("Div", [f"{x}m", "~127"], [f"{x}d"]),
            make("Add", [f"{x}d", "~1e-30"], [f"{x}s"]),
            make("Div", [x, f"{x}s"], [f"{x}q"]),
            make("Round", [f"{x}q"], [f"{x}r"]),
            make("Mul", [f"{x}r", f"{x}s"], [y]),
        ],
    )


def load(path):
    model = onnx.load(path)
    on_cpu = [node.op_type for node in model.graph.node if node.op_type in ON_CPU]
    for fault in FAULTS:
        fault(model)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def infer(output_names, feed):
        return session.run(output_names, feed)

    infer.on_cpu = on_cpu
    return infer
