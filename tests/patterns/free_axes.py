"""Makes one axis of a drawn model free, and feeds it at another length."""

from copy import deepcopy
from itertools import combinations

import numpy as np

from rewriter.authoring import read_graph
from rewriter.drawing.net import Case
from rewriter.protos.runtime import RuntimeRefusal, Session

_MAX_TIED = 3


def with_one_free_axis(case):
    """The model once for each axis that can take another length, alone or with equal axes of other inputs."""
    sizes = {(name, axis): size for name, x in case.feeds[0].items() for axis, size in enumerate(x.shape)}
    found = []
    for count in range(1, _MAX_TIED + 1):
        for places in combinations(sizes, count):
            lengths = {sizes[place] for place in places}
            is_tied = count == 1 or (len(lengths) == 1 and lengths != {1} and len(dict(places)) == count)
            if is_tied and not set(found) & set(places) and (freed := _freed(case, dict(places))):
                found += places
                yield freed


def _freed(case, axes):
    model = deepcopy(case.model)
    for value in model.graph.input:
        if value.name in axes:
            value.type.tensor_type.shape.dim[axes[value.name]].dim_param = "n"
    for value in model.graph.output:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    name, axis = next(iter(axes.items()))
    length = case.feeds[0][name].shape[axis]
    try:
        session = Session(model)
    except RuntimeRefusal:
        return None
    if not all(map(_has_one_batch, read_graph(model))):
        return None
    for other in (2 * length + 1, 2 * length):  # Blocks and strides may take only multiples.
        longer = _at_length(case, axes, other)
        try:
            session.run(longer)
        except RuntimeRefusal:
            continue
        freed = Case(model, [case.feeds[0], longer])
        freed.target, freed.axes, freed.length = case.target, axes, length
        return freed
    return None


def _has_one_batch(node):
    """ONNX Runtime lets the batch axes of a GatherND's operands differ, which ONNX forbids."""
    return node.op != "GatherND" or len({x.shape[: node["batch_dims"]] for x in node.inputs}) == 1


def _at_length(case, axes, length):
    """Of both feeds' own slices, so that indices stay in range."""

    def stretched(name, x):
        both = np.concatenate([feed[name] for feed in case.feeds], axes[name])
        return both.take(np.arange(-1, length - 1), axes[name], mode="wrap")

    return {name: stretched(name, x) if name in axes else x for name, x in case.feeds[0].items()}
