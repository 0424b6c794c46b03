"""What is said of a model that cannot be made to fit, or only by making it slow."""

from __future__ import annotations

from collections.abc import Sequence

from ..engine.cuts import cut_around
from ..engine.job import Job
from ..engine.request import Request
from ..engine.slowdown import slowdown
from ..ir.amending import amend
from ..ir.model import Model
from ..language.rewriting import Exactness
from ..protos.files import ModelFile
from ..protos.versions import default_opset
from ..support.errors import UnsupportedModelError
from ..support.programs import command_line
from ..support.reports import Blocker, explain, some_of


def refusal(
    file: ModelFile, request: Request, blockers: Sequence[Blocker], subject: str = "", offer: str = ""
) -> UnsupportedModelError:
    target = request.target
    goal = target.name if target else f"opset {default_opset(file.proto)}"
    lines = [f"{subject or file.label} does not fit {goal}:", explain(blockers), target.caveat if target else "", offer]
    return UnsupportedModelError("\n".join(filter(None, lines)), blockers)


def split_offer(file: ModelFile, request: Request, blockers: Sequence[Blocker]) -> str:
    if not request.target_source or not any(blocker.node for blocker in blockers):
        return ""
    return f"To run those nodes elsewhere, and the rest on the backend:\n  {_split_command(file, request)}"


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
    return [f"{said} To run that elsewhere, and the rest on the backend:\n  {_split_command(file, request, *cut)}"]


def _split_command(file: ModelFile, request: Request, *cut: str) -> str:
    target = request.target_source or (request.target.name if request.target else "")
    words = ["rewriter", "split", str(file.path or "model.onnx"), "--target", target, *cut]
    for name, shape in request.fixed.shapes.items():
        words += ["--input-shape", f"{name}:{','.join(map(str, shape))}"]
    for name, value in request.fixed.values.items():
        words += ["--input-value", f"{name}={value.tolist()}"]
    words += ["--opset", str(request.opset)] * bool(request.opset)
    words += ["--allow-approximate"] * (request.weakest is Exactness.APPROXIMATE)
    return command_line([*words, "-o", "parts"])
