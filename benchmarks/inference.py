"""Prints the time to load and run each model, on the OpenCV of this Python. Usage: FEED.npz MODEL..."""

from __future__ import annotations

import sys
import time

import cv2
import numpy as np

_SECONDS = 0.25  # At least, for each model in each round. The clock may tick only every few milliseconds.
_ROUNDS = 6


def main(feed: str, paths: list[str]) -> None:
    cv2.setNumThreads(0)
    blobs = {name: np.atleast_1d(array).astype(np.float32) for name, array in np.load(feed).items()}
    needs_axis = tuple(map(int, cv2.__version__.split(".")[:2])) <= (4, 10)

    def seconds_per_run(path: str) -> float:
        start, runs = time.process_time(), 0
        while (spent := time.process_time() - start) < _SECONDS:
            net = cv2.dnn.readNetFromONNX(path)
            for name, blob in blobs.items():
                net.setInput(blob[None] if needs_axis and blob.ndim == 3 else blob, name)
            net.forward(net.getUnconnectedOutLayersNames())
            runs += 1
        return spent / runs

    # In turns, so that a busy spell hits all alike.
    rounds = [list(map(seconds_per_run, paths)) for _ in range(_ROUNDS)]
    print(*(min(times) for times in zip(*rounds)))  # noqa: B905  Python 3.9 has no `strict`.


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
