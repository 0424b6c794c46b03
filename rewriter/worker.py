"""Runs models on a backend, under the Python that has it. That may be 3.7, with nothing of ours installed.

Each line of input names a job folder, and is answered by a marked line of JSON. Backends print too.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

MARK = "rewriter-worker:"


def say(**answer: str) -> None:
    print("\n" + MARK + json.dumps(answer), flush=True)


def load(library: Any, path: Path) -> Any:
    if library.__name__ == "onnxruntime":
        return library.InferenceSession(str(path), providers=["CPUExecutionProvider"]).run
    net = library.dnn.readNetFromONNX(str(path))

    def run(outputs: list[str], feed: dict[str, Any]) -> Any:
        for name, value in feed.items():
            net.setInput(value, name)
        return net.forward(outputs)

    return run


def work(library: Any, numpy: Any, folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    run = load(library, folder / "model.onnx")
    for index in range(job["feeds"]):
        with numpy.load(str(folder / f"feed{index}.npz")) as archive:
            feed = {name: archive[f"arr_{place}"] for place, name in enumerate(job["inputs"])}
        numpy.savez(str(folder / f"result{index}.npz"), *run(job["outputs"], feed))


def attempt(library: Any, numpy: Any, folder: Path) -> dict[str, str]:
    try:
        work(library, numpy, folder)
    except Exception as error:
        return {"error": str(error) or repr(error)}
    return {}


def main(module: str, memory: int) -> None:
    try:
        library, numpy = importlib.import_module(module), importlib.import_module("numpy")
    except Exception as error:
        return say(error=str(error))
    if os.name == "posix":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Only Linux enforces this cap, and a lower one that is already set has to stay.
        if sys.platform == "linux" and not 0 <= resource.getrlimit(resource.RLIMIT_AS)[0] < memory:
            resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    say(version=library.__version__)
    for line in sys.stdin:
        folder = Path(json.loads(line))
        # A model that is misread can corrupt memory without a crash, so no process runs two.
        if sys.platform != "linux":
            return say(**attempt(library, numpy, folder))
        # Only the parent answers: the child may crash after its last word, which would make two answers.
        if os.fork() == 0:
            (folder / "outcome.json").write_text(json.dumps(attempt(library, numpy, folder)))
            os._exit(0)
        status = os.wait()[1]
        if status:
            say(error=f"it ended abruptly, with status {-os.WTERMSIG(status) or os.WEXITSTATUS(status)}")
        else:
            say(**json.loads((folder / "outcome.json").read_text()))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
