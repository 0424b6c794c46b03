"""A random model under construction. Each node is run as it is added, so that generators see real values.

It writes each opset's forms by itself, so that what is drawn does not lean on the engine that it tries.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from ..ir.graph import Array
from ..protos.runtime import RuntimeRefusal, Session
from ..running.agreement import errors

Sizes: TypeAlias = Sequence[int]
FreeAxes: TypeAlias = Mapping[int, str | None]  # With the name of each, if it has one.

FEEDS = 2
MAX_ELEMENTS = 20_000
TO_THE_END = 2**63 - 1
EXACT_OPERATORS = """Abs Cast Ceil Clip Concat Constant DepthToSpace Expand Flatten Floor Gather GatherElements GatherND
    Identity Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu Reshape Round Sign Slice SpaceToDepth Split Squeeze Tile
    Transpose Trilu Unsqueeze Where""".split()
# Their error does not shrink with their result.
ABSOLUTE_ERRORS = "Elu Erf Gelu InstanceNormalization Log LogSoftmax Mish Sigmoid Softplus".split()
FORMER_NAMES = {"constant_value": "value", "K": "k"}


class Unfit(Exception):
    """The node is not valid at this opset or type, or its result is too sensitive to rounding to compare."""


@dataclass(eq=False)
class Tensor:
    name: str
    values: list[Array]  # For each feed, and then for each again with rounding errors added along the way.
    is_constant: bool = False

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self.values[0], attribute)


class Net:
    def __init__(
        self,
        random: Random,
        opset: int,
        dtype: Any = np.float32,
        free_axes: FreeAxes | None = None,
        has_long_axis: bool = False,
    ) -> None:
        self.random, self.opset, self.dtype, self.free_axes = random, opset, np.dtype(dtype), free_axes
        self.rng = np.random.default_rng(random.getrandbits(32))
        self.inputs, self.constants, self.made = list[Tensor](), list[Tensor](), list[Tensor]()
        self.nodes, self.domains = list[onnx.NodeProto](), list[str]()
        self.count, self.has_long_axis = 0, has_long_axis
        self.sizes: Sizes = (1, 2, 2, 3, 3, 4, 4, 5, 6, 7)  # Of an input's axes.
        self._favourite: Tensor | None = None

    # Choices

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, high)

    def choice(self, *options: Any) -> Any:
        return self.random.choice(options)

    def chance(self, share: float = 0.5) -> bool:
        return self.random.random() < share

    def maybe(self, value: Any, share: float = 0.5) -> Any:
        return value if self.chance(share) else None

    def shuffled(self, items: Collection[Any]) -> list[Any]:
        return self.random.sample(list(items), len(items))

    def subset(self, items: Collection[Any], at_least: int = 1) -> list[Any]:
        return self.random.sample(list(items), self.between(at_least, len(items)))

    def signed(self, axis: int, rank: int) -> int:
        """The axis, at times counted from the end."""
        return axis - rank if self.opset >= 11 and self.chance(0.3) else axis

    def axis(self, x: Tensor) -> int:
        return self.signed(self.between(0, x.ndim - 1), x.ndim)

    def shape(self, rank: int) -> list[int]:
        """With axes of size 1, equal axes and, now and then, one long enough for vector instructions."""
        if rank and self.has_long_axis and not self.inputs:
            shape = [self.choice(1, 1, 2) for _ in range(rank)]
            shape[self.between(0, rank - 1)] = self.between(16_385, 20_000)
            return shape
        shape = [self.choice(*self.sizes) for _ in range(rank)]
        if rank and self.chance(0.2):
            shape = [self.between(2, 4)] * rank
        if 0 < rank < 5 and self.chance(0.25):
            shape[self.choice(-1, -1, self.between(0, rank - 1))] = self.between(8, 33)
        if rank > 1 and self.chance(0.35):
            shape[0] = 1
        return shape

    def broadcastable(self, shape: Sizes) -> list[int]:
        """A shape that broadcasts to this one."""
        if self.chance(0.3):
            return list(shape)
        thinned = [size if self.chance() else 1 for size in shape]
        return thinned[self.between(0, len(shape)) :] if self.chance() else thinned

    # Tensors

    def name(self, stem: str) -> str:
        self.count += 1
        return f"{stem}{self.count}"

    def numbers(self, shape: Sizes, dtype: Any = None) -> Array:
        dtype = np.dtype(dtype or self.dtype)
        if self.has_long_axis and math.prod(shape) > 50 * MAX_ELEMENTS:
            raise Unfit
        if dtype.kind == "f":
            return np.asarray(self.rng.standard_normal(shape)).astype(dtype)
        return np.asarray(
            self.rng.integers(-5 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 6, shape)
        ).astype(dtype)

    def feed(self, draw: Callable[[], Any]) -> Tensor:
        if self.free_axes and self.inputs and self.chance(0.95):
            raise Unfit  # Few backends take several inputs with free sizes.
        values = [np.asarray(draw()) for _ in range(FEEDS)]
        self.inputs.append(Tensor(self.name("x"), values * 2))
        return self.inputs[-1]

    def input(self, shape: Sizes, dtype: Any = None) -> Tensor:
        return self.feed(lambda: self.numbers(shape, dtype))

    def constant(self, data: Any, dtype: Any = None) -> Tensor:
        self.constants.append(
            Tensor(
                self.name("c"), [np.asarray(data).astype(dtype or np.asarray(data).dtype)] * 2 * FEEDS, is_constant=True
            )
        )
        return self.constants[-1]

    def scalar(self, value: Any) -> Tensor:
        return self.constant(value, self.dtype)

    def weights(self, shape: Sizes, dtype: Any = None, scale: float = 1) -> Tensor:
        """New ones, or some that another node has too."""
        dtype = np.dtype(dtype or self.dtype)
        alike = [c for c in self.constants if c.shape == tuple(shape) and c.dtype == dtype and dtype.kind == "f"]
        if alike and self.chance(0.4):
            return self.random.choice(alike)
        data = np.full(shape, self.numbers((), dtype)) if self.chance(0.05) else self.numbers(shape, dtype)
        return self.constant(data * scale if dtype.kind == "f" else data, dtype)

    def pick(self, *ranks: int, where: Callable[[Tensor], Any] = lambda x: True) -> Tensor:
        """A run-time tensor, most often the newest. If none will do, one is reshaped or a new input is made."""
        if self._favourite:
            return self._favourite
        ranks = ranks or (1, 2, 3, 4, 4, 5)
        live = [x for x in self.inputs + self.made if x.dtype == self.dtype and not x.is_constant]
        if suitable := [x for x in live if x.ndim in ranks and where(x)]:
            return suitable[-1] if self.chance(0.65) else self.choice(*suitable)
        rank = self.choice(*ranks)
        x = self.refolded(live[-1], rank) if live and rank and self.chance(0.8) else self.input(self.shape(rank))
        if not where(x):
            raise Unfit
        return x

    @contextmanager
    def always_picking(self, x: Tensor) -> Iterator[None]:
        """Hands generators this tensor, whatever they ask for."""
        self._favourite = x
        try:
            yield
        finally:
            self._favourite = None

    def refolded(self, x: Tensor, rank: int) -> Any:
        shape, rest, factor = [1] * rank, x.size, 2
        while rest > 1:
            if rest % factor:
                factor += 1
            else:
                shape[self.between(0, rank - 1)] *= factor
                rest //= factor
        return self.add("Reshape", x, self.constant(shape, np.int64))

    def live(self, shape: Sizes, dtype: Any = None) -> Tensor:
        dtype = dtype or self.dtype
        alike = [
            x for x in self.inputs + self.made if (x.shape, x.dtype) == (tuple(shape), dtype) and not x.is_constant
        ]
        return self.choice(*alike) if alike and (self.free_axes or self.chance(0.85)) else self.input(shape, dtype)

    def operand(self, shape: Sizes, dtype: Any = None) -> Tensor:
        return self.weights(shape, dtype) if self.chance() else self.live(shape, dtype)

    # Nodes

    def add(self, op: str, *given: Tensor | None, outputs: int = 1, **operands: Any) -> Any:
        """A keyword becomes an attribute or a constant input, whichever the opset has."""
        if not defs.has(op, self.opset) or (schema := defs.get_schema(op, self.opset)).deprecated:
            raise Unfit
        inputs, attributes, formals = list(given), {}, [formal.name for formal in schema.inputs]
        for name, value in operands.items():
            if value is None:
                continue
            if name in formals:
                inputs += [None] * (formals.index(name) + 1 - len(inputs))
                inputs[formals.index(name)] = value if isinstance(value, Tensor) else self.constant(value)
            elif (name := FORMER_NAMES.get(name, name)) in schema.attributes and not isinstance(value, Tensor):
                value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
                attributes[name] = value[0] if name == "k" else value
            else:
                raise Unfit
        while inputs and inputs[-1] is None:
            inputs.pop()
        if any(value == [] for value in attributes.values()):
            raise Unfit
        names = [self.name("t") for _ in range(outputs)]
        node = helper.make_node(op, [x.name if x else "" for x in inputs], names, **attributes)
        results = self.append(node, [x for x in inputs if x])
        return results[0] if outputs == 1 else results

    def add_foreign(self, op: str, *given: Tensor | None, outputs: Sequence[bool] = (True,), **attributes: Any) -> Any:
        """An operator that ONNX Runtime has and ONNX lacks. `outputs` says of each whether it is there."""
        domain, _, name = op.rpartition(".")
        domain, inputs = domain.removeprefix("ai.onnx"), list(given)
        self.domains += [domain] if domain and domain not in self.domains else []
        while inputs[-1] is None:
            inputs.pop()
        names = [self.name("t") if is_there else "" for is_there in outputs]
        node = helper.make_node(name, [x.name if x else "" for x in inputs], names, domain=domain, **attributes)
        return self.append(node, [x for x in inputs if x])[0]

    def append(self, node: onnx.NodeProto, reads: Sequence[Tensor]) -> list[Tensor]:
        outputs = [name for name in node.output if name]
        reads = list(dict.fromkeys(reads))
        declared = [declaration(x) for x in reads if not x.is_constant]
        stored = [numpy_helper.from_array(x.values[0], x.name) for x in reads if x.is_constant]
        model = self.wrap(
            helper.make_graph(
                [node], "node", declared, [helper.make_empty_tensor_value_info(n) for n in outputs], stored
            )
        )
        try:
            inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph.output
            session = Session(model)
            runs = [session.run({x.name: x.values[i] for x in reads if not x.is_constant}) for i in range(2 * FEEDS)]
        except (RuntimeRefusal, onnx.shape_inference.InferenceError):
            raise Unfit from None
        is_constant = all(x.is_constant for x in reads)
        results = [Tensor(name, list(values), is_constant) for name, *values in zip(outputs, *runs, strict=True)]
        for result, value in zip(results, inferred, strict=True):
            dims = value.type.tensor_type.shape.dim
            if any(
                dim.HasField("dim_value") and dim.dim_value != size
                for dim, size in zip(dims, result.shape, strict=False)
            ):
                raise Unfit  # ONNX and its runtime disagree.
            self._disturb(result, node.op_type)
        self.nodes.append(node)
        self.made += results
        return results

    def _disturb(self, x: Tensor, op: str) -> None:
        """Adds a rounding error, and refuses what has by now made too much of those before it."""
        for feed in range(FEEDS):
            clean, noisy = x.values[feed], x.values[FEEDS + feed]
            if (
                not 0 < clean.size <= MAX_ELEMENTS * (1 + 15 * self.has_long_axis)
                or clean.shape != noisy.shape
                or not (np.abs(clean.astype(float)) < (1e6 if self.has_long_axis else 1e4)).all()
            ):
                raise Unfit
            if x.dtype == np.float32 and op not in EXACT_OPERATORS:
                size = np.abs(clean) + (0.3 * np.abs(clean).max() if op not in ("Mul", "Div") else 0)
                size += 5 * (op in ABSOLUTE_ERRORS)
                noisy = x.values[FEEDS + feed] = np.asarray(
                    noisy + 2e-7 * size * self.rng.choice([-1, 1], clean.shape), x.dtype
                )
            if not errors(noisy, clean)[1].max() < 1e-4:
                raise Unfit

    def rerun(self, x: Tensor) -> None:
        """Takes a tensor's values from the whole model, after its nodes were edited by hand."""
        try:
            case = self.finish()
            del case.model.graph.output[:]
            case.model.graph.output.add(name=x.name)
            session = Session(case.model)
            x.values = [session.run(feed)[-1] for feed in case.feeds] * 2
        except RuntimeRefusal:
            raise Unfit from None

    def require_float32(self) -> None:
        if self.dtype != np.float32:
            raise Unfit

    def attempt(self, generator: Callable[[Net], object], most_nodes: float = math.inf) -> bool:
        """Runs a generator, and leaves no trace of it if it turns out unfit."""
        lists: tuple[list[Any], ...] = (self.inputs, self.constants, self.made, self.nodes)
        lengths = [len(items) for items in lists]
        try:
            generator(self)
            if len(self.nodes) > most_nodes:
                raise Unfit
        except Unfit:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            return False
        return True

    # The result

    def wrap(self, graph: onnx.GraphProto, **header: Any) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(name, 1) for name in self.domains)]
        return helper.make_model(
            graph, ir_version=max(helper.find_min_ir_version_for(opsets, True), 4), opset_imports=opsets, **header
        )

    def keep_only(self, node: onnx.NodeProto) -> None:
        """What it reads of the other nodes becomes its inputs and constants."""
        read = set(reads_of(node))
        operands = [x for x in self.inputs + self.constants + self.made if x.name in read]
        self.inputs, self.constants = [x for x in operands if not x.is_constant], [x for x in operands if x.is_constant]
        self.made, self.nodes = [x for x in self.made if x.name in node.output], [node]

    def finish(self, share_exposed: float = 0.0) -> Case:
        """What nothing reads is an output, and so is a share of the rest."""
        read = {name for node in self.nodes for name in reads_of(node)}
        outputs = [x for x in self.made if x.name not in read or (self.chance(share_exposed) and not x.is_constant)]
        stored = [numpy_helper.from_array(c.values[0], c.name) for c in self.constants if c.name in read]
        as_nodes = self.opset >= 9 and self.chance(0.25)
        nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in stored if as_nodes] + self.nodes
        free = self.free_axes
        inputs = [
            declaration(self.inputs[0], free),
            *(declaration(x, free if x.shape == self.inputs[0].shape else None) for x in self.inputs[1:]),
        ]
        declared = [declaration(x, dict.fromkeys(range(x.ndim)) if free else None) for x in outputs]
        graph = helper.make_graph(nodes, "random", inputs, declared, [] if as_nodes else stored)
        model = self.wrap(graph, producer_name=self.choice("pytorch", "tf2onnx"))
        return Case(model, [{x.name: x.values[feed] for x in self.inputs} for feed in range(FEEDS)])


@dataclass
class Case:
    model: onnx.ModelProto
    feeds: list[dict[str, Array]]

    @property
    def opset(self) -> int:
        return self.model.opset_import[0].version

    def is_valid(self) -> bool:
        """Nodes that are valid one by one can still contradict what is inferred along the whole graph."""
        try:
            if all(node.domain or defs.has(node.op_type, self.opset) for node in self.model.graph.node):
                onnx.checker.check_model(self.model, full_check=True)  # It knows nothing that ONNX Runtime adds.
            Session(self.model)
        except (RuntimeRefusal, onnx.shape_inference.InferenceError):
            return False
        return True

    def __repr__(self) -> str:
        return onnx.printer.to_text(self.model)


def reads_of(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from reads_of(inner)


def declaration(x: Tensor, free_axes: FreeAxes | None = None) -> onnx.ValueInfoProto:
    shape = [(free_axes or {}).get(axis, size) for axis, size in enumerate(x.shape)]
    return helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def fan_in_scale(shape: Sizes) -> float:
    return 1 / math.sqrt(math.prod(shape))
