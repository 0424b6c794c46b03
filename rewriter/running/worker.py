"""Serves one runner, under the Python that has its backend. That may be 3.7, with nothing of ours installed.

A line of input names a model to load. Each further line names a file of inputs, until an empty one ends the model.
Every line is answered by a marked line of JSON.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

MARK = "rewriter-worker:"
_STREAMS = "REWRITER_WORKER_STREAMS"


def write_values(path: str, values: Any) -> None:
    """Tensors, and the lists, maps and gaps that ONNX has besides. A pickle would not pass between NumPy's versions."""
    import numpy

    arrays: list[Any] = []

    def outline(item: Any) -> Any:
        if item is None or isinstance(item, (int, float, str)):
            return item
        if isinstance(item, (list, tuple)):
            return [outline(part) for part in item]
        if isinstance(item, dict):
            return {"map": outline(list(item.items()))}
        array = numpy.asarray(item)
        if array.dtype.kind == "O":
            texts = [text.decode() if isinstance(text, bytes) else text for text in array.flat]
            return {"texts": texts, "shape": array.shape}
        arrays.append(array)
        return {"type": array.dtype.str, "shape": array.shape}

    with Path(path).open("wb") as file:
        file.write(json.dumps(outline(values)).encode() + b"\n")
        for array in arrays:
            file.write(numpy.ascontiguousarray(array).reshape(-1).view("uint8").data)


def read_values(path: str) -> Any:
    import numpy

    def filled(item: Any) -> Any:
        if not isinstance(item, dict):
            return [filled(part) for part in item] if isinstance(item, list) else item
        if "map" in item:
            return dict(filled(item["map"]))
        if "texts" in item:
            return numpy.array(item["texts"], object).reshape(item["shape"])
        array = numpy.empty(item["shape"], item["type"])
        file.readinto(array.reshape(-1).view("uint8").data)
        return array

    with Path(path).open("rb") as file:
        return filled(json.loads(file.readline()))


class Channel:
    """Backends print, and may read, so the standard streams are taken away from them."""

    def __init__(self) -> None:
        # A runner may start this program anew while it is imported, so that an SDK's libraries are found.
        self._streams = json.loads(os.environ.get(_STREAMS, "null")) or [os.dup(0), os.dup(1)]
        self._requests: IO[bytes] = os.fdopen(self._streams[0], "rb", 0)  # Unbuffered: two processes take turns at it.
        self._answers = os.fdopen(self._streams[1], "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    @contextmanager
    def kept_over_a_restart(self) -> Iterator[None]:
        os.environ[_STREAMS] = json.dumps(self._streams)
        for stream in self._streams:
            os.set_inheritable(stream, True)
        yield
        del os.environ[_STREAMS]
        for stream in self._streams:
            os.set_inheritable(stream, False)

    def listen(self) -> Any:
        return json.loads(self._requests.readline() or "null")

    def say(self, **answer: Any) -> None:
        print("\n" + MARK + json.dumps(answer, default=str), file=self._answers, flush=True)


def attempt(channel: Channel, action: Any, *arguments: Any) -> None:
    try:
        answer = action(*arguments) or {}
    except Exception as error:
        answer = {"error": str(error) or repr(error)}
    channel.say(**answer)


def serve(channel: Channel, runner: Any, path: str) -> None:
    loaded: list[Any] = []
    seconds: list[float] = []

    def timed(action: Any, *arguments: Any) -> Any:
        start = time.process_time()
        result = action(*arguments)
        seconds.append(time.process_time() - start)
        return result

    def run(request: dict[str, Any]) -> dict[str, Any]:
        results = timed(loaded[0], request["outputs"], read_values(request["feed"]))
        write_values(request["results"], list(results))
        notes = {note: getattr(loaded[0], note) for note in ("on_cpu", "cycles") if hasattr(loaded[0], note)}
        return {**notes, "loading": seconds[0], "running": min(seconds[1:])}

    attempt(channel, lambda: loaded.append(timed(runner.load, path)))
    for request in iter(channel.listen, None):
        if not request:
            break
        attempt(channel, run, request)


def serve_apart(channel: Channel, runner: Any, path: str) -> int:
    """In a forked process, which must not fall back into its parent's loop. Gives its exit status."""
    try:
        for left in reversed(range(getattr(runner, "MODELS_PER_PROCESS", 1))):
            os.chdir(Path(path).parent)
            serve(channel, runner, path)
            if left:
                channel.say(ended=0)
                path = channel.listen()["model"]
    except BaseException as error:
        return error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 1
    return 0


def import_runner(path: str) -> Any:
    spec = importlib.util.spec_from_file_location("rewriter_runner", path)
    assert spec and spec.loader
    runner = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(runner)
    if not callable(getattr(runner, "load", None)):
        raise TypeError(f"{path} has no function `load`")
    return runner


def cap_resources(memory: int) -> None:
    if os.name == "posix":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Only Linux enforces this cap, and a lower one has to stay. It spares what .NET and CUDA merely reserve.
        if memory and sys.platform == "linux" and not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[0] < memory:
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))


def main(settings: dict[str, Any]) -> None:
    channel = Channel()
    sys.path[:] = [*sys.path[1:], *settings["path"]]
    try:
        with channel.kept_over_a_restart():
            runner = import_runner(settings["runner"])
    except Exception as error:
        return channel.say(error=str(error) or repr(error))
    cap_resources(settings["memory"])
    channel.say(version=str(getattr(runner, "VERSION", "")))
    for request in iter(channel.listen, None):
        if "model" not in request:  # It was meant for a process that has crashed since.
            continue
        # A model that is misread can corrupt memory without a crash, so no process runs two, unless asked to.
        if settings["isolates"] and sys.platform == "linux":
            if os.fork() == 0:
                os._exit(serve_apart(channel, runner, request["model"]))
            status = os.wait()[1]
            channel.say(ended=-os.WTERMSIG(status) or os.WEXITSTATUS(status))
        else:
            serve(channel, runner, request["model"])
            channel.say(ended=0, is_spent=settings["isolates"])


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
