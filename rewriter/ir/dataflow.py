"""Facts about a value that follow from the same facts about what it is made of."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary, WeakSet

from .graph import Value

Fact = TypeVar("Fact")


class Dataflow(Generic[Fact]):
    """Works out `transfer(value, facts of its producer's inputs)` on demand, once, and without recursion.

    It looks only `through` some operators. Behind the others, the transfer gets no facts.
    """

    def __init__(self, transfer: Callable[[Value, Sequence[Fact]], Fact], through: Container[str]) -> None:
        self._transfer, self._through = transfer, through
        self._facts: WeakKeyDictionary[Value, Fact] = WeakKeyDictionary()
        _instances.add(self)

    def __call__(self, value: Value) -> Fact:
        facts, pending = self._facts, [value]
        while pending:
            top = pending[-1]
            node = top.producer
            sources = node.inputs if node and node.op in self._through and top not in facts else []
            if missing := [source for source in sources if source not in facts]:
                pending += missing
            elif pending.pop() not in facts:
                facts[top] = self._transfer(top, [facts[source] for source in sources])
        return facts[value]


_instances: WeakSet[Dataflow[Any]] = WeakSet()


def forget_facts() -> None:
    """What can be proved depends on how a value is computed, so a target must judge the graph as it now is."""
    for dataflow in list(_instances):
        dataflow._facts = WeakKeyDictionary()
