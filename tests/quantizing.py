"""Quantizes test models with ONNX Runtime's own tool, as users do."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from rewriter.analysis.quantization import count_steps
from rewriter.ir.model import read_graph


class Feeds(CalibrationDataReader):
    def __init__(self, feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


def quantized(model, feeds, per_channel=False, levels=QuantType.QInt8):
    """Every operator stands between DequantizeLinear and QuantizeLinear."""
    operators = [node.op_type for node in model.graph.node]
    logging.disable(logging.WARNING)  # It advises pre-processing.
    try:
        with TemporaryDirectory() as folder:
            onnx.save(model, source := Path(folder, "float.onnx"))
            options = {"per_channel": per_channel, "activation_type": levels, "op_types_to_quantize": operators}
            extra = {"ForceQuantizeNoInputCheck": True}
            quantize_static(source, result := Path(folder, "int8.onnx"), Feeds(feeds), extra_options=extra, **options)
            return onnx.load(result)
    finally:
        logging.disable(logging.NOTSET)


def floats_in(model):
    return count_steps(read_graph(model))[1]
