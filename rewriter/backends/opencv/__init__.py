"""OpenCV's `dnn` module on the CPU, as the `opencv-python-headless` wheels have it.

The family is described once. A target is the operators that all its releases have, and the limits
that hold in any of them.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rewriter import Evidence, Target
from rewriter.authoring import Release, limits_from, limits_in, parse_release, prices_from, spell_release

from . import (
    arithmetic,
    files,
    free_sizes,
    fusion,
    idioms,
    indexing,
    layout,
    numerics,
    resizing,
    sequences,
    tensors,
    windows,
)
from .calling import calling_advice, with_leading_axes_taken_off
from .folding import folding_in
from .operators import operators_in

_RUN = "4.1.0 4.1.1 4.2.0 4.5.1 4.5.2 4.5.3 4.5.4 4.5.5 4.6.0 4.7.0 4.8.1 4.10.0 4.14.0 5.1.0"
RELEASES = [parse_release(text) for text in _RUN.split()]
_SPECIFIC = (arithmetic, layout, indexing, sequences, windows, resizing, numerics, free_sizes, fusion, idioms)
_TABLES = sorted(Path(__file__).with_name("limits").glob("*.toml"))
_PRICES = {path.stem: prices_from(path) for path in Path(__file__).with_name("prices").glob("*.toml")}
LIMITS = (
    *(limit for module in (files, tensors) for limit in limits_in(vars(module))),
    *(limit for path in _TABLES for limit in limits_from(path)),
    *(limit for module in _SPECIFIC for limit in limits_in(vars(module))),
)


def _preferred_opsets(oldest: Release) -> tuple[int | None, ...]:
    """An old importer reads only old forms: the last Clip with attributes is in 10, the first linear Resize in 11."""
    return (8,) if oldest < (4, 5) else (10, 11) if oldest < (4, 7) else (None, 13, 11)


def _target(name: Release, releases: Sequence[Release]) -> Target:
    oldest = releases[0]
    return Target(
        name=f"opencv-{spell_release(name)}",
        description=f"OpenCV {', '.join(map(spell_release, releases))}",
        evidence=Evidence.RAN,
        operators=frozenset.intersection(*map(operators_in, releases)),
        limits=tuple(limit for limit in LIMITS if any(map(limit.holds_in, releases))),
        preferred_opsets=_preferred_opsets(oldest),
        ignores_overrides=True,
        exact_integers=2**24 if oldest < (5,) else None,
        advice=partial(calling_advice, oldest),
        folds=folding_in(oldest),
        prices=_PRICES["4.5" if oldest < (4, 10) else "4.14" if oldest < (5,) else "5.1"],
    )


_NAMES = sorted({*RELEASES, *(release[:2] for release in RELEASES)})
_BY_RELEASE = {name: _target(name, [r for r in RELEASES if r[: len(name)] == name]) for name in _NAMES}
TARGETS = tuple(_BY_RELEASE.values())
adapt_for_runner = with_leading_axes_taken_off


def nearest_target(name: str) -> Target | None:
    """For a release that has not been run: the nearest that has, which says so. A tie goes to the older."""
    if not (match := re.fullmatch(r"opencv-(\d+\.\d+(?:\.\d+)?)(?:\.\d+)?", name)):
        return None
    asked = parse_release(match[1])
    if asked in _BY_RELEASE:  # A wheel's version, such as 4.5.5.64.
        return _BY_RELEASE[asked]

    def distance(known: Release) -> int:
        return abs(sum((a - b) * 1000 ** (2 - place) for place, (a, b) in enumerate(zip(asked, known, strict=False))))

    is_line_known = asked[:2] in _BY_RELEASE
    target = _BY_RELEASE[min((known for known in _NAMES if len(known) == 2 + is_line_known), key=distance)]
    caveat = f"{name} has not been run, so {target.name} stands in for it. Check with `rewriter verify --on opencv`."
    return replace(target, caveat=caveat)
