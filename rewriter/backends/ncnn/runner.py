"""Runs a model on ncnn by way of pnnx, on the CPU in float32. It needs `pip install --no-deps ncnn pnnx` and NumPy."""

from __future__ import annotations

import re
import subprocess
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import ncnn
import numpy

VERSION = ncnn.__version__

_CONVERTER = str(distribution("pnnx").locate_file("pnnx/pnnx"))  # The package around it imports torch.
_NO_BATCH = 233
_SWITCHED_OFF = "vulkan_compute bf16_storage fp16_packed fp16_storage fp16_arithmetic".split()


def _converted(model: Path) -> tuple[Any, dict[str, int]]:
    """The net, and the axis of each input and output that pnnx took for the batch."""
    done = subprocess.run([_CONVERTER, model.name, "fp16=0"], cwd=model.parent, capture_output=True, check=False)
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RuntimeError(f"pnnx ends with status {done.returncode}: {last_words}")
    net, layers = ncnn.Net(), model.with_suffix(".ncnn.param")
    net.opt.num_threads = 1
    for option in _SWITCHED_OFF:
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(str(layers)) or net.load_model(str(model.with_suffix(".ncnn.bin"))):
        # pnnx writes what it cannot convert under the name that ONNX or torch has for it.
        left = sorted(set(re.findall(r"^\w+[.:][\w.:]+", layers.read_text(errors="replace"), re.MULTILINE)))
        raise RuntimeError(f"ncnn does not load what pnnx wrote{': it has no ' * bool(left)}{', '.join(left)}")
    example = model.with_name(f"{model.stem}_ncnn.py").read_text()
    return net, {blob: int(axis) for blob, axis in re.findall(r"(\w+)\.numpy\(.*batch_index=(\d+)", example)}


def load(path: str) -> Any:
    net, batch_axes = _converted(Path(path))

    def infer(output_names: list[str], feed: dict[str, Any]) -> list[Any]:
        extractor = net.create_extractor()
        for place, array in enumerate(feed.values()):
            blob, data = f"in{place}", numpy.ascontiguousarray(array, "int32" if array.dtype.kind == "i" else "float32")
            if extractor.input(blob, ncnn.Mat(data, batch_index=batch_axes.get(blob, _NO_BATCH)).clone()):
                raise RuntimeError(f"pnnx has dropped input {place + 1}")

        def extracted(blob: str) -> Any:
            status, result = extractor.extract(blob)
            if status or result.empty():
                raise RuntimeError(f"ncnn does not compute {blob}")
            return numpy.array(result.numpy(batch_index=batch_axes.get(blob, _NO_BATCH)))

        return [extracted(f"out{place}") for place in range(len(output_names))]

    return infer
