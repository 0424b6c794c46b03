"""Compiles a model for the K230 with nncase, in uint8 calibrated on each feed, and runs it on the simulator."""

from __future__ import annotations

import os
import re
import sys
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

_PACKAGE = distribution("nncase")
VERSION = _PACKAGE.version
MODELS_PER_PROCESS = 40  # The first takes several times as long, while .NET compiles the compiler.

if (_dotnet := Path(sys.prefix, "dotnet", "lib", "dotnet")).is_dir():
    os.environ.setdefault("DOTNET_ROOT", str(_dotnet))
os.environ.setdefault("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1")
os.environ["PATH"] += f"{os.pathsep}{_PACKAGE.locate_file('')}"  # The simulator is a program there.

_COSTLESS = ("Bitcast", "Flatten", "GetItem", "Reshape", "Squeeze", "Unsqueeze")


def _on_cpu(dumps: Path) -> list[str]:
    """In the graph that code is made from, what the NPU runs is a call of a function, and all else has a name."""
    last = max(dumps.glob("7_*/*/**/*main.il"), key=lambda path: path.stat().st_mtime_ns)
    calls = re.findall(r"^ +%\d+ = (\w+)\((?:\w+Op\.(\w+))?", last.read_text(), re.MULTILINE)
    return [variant or operator for operator, variant in calls if operator not in _COSTLESS]


def load(path: str) -> Any:
    import nncase  # It starts .NET, which does not survive a fork.

    def compiled(samples: list[Any], dumps: Path | None) -> bytes:
        options, calibration = nncase.CompileOptions(), nncase.PTQTensorOptions()
        options.target, options.dump_ir, options.dump_asm, options.dump_dir = "k230", bool(dumps), False, str(dumps)
        calibration.calibrate_method, calibration.samples_count = "NoClip", 1
        compiler = nncase.Compiler(options)
        compiler.import_onnx(Path(path).read_bytes(), nncase.ImportOptions())
        calibration.set_tensor_data([[sample] for sample in samples])
        compiler.use_ptq(calibration)
        compiler.compile()
        return bytes(compiler.gencode_tobytes())

    def infer(output_names: list[str], feed: dict[str, Any]) -> list[Any]:
        dumps = None if "on_cpu" in vars(infer) else Path(path).with_name("dumps")  # They double the time.
        simulator = nncase.Simulator()
        simulator.load_model(compiled(list(feed.values()), dumps))
        vars(infer).update({"on_cpu": _on_cpu(dumps)} if dumps else {})
        for place, array in enumerate(feed.values()):
            simulator.set_input_tensor(place, nncase.RuntimeTensor.from_numpy(array))
        simulator.run()
        return [simulator.get_output_tensor(place).to_numpy() for place in range(simulator.outputs_size)]

    return infer
