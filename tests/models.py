"""Small models from ONNX's text syntax."""

from pathlib import Path

import onnx

from rewriter import testing, verify

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("*.onnxtxt"))


def fixture(name):
    return next(path for path in FIXTURES if path.stem == name)


def parse(graph, opset=13, ir=8, producer="", domains=()):
    model = testing.parse(graph, opset)
    model.ir_version, model.producer_name = ir, producer
    for domain in sorted(set(domains) - {entry.domain for entry in model.opset_import}):
        model.opset_import.add(domain=domain, version=1)
    return model


def operators(model):
    return [node.op_type for node in model.graph.node]


def shape_of(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def assert_equivalent(model, result, **options):
    onnx.checker.check_model(result, full_check=True)
    assert verify(model, result, **options)
