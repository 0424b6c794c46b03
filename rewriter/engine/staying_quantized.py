"""Chooses the attempt at a quantized model that keeps most of it in integers, and says where floats begin."""

from __future__ import annotations

import math
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from ..analysis.quantization import DEQUANTIZE, QUANTIZE, count_steps, float_steps
from ..ir.model import read_graph
from ..language.rewriting import Exactness
from ..protos.files import ModelFile
from ..protos.quantization import is_quantized
from ..support.errors import Declined
from ..support.reports import some_of
from .attempt import Outcome, attempt
from .job import Liberty
from .request import ANY_BACKEND, Request


def kept_quantized(file: ModelFile, request: Request, plain: Outcome) -> Outcome:
    """Of that and the outcomes with the roundings lifted, the one with the fewest float steps."""
    target = request.target or ANY_BACKEND
    if not (is_quantized(file.proto) and target.has(QUANTIZE) and target.has(DEQUANTIZE)):
        return plain
    if not (plain.proto or plain.blockers or request.rules) or (plain.job.gives_up and plain.job.is_lost):
        return plain
    before, best = count_steps(read_graph(file.proto))[1], plain
    # Rules that keep every bit cannot tip a rounding, so they go first.
    for weakest in dict.fromkeys((Exactness.EXACT, request.weakest)):
        if best.proto and _float_steps(best) <= before and not request.rules:
            break
        with suppress(Declined):
            lifted = attempt(file, replace(request, weakest=weakest, gives_up=True), liberties=Liberty.LIFTING)
            is_changed = lifted.job.applied.keys() & {rule.name for rule in request.rules} - best.job.applied.keys()
            best = lifted if lifted.proto and (_float_steps(lifted) < _float_steps(best) or is_changed) else best
    if best.proto and _float_steps(best) > before:
        best.job.notices.append(_where_floats_begin(best, file, request))
    return best


def _float_steps(outcome: Outcome) -> float:
    return math.inf if outcome.blockers else count_steps(outcome.job.model.graph)[1]


def _where_floats_begin(outcome: Outcome, file: ModelFile, request: Request) -> str:
    source = read_graph(file.proto)
    old, new = (Counter(node.origin for node in float_steps(graph)) for graph in (source, outcome.job.model.graph))
    nodes = [node for node in source if new[node.origin] > old[node.origin]]
    named = "; ".join(
        f"{op} {some_of([n.name or n.output.name for n in nodes if n.op == op])}"
        for op in dict.fromkeys(n.op for n in nodes)
    )
    said = f"It does not stay quantized: {new.total() - old.total()} more operators compute in floats, for {named}."
    if request.weakest is not Exactness.APPROXIMATE:
        return f"{said} --allow-approximate lets them be rounded."
    return said if request.calibrate else f"{said} --inputs gives ranges for their scales."
