"""What is said of a model that cannot be made to fit, or only by making it slow, and the command to try next."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..engine.attempt import Outcome
from ..engine.cuts import WORTH_A_CORE, Load, blamed_nodes, cut_around, rough_shares
from ..engine.job import Job
from ..engine.request import Request
from ..engine.slowdown import slowdown
from ..ir.amending import amend
from ..ir.model import Model
from ..protos.files import ModelFile
from ..protos.versions import default_opset
from ..support.causes import summary
from ..support.errors import UnsupportedModelError
from ..support.programs import command_line
from ..support.reports import Blocker, needs_only_sizes, some_of
from .measuring import load_at, measured_shapes


def refusal(
    file: ModelFile, request: Request, blockers: Sequence[Blocker], subject: str = "", offer: str = ""
) -> UnsupportedModelError:
    target = request.target
    goal = target.name if target else f"opset {default_opset(file.proto)}"
    caveat = target.caveat if target and not needs_only_sizes(blockers) else ""
    lines = [f"{subject or file.label} does not fit {goal}:", summary(blockers), caveat, offer]
    return UnsupportedModelError("\n".join(filter(None, lines)), blockers)


def next_command(file: ModelFile, request: Request, outcome: Outcome) -> str:
    """A rewrite, with the options that are known to make the model fit. Or else a split, if that is worth it."""
    options = next((blocker.detail for blocker in outcome.blockers if not blocker.node and blocker.detail), "")
    if outcome.blockers and not options:
        return _worthwhile_split(file, request, outcome)
    path = file.path or Path("model.onnx")
    output = command_line(["-o", str(path.with_name(f"{path.stem}.fitted.onnx"))])
    return " ".join(filter(None, [_command("rewrite", file, request), options, output]))


def split_offer(file: ModelFile, request: Request, outcome: Outcome) -> str:
    if not request.target_source or needs_only_sizes(outcome.blockers):
        return ""
    if command := _worthwhile_split(file, request, outcome):
        return f"To run those nodes elsewhere, and the rest on the backend:\n  {command}"
    return "Too little of its work fits for a part to be worth running there." * any(x.node for x in outcome.blockers)


def _worthwhile_split(file: ModelFile, request: Request, outcome: Outcome) -> str:
    if not any(blocker.node for blocker in outcome.blockers):
        return ""
    model = Model(outcome.job.model.source, outcome.fixed)
    unfit = set(blamed_nodes(model.graph, outcome.blockers))
    shares = rough_shares(model.graph, unfit, Load.of(model.graph))
    if shares and shares[0] < WORTH_A_CORE and (shapes := measured_shapes(model, None, outcome.fixed.values)):
        shares = rough_shares(model.graph, unfit, load_at(model.source, shapes))
    if not (cores := sum(share >= WORTH_A_CORE for share in shares)):
        return ""
    return _command("split", file, request, *["--cores", str(cores)] * (cores > 1), "-o", "parts")


def slowdown_notice(file: ModelFile, request: Request, job: Job) -> list[str]:
    if not request.target or not (found := slowdown(job.load_before, job.model.graph, request.target)):
        return []
    factor, origins = found
    graph = Model(amend(file.proto).proto, request.fixed).graph
    if not (nodes := [node for node in graph if node.output.name in origins]):
        return []
    named = f"{nodes[0].op} {some_of([node.name or node.output.name for node in nodes if node.op == nodes[0].op])}"
    said = f"The result may take {float(f'{factor:.1g}'):,.0f} times as long as the original would, mostly for {named}."
    if not (cut := cut_around(graph, nodes)):
        return [f"{said} The model has little else, so a split cannot help."]
    command = _command("split", file, request, *cut, "-o", "parts")
    return [f"{said} To run that elsewhere, and the rest on the backend:\n  {command}"]


def _command(name: str, file: ModelFile, request: Request, *more: str) -> str:
    target = request.target_source or (request.target.name if request.target else "")
    return command_line(["rewriter", name, str(file.path or "model.onnx"), "--target", target, *request.options, *more])
