"""Small models from ONNX's text syntax."""

import re
import zlib
from pathlib import Path

import numpy as np
import onnx

from rewriter import verify

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("*.onnxtxt"))


def fixture(name):
    return next(path for path in FIXTURES if path.stem == name)


def parse(graph, opset=13, ir=8, producer="", domains=()):
    """`float[2,3] w = {?}` stands for seeded weights between 0.5 and 2, and outputs get their inferred types."""
    rng = np.random.default_rng(zlib.crc32(graph.encode()))

    def weights(match):
        count = int(np.prod([int(size) for size in match[1].split(",")]))
        return match[0].replace("?", ",".join(f"{value:.3f}" for value in rng.uniform(0.5, 2, count)))

    graph = re.sub(r"float\[([\d,]+)\] \w+ ?= ?\{\?\}", weights, graph)
    imports = ", ".join([f'"" : {opset}', *(f'"{domain}" : 1' for domain in domains)])
    model = onnx.parser.parse_model(
        f'<ir_version: {ir}, opset_import: [{imports}], producer_name: "{producer}"> g {graph}'
    )
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output
    for output, found in zip(model.graph.output, inferred, strict=True):
        if not output.HasField("type") and found.type.WhichOneof("value"):
            output.CopyFrom(found)
    return model


def operators(model):
    return [node.op_type for node in model.graph.node]


def shape_of(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def assert_equivalent(model, result, **options):
    onnx.checker.check_model(result, full_check=True)
    assert verify(model, result, **options)
