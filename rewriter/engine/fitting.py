"""The engine's entry: the first attempt that fits, or else all that is in the way."""

from __future__ import annotations

from ..protos.files import ModelFile
from .attempt import Outcome
from .concessions import attempts
from .hints import with_hints
from .provenance import at_inputs, at_source
from .request import Request


def fit(file: ModelFile, request: Request) -> Outcome:
    for outcome in attempts(file, request, in_full=False):
        if not outcome.blockers:
            return outcome
    if outcome.job.gives_up and outcome.job.is_lost:
        *_, outcome = attempts(file, request)
    outcome.blockers = at_source(with_hints(file, request, outcome), file.proto)
    if file.original:
        outcome.blockers = at_inputs(outcome.blockers, file.proto, file.original)
    return outcome
