"""Times models on the OpenCV of the Python that runs this file. Usage: FEED.npz MODEL...; prints a time for each."""

from __future__ import annotations

import sys
import time
from typing import Any

import cv2
import numpy as np

_SECONDS = 1.0  # For each model, if that is at least this many runs:
_RUNS = 5


def main(feed: str, paths: list[str]) -> None:
    cv2.setNumThreads(0)
    blobs = {name: np.atleast_1d(array).astype(np.float32) for name, array in np.load(feed).items()}
    needs_axis = tuple(map(int, cv2.__version__.split(".")[:2])) <= (4, 10)
    nets = [cv2.dnn.readNetFromONNX(path) for path in paths]

    def run(net: Any) -> float:
        start = time.process_time()
        for name, blob in blobs.items():
            net.setInput(blob[None] if needs_axis and blob.ndim == 3 else blob, name)
        net.forward(net.getUnconnectedOutLayersNames())
        return time.process_time() - start

    times = [[run(net)] for net in nets]
    while len(times[0]) <= _RUNS or sum(times[0][1:]) < _SECONDS:
        for net, own in zip(nets, times):  # noqa: B905  In turns, so that a busy spell hits all alike.
            own.append(run(net))
    print(*map(min, times))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
