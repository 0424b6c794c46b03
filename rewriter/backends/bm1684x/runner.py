"""Compiles a model for the BM1684X with TPU-MLIR, in float16, and runs it on the simulator."""

from __future__ import annotations

import os
import re
import runpy
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

_IS_SET_UP = "TPUC_ROOT" in os.environ
_TOOLS = Path(import_module("tpu_mlir").tools_path)
if not _IS_SET_UP:  # That import has set the paths of its libraries, which only a new program reads.
    os.execv(sys.executable, [sys.executable, *sys.argv])

VERSION = version("tpu_mlir")

import_module("transform.OnnxConverter")  # It takes seconds, so once for all models.
_running: Any = import_module("tools.model_runner")
_Lock = _running.FileLock
_running.FileLock = lambda _: _Lock("simulator.lock")  # One for each model's folder, and not for the machine.

_LONGEST_SIMULATED = 200_000  # In cycles. A real model would take minutes, so its lowered graph is interpreted.


def _call(tool: str, **options: str) -> None:
    sys.argv = [str(_TOOLS / f"{tool}.py"), *(f"--{name}{value and '='}{value}" for name, value in options.items())]
    runpy.run_path(sys.argv[0], run_name="__main__")


def _found_in(files: str, pattern: str) -> list[str]:
    return [found for path in Path().glob(files) for found in re.findall(pattern, path.read_text())]


def _in_order(results: dict[str, Any], names: list[str]) -> list[Any]:
    """The compiler adds an output's operator to its name, unless fusing has given it another altogether."""
    keys = [next((key for key in results if name in (key, key.rpartition("_")[0])), None) for name in names]
    return [results[key or in_its_place] for key, in_its_place in zip(keys, results, strict=False)]


def load(path: str) -> Any:
    _call("model_transform", model_name="net", model_def=path, mlir="net.mlir")
    _call("model_deploy", mlir="net.mlir", processor="bm1684x", quantize="F16", model="net.bmodel", debug="")
    cycles = sum(map(int, _found_in("compiler_profile_0.txt", r"total_cycle:(\d+)")))

    def infer(output_names: list[str], feed: dict[str, Any]) -> list[Any]:
        if cycles < _LONGEST_SIMULATED:
            return _in_order(_running.model_inference(feed, "net.bmodel"), output_names)
        return _in_order(_running.mlir_inference(feed, "net_bm1684x_f16_tpu.mlir", dump_all=False), output_names)

    vars(infer).update(cycles=cycles, on_cpu=_found_in("net_*_final.mlir", r'cpu_op_name = "(\w+)"'))
    return infer
