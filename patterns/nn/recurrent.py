"""RNN, GRU and LSTM, unrolled over their steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rewriter import Node, Value, op, require, rule

from ..shared.axes import concat, element, move_axis, narrow, reshape, transpose
from ..shared.numbers import as_float, biased, step
from ..shared.unrolling import require_few_steps

Activation = Callable[[Value], Value]
State = tuple[Value, ...]

_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_PARAMETER_COUNTS = {
    "Relu": 0, "Sigmoid": 0, "Softplus": 0, "Softsign": 0, "Tanh": 0, "Elu": 1, "LeakyRelu": 1, "HardSigmoid": 2,
}  # fmt: skip


@dataclass
class _Cell:
    """One direction of a layer."""

    node: Node
    hidden: int
    weights: Value  # [hidden, gates * hidden]
    bias: Value | None  # What the reset gate of a GRU scales along with the product.
    peepholes: Value | None
    activations: Sequence[Activation]

    def gate(self, x: Value, index: int, count: int = 1) -> Value:
        return narrow(x, -1, index * self.hidden, (index + count) * self.hidden)

    def fire(self, which: int, x: Value) -> Value:
        limit = self.node["clip"]
        return self.activations[which](x if limit is None else op.Clip(x, -limit, limit))


def _rnn_step(cell: _Cell, x: Value, state: State) -> State:
    return (cell.fire(0, x + state[0] @ cell.weights),)


def _gru_step(cell: _Cell, x: Value, state: State) -> State:
    (h,) = state
    gates = cell.fire(0, cell.gate(x, 0, 2) + h @ cell.gate(cell.weights, 0, 2))
    update, reset = cell.gate(gates, 0), cell.gate(gates, 1)
    if cell.node["linear_before_reset"]:
        recalled = reset * biased(h @ cell.gate(cell.weights, 2), cell.bias)
    else:
        recalled = (reset * h) @ cell.gate(cell.weights, 2)
    candidate = cell.fire(1, cell.gate(x, 2) + recalled)
    return (candidate + update * (h - candidate),)


def _lstm_step(cell: _Cell, x: Value, state: State) -> State:
    h, c = state
    sums = x + h @ cell.weights

    def gate(index: int, peeped: Value) -> Value:
        total = cell.gate(sums, index)
        return cell.fire(0, total + cell.gate(cell.peepholes, index) * peeped if cell.peepholes else total)

    enter = gate(0, c)
    keep = 1 - enter if cell.node["input_forget"] else gate(2, c)
    c = keep * c + enter * cell.fire(1, cell.gate(sums, 3))
    return gate(1, c) * cell.activations[2](c), c


_STEPS = {"RNN": _rnn_step, "GRU": _gru_step, "LSTM": _lstm_step}


def _activations(node: Node, directions: int) -> Iterator[Activation]:
    alphas, betas = iter(node["activation_alpha"] or ()), iter(node["activation_beta"] or ())
    for written in node["activations"] or _DEFAULT_ACTIVATIONS[node.op] * directions:
        name = next((name for name in _PARAMETER_COUNTS if name.lower() == written.lower()), "")
        require(name, f"its activation {written} is not known")
        given = {
            key: next(source, None) for key, source in [("alpha", alphas), ("beta", betas)][: _PARAMETER_COUNTS[name]]
        }
        require(None not in given.values(), f"the parameters of its activation {written} are not given")
        yield lambda x, name=name, given=given: op[name](x, **given)  # type: ignore[misc]


def _cell_and_inputs(node: Node, x: Value, direction: int, activations: Sequence[Activation]) -> tuple[_Cell, Value]:
    """The inputs' share of the gates needs no state, so it is one product for all the steps."""
    weights, recurrence = (transpose(element(node[name], 0, direction), [1, 0]) for name in ("W", "R"))
    hidden, width = recurrence.sizes
    peepholes = node["P"] and element(node["P"], 0, direction)
    cell = _Cell(node, hidden, recurrence, None, peepholes, activations)
    inputs = reshape(x, [x.shape[0] * x.shape[1], x.shape[2]]) @ weights
    if node["B"]:
        both = element(node["B"], 0, direction)
        bias, second = narrow(both, 0, 0, width), narrow(both, 0, width, 2 * width)
        if node["linear_before_reset"]:
            cell.bias, second = cell.gate(second, 2), op.Pad(cell.gate(second, 0, 2), [0, hidden])
        inputs = inputs + (bias + second)
    return cell, inputs


def _run(node: Node, cell: _Cell, inputs: Value, state: State, steps: range) -> tuple[Value, State]:
    batch, lengths, outputs = inputs.shape[0] // len(steps), node["sequence_lens"], {}
    if not isinstance(batch, int):
        inputs = reshape(inputs, [len(steps), batch, inputs.shape[1]])
    if lengths and lengths.is_constant and (lengths.data == len(steps)).all():
        lengths = None
    for time in steps:
        own = (
            narrow(inputs, 0, time * batch, (time + 1) * batch) if isinstance(batch, int) else element(inputs, 0, time)
        )
        new = _STEPS[node.op](cell, own, state)
        outputs[time] = new[0]
        if lengths:  # Past its end, a sequence keeps its state and gives zeros.
            is_running = step(reshape(as_float(lengths), [batch, 1]) - time)
            outputs[time] = new[0] * is_running
            new = tuple(a * is_running + b * (1 - is_running) for a, b in zip(new, state, strict=True))
        state = new
    if lengths:
        state = tuple(part * step(reshape(as_float(lengths), [batch, 1])) for part in state)
    return concat([outputs[time] for time in sorted(steps)], 0) if node.needs(0) else state[0], state


@rule("(RNN | GRU | LSTM)(x, *_, direction=direction, layout=batch_first, **_)")
def unroll_recurrence(node: Node, x: Value, direction: str, batch_first: int) -> list[Value | None]:
    """A recurrent layer is its cell applied step by step, in each direction. Up to 1,024 steps."""
    x = move_axis(x, 1, 0) if batch_first else x
    steps, batch, (directions, _, hidden) = int(x.shape[0]), x.shape[1], node["R"].sizes
    require_few_steps(steps)
    activations, count = list(_activations(node, directions)), len(_DEFAULT_ACTIVATIONS[node.op])
    zeros = Value.of(np.zeros((directions, batch if isinstance(batch, int) else 1, hidden), x.dtype))
    given = [node[name] for name in ("initial_h", "initial_c")[: 1 + (node.op == "LSTM")]]
    initial = [(move_axis(part, 1, 0) if batch_first else part) if part else zeros for part in given]
    sequences, states = [], []
    for index in range(directions):
        cell, inputs = _cell_and_inputs(node, x, index, activations[index * count :][:count])
        order = range(steps)[:: -1 if index or direction == "reverse" else 1]
        sequence, state = _run(node, cell, inputs, tuple(element(part, 0, index) for part in initial), order)
        sequences.append(sequence)
        states.append([reshape(part, [1, batch, hidden]) for part in state])
    every = concat([reshape(part, [steps, 1, batch, hidden]) for part in sequences], 1) if node.needs(0) else None
    last = [concat(parts, 0) for parts in zip(*states, strict=True)]
    if batch_first:
        return [every and move_axis(every, 2, 0), *(move_axis(part, 1, 0) for part in last)]
    return [every, *last]
