"""Rewrites a model for what is known so far, so that our own lowerings are tried on the backend too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random

import onnx

from ...drawing.net import Case
from ...engine.fitting import fit
from ...engine.request import Request
from ...protos.files import ModelFile
from ...running.feeds import feed_for
from ...support.reports import Blocker
from ...targets.registry import steps_for
from ...targets.target import Target
from .sketch import MALFORMED
from .trials import Trial, trials

Draw = Callable[[Random], Case]

_MAX_NODES = 1000  # Of a rewritten model that is still run.
_SHARE_AT_FIRST_OPSET = 0.7


@dataclass(frozen=True)
class Fitting:
    case: Case
    trial: Trial | None = None  # None if there is nothing to run.
    blockers: Sequence[Blocker] = ()

    @property
    def has_changed(self) -> bool:
        return not self.trial or self.trial.model is not self.case.model


def fitted(target: Target, random: Random, case: Case) -> Fitting:
    """Weighing the target's opsets takes longer than the rewrite, so one is drawn. Over time, that tries them all."""
    opsets = target.preferred_opsets
    drawn = opsets[0] if random.random() < _SHARE_AT_FIRST_OPSET else random.choice(opsets)
    try:
        for tried in dict.fromkeys([(drawn,), opsets]):
            request = Request(replace(target, preferred_opsets=tried), backend_steps=steps_for(target))
            if not (outcome := fit(ModelFile(case.model), request)).blockers:
                return Fitting(case, None if outcome.fixed.shapes else _trial(outcome.proto or case.model, case))
    except MALFORMED:
        return Fitting(case)
    return Fitting(case, None, outcome.blockers)


def drawn_and_fitted(target: Target, random: Random, draw: Draw) -> Fitting:
    return fitted(target, random, draw(random))


def _trial(model: onnx.ModelProto, case: Case) -> Trial | None:
    is_small = len(model.graph.node) <= _MAX_NODES
    return trials([(model, [feed_for(model, feed) for feed in case.feeds])])[0] if is_small else None
