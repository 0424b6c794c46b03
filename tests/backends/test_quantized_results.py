"""Results in QDQ form, on the toolchains that take them."""

import numpy as np
import pytest

import rewriter
from rewriter.protos.runtime import Session
from rewriter.running.agreement import cosine

from ..engine.test_staying_quantized import FEED, GELU, fit, in_8_bits
from ..quantizing import floats_in
from .learnt import toolchains
from .mdla.test_mdla import converted
from .onnxruntime import kernels


@pytest.mark.parametrize("target", ["onnxruntime-1.10", "onnxruntime-1.17", "mnn"])
def test_on_a_runtime(target):
    runner, _, release = target.partition("-")
    python = kernels.python(release) if release else toolchains.mnn()
    result, _ = fit(model := in_8_bits(GELU, per_channel=True), target, allow_approximate=True, inputs=FEED)
    assert (floats_in(result) == 0) == (target != "mnn")  # MNN gets these pairs wrong, so they become arithmetic.
    assert rewriter.verify(model, result, inputs=FEED, on=runner, python=python, min_cosine=0.99)


def test_through_onnx2tf(tmp_path):
    result, _ = fit(model := in_8_bits(GELU, per_channel=True), "mdla-2.0", allow_approximate=True, inputs=FEED)
    (lite,) = converted({"int8": result}, FEED, tmp_path)
    assert "GELU" not in [operator["name"] for operator in lite["operators"]]
    assert cosine(np.array(lite["outputs"][0]), Session(model).run(FEED)[0]) > 0.99
