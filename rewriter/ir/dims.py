"""Lengths that are only known at run time, and arithmetic on them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

from ..errors import Declined, require

Monomial: TypeAlias = tuple[str, ...]

_anonymous = itertools.count()
_FREE = "a dimension is free"
_MAX_SPELLING = 200  # Keeps arithmetic on ever longer expressions from costing quadratic time.


@dataclass(frozen=True)
class Dim:
    """A free dimension: a polynomial in named sizes, such as `4*height`.

    Two of them compare equal only if they are equal for every input. Asking for the number itself
    declines the running rule, so rules need no guards to be safe on free shapes.
    """

    terms: frozenset[tuple[Monomial, int]]

    @staticmethod
    def named(name: str) -> Dim:
        return Dim(frozenset({((name,), 1)}))

    @staticmethod
    def unknown() -> Dim:
        return Dim.named(f"?{next(_anonymous)}")

    @property
    def is_multiple(self) -> bool:
        """Whether this is a whole multiple of one named size."""
        (symbols, _), *others = self.terms
        return not others and len(symbols) == 1 and not symbols[0].startswith(("?", "("))

    def __add__(self, other: Size) -> Size:
        return _polynomial([*self.terms, *_terms(other)])

    def __mul__(self, other: Size) -> Size:
        return _polynomial((tuple(sorted(a + b)), m * n) for a, m in self.terms for b, n in _terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        if isinstance(other, Dim):
            return self._cancel(other)
        whole = _polynomial((symbols, count // other) for symbols, count in self.terms)
        rest = self - whole * other
        return whole + (rest // other if isinstance(rest, int) else Dim.named(f"({rest})//{other}"))

    def __rfloordiv__(self, other: int) -> Size:
        return Dim.unknown()

    def _cancel(self, divisor: Dim) -> Size:
        if self == divisor:
            return 1
        (symbols, count), *others = divisor.terms
        shared = Counter(symbols)
        if others or any(n % count or shared - Counter(own) for own, n in self.terms):
            return Dim.unknown()
        return _polynomial((tuple((Counter(own) - shared).elements()), n // count) for own, n in self.terms)

    def _decline(self, *_: object) -> NoReturn:
        raise Declined(_FREE)

    def __index__(self) -> int:
        self._decline()

    __lt__ = __le__ = __gt__ = __ge__ = __mod__ = __rmod__ = __truediv__ = __rtruediv__ = _decline
    __abs__ = __divmod__ = __rdivmod__ = __pow__ = __rpow__ = _decline

    def __str__(self) -> str:
        return "+".join(
            "*".join([str(count)] * (count != 1 or not symbols) + list(symbols))
            for symbols, count in sorted(self.terms, reverse=True)
        )

    __repr__ = __str__


Size: TypeAlias = int | Dim
Shape: TypeAlias = tuple[Size, ...]


def _terms(size: Size) -> Iterable[tuple[Monomial, int]]:
    if isinstance(size, Dim):
        return size.terms
    require(size == int(size), _FREE)  # A fraction of a length is no length.
    return [((), int(size))]


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Size:
    counts: Counter[Monomial] = Counter()
    for symbols, count in terms:
        counts[symbols] += count
    kept = {symbols: count for symbols, count in counts.items() if count}
    if not any(kept):
        return kept.get((), 0)
    if sum(len(name) for symbols in kept for name in symbols) > _MAX_SPELLING:
        return Dim.unknown()
    return Dim(frozenset(kept.items()))


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def is_static(shape: Iterable[Size]) -> bool:
    return Dim not in map(type, shape)
