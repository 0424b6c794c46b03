"""`split`: from a request to verified parts and their report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...engine.cuts import WORTH_A_CORE
from ...engine.request import Request
from ...ir.amending import amend
from ...ir.model import FixedInputs
from ...protos.files import ModelFile
from ...protos.scopes import label
from ...running.feeds import FeedSource, read_feed
from ...running.reference import verify_on_runtime
from ...support.errors import UsageError
from ...support.reports import SplitReport, Verification, names_a_core
from ..accepting import accepted, reference_for, with_warning_last
from ..checking import picturing_refusal
from ..picturing import write_page
from ..rewriting import calibrated, keeps_external_data
from .manifest import save_split
from .parts import Split, summarize_parts
from .pinning import CutSizes
from .planning import Plan, Planner


@dataclass(frozen=True)
class Cuts:
    """Where the user wants them: at names, or else around so many cores at most."""

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    cores: int = 1
    sizes: CutSizes = field(default_factory=CutSizes)

    def __post_init__(self) -> None:
        if type(self.cores) is not int or self.cores < 1:
            raise UsageError(f"--cores is a whole number from 1 on, not {self.cores!r}")

    @property
    def are_named(self) -> bool:
        return bool(self.inputs or self.outputs)


def split_file(
    file: ModelFile,
    request: Request,
    cuts: Cuts,
    verify: bool,
    feed: FeedSource | None,
    folder: Path | None,
    page: Path | None = None,
) -> Split:
    if not (cuts.are_named or request.target):
        raise UsageError("nothing says where to cut: pass --target, or --inputs and --outputs")
    request = calibrated(file, request, feed)
    planner = Planner(file, request, cuts.sizes, None if feed is None else read_feed(feed, file.proto, request.fixed))
    with picturing_refusal(file, request, page):
        plan = planner.by_names(cuts.inputs, cuts.outputs) if cuts.are_named else planner.by_target(cuts.cores)
    notices = [*request.notices, *amend(file.proto).notices, *plan.notices, *_on_cores(plan)]
    verification = _verified(file, request, plan, feed, notices) if verify else None
    cores = {role: part for role, part in plan.parts.items() if names_a_core(role)}
    notices += [notice for core in cores.values() if request.target for notice in request.target.notices(core)]
    stem = file.path.stem if file.path else "model"
    report = SplitReport(
        target=request.target.name if request.target else None,
        parts=summarize_parts(plan.parts, stem),
        outputs=tuple(value.name for value in file.proto.graph.output),
        share_in_core=sum(plan.shares[role] for role in cores),
        causes=tuple(plan.causes),
        notices=with_warning_last(dict.fromkeys(notices)),
        verification=verification,
        changes=tuple(plan.changes),
        shares={role: plan.shares.get(role, 0.0) for role in plan.parts},
        nodes=_source_nodes(plan),
    )
    result = Split(plan.parts, report)
    if folder:
        external = {role: keeps_external_data(file, request.target if role in cores else None) for role in plan.parts}
        save_split(result, folder, stem, file, external)
    write_page(page, file, request, report, list(plan.parts.values()))
    return result


def _on_cores(plan: Plan) -> Iterator[str]:
    for role, share in plan.shares.items():
        if names_a_core(role) and share < WORTH_A_CORE:
            cause = "Handing its tensors over may well take longer than the CPU needs for it"
            yield f"The part {role!r} holds only {share:.1%} of the work, and is hardly worth having. {cause}."
    for role, (_, pins) in plan.pinned.items():
        shapes = ", ".join(f"{name!r} as [{', '.join(str(x or '?') for x in sizes)}]" for name, sizes in pins.items())
        yield f"The part {role!r} takes {shapes}. Where other sizes come, pad them or feed them in pieces."


def _verified(
    file: ModelFile, request: Request, plan: Plan, feed: FeedSource | None, notices: list[str]
) -> Verification | None:
    if not (reference := reference_for(file, request, plan.fixed, feed, notices)):
        return None
    parts = dict(plan.parts)
    if plan.pinned and not verify_on_runtime(reference, *parts.values()):
        for role, (core, pins) in plan.pinned.items():
            alone, pinned = ModelFile(core), replace(request, fixed=FixedInputs(pins), rules=())
            if own := reference_for(alone, pinned, pinned.fixed, None, notices):
                accepted(alone, pinned, own, [parts[role]], notices)
                notices.append(f"The part {role!r} was verified on its own, and the chain with it as it was cut out.")
            parts[role] = core
    return accepted(file, replace(request, fixed=plan.fixed), reference, list(parts.values()), notices)


def _source_nodes(plan: Plan) -> dict[str, tuple[str, ...]]:
    stands_for = {name: change.old for change in plan.changes for name in change.new}
    held = {role: map(label, part.graph.node) for role, part in plan.parts.items()}
    return {
        role: tuple(dict.fromkeys(old for name in names for old in stands_for.get(name, [name])))
        for role, names in held.items()
    }
