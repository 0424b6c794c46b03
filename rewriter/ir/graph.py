"""The graph that the engine edits. Its nodes and values are onnx-graphsurgeon's.

Those classes give the edges in both directions. They are subclassed to compare by identity, and a node
is never unhooked from its inputs, which takes linear time there: it just stops being live.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias
from weakref import ref

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx_graphsurgeon.ir.node import Node as SurgeonNode
from onnx_graphsurgeon.ir.tensor import Variable

from ..protos.schemas import numpy_type, signature
from ..protos.weights import decode, is_external
from ..support.errors import Declined, RuleError
from ..support.memo import Memo
from .dims import Shape, is_static

Array: TypeAlias = NDArray[Any]
Operand: TypeAlias = "Value | Array | np.generic | float"

_MAX_KEPT_ELEMENTS = 1 << 20  # A larger constant stays decoded only while it is used, or weights would be held twice.

_serials = itertools.count()  # Only their order counts, so threads can share them.

# What arithmetic on values builds its nodes with. It is set while a rule runs.
node_builder: ContextVar[Callable[[str, Sequence[Operand]], Value]] = ContextVar("node_builder")


class Value(Variable):
    """A tensor, or a sequence or map that the engine only passes along.

    Inside a rule, arithmetic on values builds nodes. Asking for a type, shape or content that is not
    known declines the rule.
    """

    __setattr__ = object.__setattr__
    __eq__ = object.__eq__
    __hash__ = object.__hash__
    __array_ufunc__ = None  # So that `array * value` comes to `__rmul__`.

    def __init__(self, name: str = "") -> None:
        self.name: str = name
        self.inputs: list[Node] = []  # type: ignore[assignment]
        self.outputs: list[Node] = []  # type: ignore[assignment]
        self.producer: Node | None = None
        self.known_dtype: np.dtype[Any] | None = None
        self.known_shape: Shape | None = None
        self.other_type: onnx.TypeProto | None = None  # Set for what is not a tensor.
        self.stored: onnx.TensorProto | onnx.SparseTensorProto | None = None  # The constant, as the file holds it.
        self.entries: Array | None = None  # The content of a small integer tensor; some of it may be Dims.
        self.holds: np.dtype[Any] | None = None  # For an input that is fed only what this integer type holds.
        self.is_absent = self.is_constant = self.is_output = False
        self.uses = 0  # How many operands of live nodes this is.
        self.facts: dict[object, Any] = {}  # By the analysis that found each.
        self.assumed: dict[object, Any] = {}  # Those of the facts that were told, and cannot be found again.
        self._data: Array | ref[Array] | None = None

    @staticmethod
    def of(data: Array) -> Value:
        value = Value()
        value.is_constant, value._data = True, data
        value.known_dtype, value.known_shape = data.dtype, data.shape
        return value

    def store(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> None:
        """Makes this a constant whose bytes are not decoded until somebody asks."""
        values = tensor.values if isinstance(tensor, onnx.SparseTensorProto) else tensor
        self.is_constant, self.stored = True, tensor
        self.known_dtype, self.known_shape = numpy_type(values.data_type), tuple(tensor.dims)

    def adopt(self, other: Value) -> None:
        """Takes over all that is known about an equal value."""
        self.known_dtype, self.known_shape = other.known_dtype, other.known_shape
        self.other_type, self.entries = other.other_type, other.entries
        if other.is_constant:
            self.is_constant, self.stored, self._data = True, other.stored, other._data

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        if self.known_dtype is None:
            raise Declined("the type of a tensor is not known")
        return self.known_dtype

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        if self.known_shape is None:
            raise Declined("the rank of a tensor is not known")
        return self.known_shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return self.known_shape is not None and is_static(self.known_shape)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape, if no dimension is free."""
        return tuple(map(int, self.shape))

    @property
    def size(self) -> int:
        """The number of elements, if no dimension is free."""
        return math.prod(map(int, self.shape))

    @property
    def data(self) -> Array:
        """The content of a constant."""
        if (data := self._data() if isinstance(self._data, ref) else self._data) is None:
            if self.stored is None:
                raise Declined("an operand is not constant")
            data = decode(self.stored)
            self._data = ref(data) if data.size > _MAX_KEPT_ELEMENTS else data
        return data

    @property
    def is_on_disk(self) -> bool:
        return isinstance(self.stored, onnx.TensorProto) and is_external(self.stored)

    @property
    def is_used(self) -> bool:
        return self.uses > 0 or self.is_output

    @property
    def is_shared(self) -> bool:
        """Whether several nodes read it, or a node and the graph's caller."""
        return len(self.readers) + self.is_output > 1

    @property
    def readers(self) -> list[Node]:
        return [node for node in dict.fromkeys(self.outputs) if node.graph and self in node.inputs]

    def _apply(self, op: str, *operands: Operand) -> Value:
        if (build := node_builder.get(None)) is None:
            raise RuleError("nodes can only be built while a rule is being applied")
        return build(op, operands)

    def __add__(self, other: Operand) -> Value:
        return self._apply("Add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return self._apply("Add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self._apply("Sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self._apply("Sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self._apply("Mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return self._apply("Mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return self._apply("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._apply("Div", other, self)

    def __matmul__(self, other: Operand) -> Value:
        return self._apply("MatMul", self, other)

    def __rmatmul__(self, other: Operand) -> Value:
        return self._apply("MatMul", other, self)

    def __pow__(self, other: Operand) -> Value:
        return self._apply("Pow", self, other)

    def __neg__(self) -> Value:
        return self._apply("Neg", self)

    def __repr__(self) -> str:
        return f"Value({self.name!r}, {self.known_dtype}, {self.known_shape})"

    __str__ = __repr__


class Absent(Value):
    """Holds the place of an optional input or output that was left out."""

    def __init__(self) -> None:
        super().__init__()
        self.is_absent = True


class Node(SurgeonNode):
    """An operator with the operands and the meaning of the newest opset, whatever `opset` it is written in.

    `op` is qualified outside the default domain. `node[name]` is the input or attribute of that name.
    A subgraph stays a proto, and the outer values that it reads follow the node's own inputs.
    """

    __setattr__ = object.__setattr__
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(
        self, op: str, inputs: Sequence[Value], outputs: Sequence[Value], attrs: dict[str, Any], opset: int
    ) -> None:
        # Not by the base class, whose self-synchronizing lists cost more than all else in reading a node.
        self.op: str = op
        self.name: str = ""
        self.attrs: dict[str, Any] = attrs
        self.inputs: list[Value] = list(inputs)  # type: ignore[assignment]
        self.outputs: list[Value] = list(outputs)  # type: ignore[assignment]
        self.output = outputs[0]
        self.captures: tuple[str, ...] = ()  # The names by which its subgraphs read outer values.
        self.opset = opset
        self.body_opset = opset  # The opset of its subgraphs, which are moved on their own.
        self.source: onnx.NodeProto | None = None
        self.is_given = False  # Whether the model has it, or it stands for one that the model has.
        self.is_verbatim = False  # Whether `source` is still how the node is written.
        self.spelt: tuple[int, Any] | None = None  # How it was last spelt, and for which opset.
        self.is_stale = False  # Whether more is known of its inputs than when its outputs were inferred.
        self.lineage: tuple[str, ...] = ()  # The rules that led to it.
        self.origin = ""  # The first output of the main graph's node that it comes from, as the source has it.
        self.serial = next(_serials)
        self.graph: Graph | None = None  # Set while the node is live.
        self.position = 0  # Never less than that of the node before it.
        self.before = self.after = self
        for value in inputs:
            value.outputs.append(self)
        for value in outputs:
            value.inputs.append(self)
            value.producer = self

    @property
    def operands(self) -> list[Value]:
        """The node's own inputs, without what its subgraphs capture."""
        return self.inputs[: -len(self.captures) or None]

    @property
    def captured(self) -> list[Value]:
        return self.inputs[len(self.inputs) - len(self.captures) :]

    @property
    def written_op(self) -> str:
        """The operator as the file spells it, which differs from `op` for those that ONNX renamed."""
        return self.source.op_type if self.source and self.is_verbatim and "." not in self.op else self.op

    @property
    def subgraphs(self) -> dict[str, onnx.GraphProto]:  # type: ignore[override]
        if onnx.GraphProto not in map(type, self.attrs.values()):
            return {}
        return {name: value for name, value in self.attrs.items() if isinstance(value, onnx.GraphProto)}

    def __getitem__(self, name: str) -> Any:
        if name in self.attrs:
            return self.attrs[name]
        newest = signature(self.op)
        if newest is None or name not in newest.inputs:
            return None
        index = newest.inputs.index(name)
        return self.inputs[index] if index < len(self.inputs) and not self.inputs[index].is_absent else None

    def writes(self, attribute: str) -> bool:
        """Whether the file spells the attribute out, rather than leaving it to its default."""
        if self.source and self.is_verbatim:
            return any(written.name == attribute for written in self.source.attribute)
        return attribute in self.attrs

    def needs(self, index: int) -> bool:
        """Whether a replacement has to give this output."""
        if index >= len(self.outputs) or self.outputs[index].is_absent:
            return False
        return self.graph is None or self.outputs[index].is_used

    def __repr__(self) -> str:
        return f"Node({self.op}, {self.name!r})"

    __str__ = __repr__


def next_serial() -> int:
    """Nodes made from now on have a `serial` above this."""
    return next(_serials)


def nodes_behind(values: Iterable[Value | None], since: int = -1) -> list[Node]:
    """The nodes, built aside after `since`, that the values depend on, in an order that can run."""
    found: dict[Node, None] = {}
    pending = [value for value in values if value]
    while pending:
        node = pending.pop().producer
        if node and not node.graph and node.serial > since and node not in found:
            found[node] = None
            pending += node.inputs
    return sorted(found, key=lambda node: node.serial)


class Graph:
    """Nodes in an order that can run. Every edit keeps that order and drops what it leaves unread."""

    def __init__(self, source: onnx.GraphProto, opset: int, memo: Memo) -> None:
        self.source = source
        self.memo = memo  # Shared with the model's other graphs.
        self.opset = opset
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.initializers: dict[Value, None] = {}  # Those of the source that are to be kept.
        self.captures: dict[str, Value] = {}  # In a subgraph: stand-ins for the outer values.
        self.absorbed: dict[str, str] = {}  # For the origin of a node that is gone: that of the one it went with.
        self._ends = Node("", (), [Absent()], {}, opset)

    def __iter__(self) -> Iterator[Node]:
        """Yields each live node, also those put in the place of the one yielded last."""
        node = self._ends.after
        while node is not self._ends:
            if node.graph:
                yield node
            node = node.after

    def insert(self, node: Node, before: Node | None = None) -> None:
        """Makes a node live, at the end unless told otherwise."""
        node.after = before or self._ends
        node.before = node.after.before
        node.before.after = node.after.before = node
        node.graph, node.position = self, node.before.position + (node.after is self._ends)
        for value in node.inputs:
            value.uses += 1

    def forget_facts(self) -> None:
        """What can be proved of a value depends on its neighbours, so it has to be asked anew after edits."""
        for value in (*self.inputs, *self.captures.values(), *(value for node in self for value in node.outputs)):
            value.facts = value.assumed.copy()

    def precedes(self, first: Node, second: Node) -> bool:
        while first.position == second.position and first.after is not self._ends:
            if (first := first.after) is second:
                return True
        return first.position < second.position

    def replace(self, root: Node, results: Sequence[Value | None]) -> list[Node]:
        """Puts what was built aside for `results` in the place of `root`. Returns the new nodes."""
        added = nodes_behind(results)
        follower = root.after
        for node in added:
            self.insert(node, follower)
        for old, new in zip(root.outputs, results, strict=False):
            if new is None or not old.is_used:
                continue
            if old.is_output and not can_be_renamed(new):
                added.append(Node("Identity", [new], [new := Value()], {}, self.opset))
                new.known_dtype, new.known_shape = added[-1].inputs[0].known_dtype, old.known_shape
                added[-1].is_stale = True
                self.insert(added[-1], follower)
            self._redirect(old, new)
        last = next((v.producer for v in results if v and v.producer in added), None)
        if last and root.source and not last.source:
            last.name, last.source, last.is_given = root.name, root.source, root.is_given
        for node in (root, *reversed(added)):
            node.origin = root.origin
            self.remove_if_unread(node)
        return added

    def _redirect(self, old: Value, new: Value) -> None:
        tells_more = new.is_constant or (new.known_dtype, new.known_shape) != (old.known_dtype, old.known_shape)
        for reader in old.readers:
            self.redirect_reader(reader, old, new)
            reader.is_stale |= tells_more or new.entries is not None
        if old.is_output:
            self.hand_over_output(old, new)
        elif not new.name:
            new.name = old.name

    def hand_over_output(self, old: Value, new: Value) -> None:
        self.outputs[:] = [new if value is old else value for value in self.outputs]
        old.is_output, new.is_output = False, True
        old.name, new.name = "", old.name

    def redirect_reader(self, reader: Node, old: Value, new: Value) -> None:
        """Makes one node read `new` wherever it read `old`."""
        while old.uses and old in reader.inputs:
            self.rewire(reader, reader.inputs.index(old), new)

    def rewire(self, reader: Node, index: int, new: Value) -> None:
        old = reader.inputs[index]
        reader.inputs[index], reader.spelt = new, None
        new.outputs.append(reader)
        old.uses, new.uses = old.uses - 1, new.uses + 1
        if old.is_constant and not old.is_used:
            self.initializers.pop(old, None)

    def remove_if_unread(self, node: Node) -> None:
        pending, heir = [node], node.origin
        while pending:
            node = pending.pop()
            if not node.graph or any(value.is_used for value in node.outputs):
                continue
            self.absorbed[node.origin] = heir
            node.before.after, node.after.before, node.graph = node.after, node.before, None
            for value in node.inputs:
                value.uses -= 1
                if value.is_used:
                    continue
                if value.producer:
                    pending.append(value.producer)
                elif value.is_constant:
                    self.initializers.pop(value, None)


def can_be_renamed(value: Value) -> bool:
    """Whether a value can take the name of a graph output, which otherwise needs an Identity."""
    return value.producer is not None and not value.is_output
