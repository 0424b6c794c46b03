"""The pipeline for a quantized model: lift, run as for floats, round."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...analysis.precision import Precision
from ...ir.graph import Graph
from ...language.rewriting import Exactness
from ...language.rule_set import RuleSet
from ...support.errors import require
from ..job import FOR_SPEED, REQUANTIZING, Job
from ..pipeline import Pipeline
from ..request import Request
from .lifting import lift
from .rounding import Requantizer

# Each would merge values that have steps of their own, or part what the roundings will.
_LEFT_OUT = FOR_SPEED | {"share_subexpressions", "separate_neighbours"}
_FIRST_OPSET, _FIRST_WITH_AXES = 10, 13


def run_lifted(job: Job, own_rules: RuleSet, request: Request, apply_own_steps: Callable[[Graph], None]) -> None:
    """Declines where the roundings could not be put back."""
    graph = job.model.graph
    assert job.target
    require(not any(node.subgraphs for node in graph))
    job.target = target = replace(job.target, precision=Precision.EIGHT_BITS, preferred_opsets=(None,))
    job.rules, job.disabled = (
        [rule for rule in job.rules if rule.stage not in ("inputs", "tidy")],
        job.disabled | _LEFT_OUT,
    )
    (pipeline := Pipeline(job, target, own_rules, request.opset)).normalize(graph)
    lifted = lift(graph)
    apply_own_steps(graph)
    if pipeline.run(graph):
        has_axes = any(each.grid.axis is not None for each in lifted.roundings.values())
        require(graph.opset >= (_FIRST_WITH_AXES if has_axes else _FIRST_OPSET))
        may_round = request.weakest is Exactness.APPROXIMATE and REQUANTIZING not in job.disabled
        requantizer = Requantizer(job.model, lifted, may_round, request.calibrate)
        requantizer.run()
        if requantizer.has_rounded:
            job.applied[REQUANTIZING], job.exactness = 1, Exactness.APPROXIMATE
        if requantizer.has_guessed:
            job.notices.append("Some new scales come from bounds that may be far too wide. --inputs gives true ranges.")
