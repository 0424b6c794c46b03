"""Lengths that are only known at run time, and arithmetic on them."""

from __future__ import annotations

import ast
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

from ..support.errors import Declined, require

Monomial: TypeAlias = tuple[str, ...]

_anonymous = itertools.count()
_FREE = "a dimension is free"
_MAX_SPELLING = 200  # Keeps arithmetic on ever longer expressions from costing quadratic time.
_OPERATORS: dict[type, Callable[[Any, Any], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


class _Derived(str):
    """The name of a size that follows from others, but is no polynomial in them."""

    function: Callable[..., Size]
    operands: tuple[Size, ...]
    least: float


@dataclass(frozen=True)
class Dim:
    """A free dimension: a polynomial in named sizes, such as `4*height`.

    `a == b` means provably equal, so `a != b` proves nothing: ask `provably_different`. `<` and its kin
    answer where the bounds decide. Otherwise they decline the running rule, as does asking for the number.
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
        return not others and len(symbols) == 1 and not isinstance(symbols[0], _Derived) and symbols[0][0] != "?"

    @property
    def least(self) -> float:
        """A bound from below, which may be -inf."""
        return bounds(self)[0]

    def at(self, sizes: Mapping[Size, int]) -> Size:
        """With these numbers for some of its named sizes."""

        def value_of(symbol: str) -> Size:
            if (own := Dim.named(symbol)) in sizes or not isinstance(symbol, _Derived):
                return sizes.get(own, own)
            return symbol.function(*(size.at(sizes) if isinstance(size, Dim) else size for size in symbol.operands))

        return sum(count * product(map(value_of, symbols)) for symbols, count in self.terms)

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
            quotient, remainder = self.divided_by(other)
            return quotient if remainder == 0 else Dim.unknown()
        whole = _polynomial((symbols, count // other) for symbols, count in self.terms)
        rest = self - whole * other
        if isinstance(rest, int):
            return whole + rest // other
        least = low // other if other > 0 and (low := rest.least) >= 0 else -math.inf
        return whole + _derived(f"({rest})//{other}", operator.floordiv, (rest, other), least)

    def __rfloordiv__(self, other: int) -> Size:
        return Dim.unknown()

    def divided_by(self, divisor: Dim) -> tuple[Size, Size]:
        """The polynomials q and r of `q * divisor + r`, where r has no term that the divisor's highest goes into."""
        symbols, count = max(divisor.terms, key=_degree)
        quotient: Size = 0
        rest: Size = self
        shared = Counter(symbols)
        while terms := [(own, n) for own, n in _terms(rest) if not n % count and not shared - Counter(own)]:
            own, n = max(terms, key=_degree)
            part = _polynomial([(tuple((Counter(own) - shared).elements()), n // count)])
            quotient, rest = quotient + part, rest - part * divisor
        return quotient, rest

    def _decline(self, *_: object) -> NoReturn:
        raise Declined(_FREE)

    def __index__(self) -> int:
        self._decline()

    def __gt__(self, other: Size) -> bool:
        low, high = bounds(self - other)
        require(low > 0 or high <= 0, _FREE)
        return low > 0

    def __ge__(self, other: Size) -> bool:
        return not self < other

    def __lt__(self, other: Size) -> bool:
        return -self > -other

    def __le__(self, other: Size) -> bool:
        return not self > other

    __mod__ = __rmod__ = __truediv__ = __rtruediv__ = _decline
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


def _degree(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0]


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


def _derived(name: str, function: Callable[..., Size], operands: Iterable[Size], least: float) -> Size:
    symbol = _Derived(name)
    symbol.function, symbol.operands, symbol.least = function, tuple(operands), least
    return _polynomial([((symbol,), 1)])


def _operands(size: Size, function: Callable[..., Size]) -> tuple[Size, ...]:
    """What the function made the size of, or else the size itself."""
    match list(_terms(size)):
        case [((_Derived() as symbol,), 1)] if symbol.function is function:
            return symbol.operands
    return (size,)


def _combined(
    name: str,
    function: Callable[..., Size],
    sizes: Iterable[Size],
    hides: Callable[[Size, Size], bool],
    least: Callable[[list[float]], float],
) -> Size:
    """For a function that minds neither order nor repeats. A size that another one hides is left out."""
    kept: list[Size] = []
    for size in sorted({operand for given in sizes for operand in _operands(given, function)}, key=str):
        if not any(hides(other, size) for other in kept):
            kept = [*(other for other in kept if not hides(size, other)), size]
    if len(kept) == 1:
        return kept[0]
    return _derived(f"{name}({','.join(map(str, kept))})", function, kept, least([bounds(size)[0] for size in kept]))


def smallest(*sizes: Size) -> Size:
    return _combined("min", smallest, sizes, lambda a, b: bounds(b - a)[0] >= 0, min)


def largest(*sizes: Size) -> Size:
    return _combined("max", largest, sizes, lambda a, b: bounds(a - b)[0] >= 0, max)


def _least(symbol: str) -> float:
    """What is fed is taken to hold something. A size that nothing is known of may be 0."""
    if isinstance(symbol, _Derived):
        return symbol.least if symbol.least >= 0 else -math.inf
    return 0 if symbol.startswith("?") else 1


def bounds(size: Size) -> tuple[float, float]:
    """The least and the most that it can be."""
    low = high = 0.0
    for symbols, count in _terms(size):
        leasts = [_least(symbol) for symbol in symbols]
        least = -math.inf if -math.inf in leasts else math.prod(leasts)
        ends = sorted((count * least, count * math.inf if symbols else count))
        low, high = low + ends[0], high + ends[1]
    return low, high


def provably_equal(a: Size, b: Size) -> bool:
    return a == b


def provably_different(a: Size, b: Size) -> bool:
    """By their bounds, as n + 1 and 1, or by a remainder, as 2 * n and 3."""
    (low, high), terms = bounds(a - b), dict(_terms(a - b))
    offset = terms.pop((), 0)
    return low > 0 or high < 0 or bool(terms and offset % math.gcd(*terms.values()))


def parse_size(text: str, known: Mapping[str, Size]) -> Size | None:
    """A name such as `past + seq`, if it is made of known names and whole numbers."""

    def value_of(tree: ast.expr) -> Size:
        match tree:
            case ast.Name(id=name) if name in known:
                return known[name]
            case ast.Constant(value=int(number)):
                return number
            case ast.BinOp() if type(tree.op) in _OPERATORS:
                return _OPERATORS[type(tree.op)](value_of(tree.left), value_of(tree.right))
        raise ValueError

    try:
        return value_of(ast.parse(text.strip(), mode="eval").body) if len(text) <= _MAX_SPELLING else None
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def is_static(shape: Iterable[Size]) -> bool:
    return Dim not in map(type, shape)


def broadcast(*sizes: Size) -> Size:
    """Of sizes that are each 1 or the result. So one that cannot be 1 is the result."""
    if fixed := [size for size in sizes if isinstance(size, int) and size != 1]:
        return fixed[0]
    if len(free := set(sizes) - {1}) <= 1:
        return free.pop() if free else 1
    return _combined("broadcast", broadcast, free, _prevails, lambda leasts: max(leasts) if min(leasts) >= 1 else 0)


def _prevails(a: Size, b: Size) -> bool:
    """Whether b is 1 wherever a is, as is a table that is cut to at most a's length."""
    caps = _operands(b, smallest)
    return provably_different(a, 1) or (a in caps and all(bounds(cap)[0] >= 1 for cap in caps if cap != a))


def is_stretched(own: Size, whole: Size) -> bool:
    """Whether broadcasting repeats an axis. Declines if that depends on a free size, which may be 1 or the whole."""
    require(own in (1, whole), _FREE)
    return own != whole
