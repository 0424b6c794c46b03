"""The steps between a camera's frame and the first Conv: its type, layout, order of channels, mean and scale."""

from dataclasses import dataclass, field

import numpy as np

from rewriter import Array, Node, Value, op, rebuild, require, rule
from rewriter.authoring import graph_inputs, limits_exceeded, must_be_exact, slice_ranges, value_range

_MAX_CHANNELS = 4
_LARGEST = 2.0**10  # A larger offset would cancel too many digits.
_MOVES = ("Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


@dataclass
class _Frame:
    """The Conv's channel c is `factor[c] * x[order[c]] + offset[c]`, where x has gone through the `moves`."""

    x: Value
    axis: int  # Of x's channels.
    order: Array
    factor: Array
    offset: Array
    moves: list[tuple[Node, int]] = field(default_factory=list)  # Each with the axis of its input's channels.

    def step_back(self) -> None:
        """Takes the node that makes x into itself."""
        node = self.x.producer
        require(node and not self.x.is_shared)
        assert node
        x = next((value for value in node.inputs if not value.is_constant), self.x)
        require(x is not self.x)
        if node.op in ("Add", "Sub", "Mul", "Div", "BatchNormalization"):
            factor, offset = (np.broadcast_to(data, len(self.order))[self.order] for data in self._affine(node, x))
            self.factor, self.offset = self.factor * factor, self.factor * offset + self.offset
        elif node.op in ("Concat", "Gather", "Slice"):
            x, taken = self._channels_taken(node)
            require(sorted(taken) == list(range(len(self.order))) and x.shape == self.x.shape)
            self.order = np.array(taken)[self.order]
        elif node.op == "Cast":
            require(x.dtype.kind in "fiu" and (self.x.dtype == np.float32 or _is_lossless(node)))
        elif node.op != "Identity":
            self.axis = self._axis_before(node)
            self.moves.insert(0, (node, self.axis))
        self.x = x

    def _affine(self, node: Node, x: Value) -> tuple[Array, Array]:
        require(x.dtype == np.float32 and x.shape == self.x.shape)
        if node.op == "BatchNormalization":
            require(self.axis == 1 and not node["training_mode"])
            scale, bias, mean, variance = (value.data.astype(float) for value in node.inputs[1:])
            factor = scale / np.sqrt(variance + node["epsilon"])
            return factor, bias - mean * factor
        data = node.inputs[node.inputs[0] is x].data.astype(float)
        require(data.size in (1, ((1,) * x.rank + data.shape)[self.axis - x.rank]))
        data, is_first = data.ravel(), node.inputs[0] is x
        require(node.op != "Div" or (is_first and data.all()))
        if node.op in ("Mul", "Div"):
            return data if node.op == "Mul" else 1 / data, np.zeros(1)
        factor = -1 if node.op == "Sub" and not is_first else 1
        return np.full(1, factor), -data if node.op == "Sub" and is_first else data

    def _channels_taken(self, node: Node) -> tuple[Value, list[int]]:
        """The tensor whose channels the node picks or joins, and which."""
        x, count = node.inputs[0], len(self.order)
        if node.op == "Slice":
            bounds = (node[name] and node[name].data for name in ("starts", "ends", "axes", "steps"))
            ranges = slice_ranges(x.shape, *bounds)
            require(list(ranges) == [self.axis])
            return x, list(ranges[self.axis])
        require(node["axis"] % x.rank == self.axis)
        if node.op == "Gather":
            require(node["indices"].rank == 1)
            return x, (node["indices"].data % count).tolist()
        parts = [self._part(value) for value in node.inputs]
        whole = parts[0][0]
        require(all(source is whole for source, _ in parts))
        return whole, [channel for _, taken in parts for channel in taken]

    def _part(self, value: Value) -> tuple[Value, list[int]]:
        node = value.producer
        require(node and node.op in ("Gather", "Slice", "Split") and not value.is_shared)
        assert node
        if node.op != "Split":
            return self._channels_taken(node)
        require(node["axis"] % value.rank == self.axis)
        start = sum(int(before.shape[self.axis]) for before in node.outputs[: node.outputs.index(value)])
        return node.inputs[0], list(range(start, start + int(value.shape[self.axis])))

    def _axis_before(self, node: Node) -> int:
        if node.op == "Transpose":
            return int(node["perm"][self.axis])
        if node.op == "Unsqueeze":
            require(node["axes"].data.tolist() == [0] and self.axis)
            return self.axis - 1
        require(_pads_with_zeros(node) and not node["pads"].data[self.axis :: self.x.rank].any())
        require(not self.offset.any() and not any(_pads_with_zeros(move) for move, _ in self.moves))
        return self.axis


def _pads_with_zeros(node: Node) -> bool:
    if node.op != "Pad" or node["mode"] != "constant" or node["axes"]:
        return False
    return node["constant_value"] is None or not node["constant_value"].data.any()


def _is_lossless(cast: Node) -> bool:
    known = value_range(cast.inputs[0])
    return cast.output.dtype.kind in "iu" and known.is_whole and known.fits(cast.output.dtype)


def _with_ones(x: Value, axis: int) -> Value:
    return op.Pad(x, [int(place == x.rank + axis) for place in range(2 * x.rank)], np.float32(1))


@rule("Conv(x, weights, *_, **_)", stage="inputs")
def fold_input_steps(node: Node, x: Value, weights: Value) -> Value | None:
    """The order, scale and mean of a frame's channels belong to the weights and the bias of the first Conv.

    Padding must not get the mean. So a padded Conv reads a further channel of ones, whose weights hold it: padding
    makes that channel 0 just where the mean is left out. If the target cannot add the channel, the mean stays a step.
    """
    require(x.rank == 4 and x.dtype == np.float32 and node["group"] == 1 and x not in graph_inputs())
    require((count := weights.sizes[1]) <= _MAX_CHANNELS and not must_be_exact(node.output))
    frame = _Frame(x, 1, np.arange(count), np.ones(count), np.zeros(count))
    while frame.x not in graph_inputs():
        frame.step_back()
    factor, offset = frame.factor, frame.offset
    require(np.abs(offset).max() <= _LARGEST and (np.abs(np.log2(np.abs(factor) + 1e-30)) < 20).all())
    taps = np.einsum("oc...,c->o...", weights.data, offset)[:, None]  # What the offset adds, at each place of a window.
    kernel = (weights.data * factor[:, None, None])[:, np.argsort(frame.order)]
    bias = node["B"].data if node["B"] else None
    is_plain = (factor == 1).all() and (frame.order == np.arange(count)).all()

    padding = next((at for at, (move, _) in enumerate(frame.moves) if move.op == "Pad"), len(frame.moves))
    y = frame.x if frame.x.dtype == np.float32 else op.Cast(frame.x, to=np.float32)
    for move, _ in frame.moves[:padding]:
        y = rebuild(move, y)[0]
    axis = frame.moves[padding][1] if frame.moves[padding:] else 1
    if not offset.any():
        require(not is_plain)
    elif not frame.moves[padding:] and node["auto_pad"] in ("NOTSET", "VALID") and not any(node["pads"]):
        bias = (0 if bias is None else bias) + taps.sum((1, 2, 3))
    elif not limits_exceeded(lambda: _with_ones(y, axis)):
        y, kernel = _with_ones(y, axis), np.concatenate([kernel, taps], 1)
    else:
        require(not is_plain)
        shift = (offset / factor)[np.argsort(frame.order)].astype(np.float32)
        y = y + shift.reshape([-1 if at == axis else 1 for at in range(y.rank)])
    for move, _ in frame.moves[padding:]:
        y = op.Pad(y, move["pads"]) if move.op == "Pad" else rebuild(move, y)[0]
    return rebuild(node, y, kernel.astype(np.float32), *([] if bias is None else [bias.astype(np.float32)]))[0]


@rule(f"({' | '.join(_MOVES)})(narrow := Cast(x, **_), *_, **_)", exactness="exact", stage="inputs")
def move_before_narrowing(node: Node, narrow: Value, x: Value) -> Value:
    """Floats that a narrow integer type holds, as pixels do, can be moved before they are cast to it."""
    assert narrow.producer
    require(x.dtype.kind == "f" and narrow.dtype.itemsize < 4 and _is_lossless(narrow.producer))
    return rebuild(narrow.producer, rebuild(node, x)[0])[0]
