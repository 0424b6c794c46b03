"""Facts about a value that follow from the same facts about what it is made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from .graph import Value

Fact = TypeVar("Fact")


class Dataflow(Generic[Fact]):
    """Works out `transfer(value, facts of its producer's inputs)` on demand, once, and without recursion."""

    def __init__(self, transfer: Callable[[Value, Sequence[Fact]], Fact]) -> None:
        self._transfer = transfer
        self._facts: WeakKeyDictionary[Value, Fact] = WeakKeyDictionary()

    def __call__(self, value: Value) -> Fact:
        pending = [value]
        while pending:
            top = pending[-1]
            sources = top.producer.inputs if top.producer and top not in self._facts else []
            if missing := [source for source in sources if source not in self._facts]:
                pending += missing
            elif pending.pop() not in self._facts:
                self._facts[top] = self._transfer(top, [self._facts[source] for source in sources])
        return self._facts[value]
