"""The model that a limit carries to show that it is real."""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx

from ...ir.graph import Array
from ...ir.model import FixedInputs
from ...protos.schemas import numpy_type
from ...protos.scopes import fed_inputs
from ...running.feeds import Feed
from ...running.generation import FeedMaker, Kind
from ...targets.findings import Finding, findings_in
from ...targets.registry import BUILT_IN
from ...targets.target import Effect
from ...targets.toml import KEYS
from .knowledge import Explanation, Knowledge

_MAX_KEPT_VALUES = 256
_RUNS = 4


def with_witness(knowledge: Knowledge, explanation: Explanation) -> Finding:
    """The smallest of the failures that it covers, among those that fail in its way."""
    finding = explanation.finding
    failures = knowledge.covered(explanation.example.site, explanation.when)
    smallest = min(
        failures,
        key=lambda each: (
            each.verdict.effect is not finding.effect,
            not each.verdict.was_alone,
            each.sketch.complexity,
        ),
    )
    sketch, message = smallest.sketch, smallest.verdict.message
    said = f" The backend says: {message}" if finding.effect is Effect.REFUSED else ""
    kept = {name: values for name, values in sketch.inputs.items() if _is_worth_keeping(values[0])}
    return replace(
        finding,
        reason=finding.sentence + said,
        witness=onnx.printer.to_text(sketch.model),
        inputs={name: [_plain(value) for array in values for value in array.flat] for name, values in kept.items()},
    )


def _is_worth_keeping(array: Array) -> bool:
    """Ordinary floats are generated anew."""
    is_ordinary = array.dtype.kind == "f" and array.size > 2 and -10 < array.min() < 0 < array.max() < 10
    return not is_ordinary and array.size <= _MAX_KEPT_VALUES


def _plain(value: np.generic) -> object:
    return float(str(value)) if isinstance(value, np.floating) else value.item()


def built_in_findings() -> dict[str, list[Finding]]:
    """Those that each built-in backend holds as data."""
    folders = sorted(Path(*import_module(BUILT_IN).__path__).iterdir())
    files = {folder.name: paths for folder in folders if (paths := sorted(folder.rglob("*.toml")))}
    return {name: [each for path in paths for each in findings_in(path, KEYS)] for name, paths in files.items()}


def read_witness(finding: Finding) -> tuple[onnx.ModelProto, list[Feed]]:
    """With the inputs for each run, of which the finding may hold several, one after another."""
    model = onnx.parser.parse_model(finding.witness)
    stored = {}
    for name, tensor in fed_inputs(model).items():
        if name in finding.inputs:
            stored[name] = np.array(finding.inputs[name], numpy_type(tensor.elem_type))
    shapes = {name: [*map(_size, tensor.shape.dim)] for name, tensor in fed_inputs(model).items()}
    runs = {name: values.reshape(-1, *shapes[name]) for name, values in stored.items() if values.size}
    maker = FeedMaker(model, FixedInputs(shapes))
    return model, [
        maker.make(shapes, Kind.NORMAL) | {name: np.asarray(values[run % len(values)]) for name, values in runs.items()}
        for run in range(_RUNS)
    ]


def _size(dim: onnx.TensorShapeProto.Dimension) -> int:
    """A sketch names a free size after the one at which it was run."""
    digits = dim.dim_param.removeprefix("n").partition("_")[0]
    return dim.dim_value if dim.HasField("dim_value") else int(digits) if digits.isdecimal() else 2
