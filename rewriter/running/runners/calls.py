"""Calls a function of ours for another process, which sends it pickled."""

import pickle
from typing import Any

import numpy as np


def load(path: str) -> Any:
    return lambda _, feed: [np.frombuffer(pickle.dumps(pickle.loads(feed["call"])()), np.uint8)]
