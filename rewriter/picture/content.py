"""All that the page shows, as plain data. Items refer to each other by their place in `items`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx

from ..language.library import builtin_passes, builtin_rules
from ..support.reports import FOLDING, Change, PartSummary, SplitReport
from . import wording
from .boxes import Box, Flow, read_flow, type_text
from .findings import Cause, Findings, Report, nodes_by_name
from .layout import sheet
from .modules import MOST_CHILDREN, Item, Module, tree
from .text import counted, shown

_LONGEST_LABEL = 52
_LONGEST_PROSE = 2000
_MOST_OPERANDS = 32


def content(name: str, source: onnx.ModelProto, report: Report, results: Sequence[onnx.ModelProto]) -> dict[str, Any]:
    flow = read_flow(source)
    findings = Findings(flow.boxes, report)
    catalogue = _Catalogue(findings)
    parts = report.parts if isinstance(report, SplitReport) else ()
    _drop_edges_to_earlier_parts(findings.parts, roles := [part.role for part in parts])
    drawn = catalogue.add_boxes(flow, [b for b in flow.boxes if b.kind != "constant" or b in findings.statuses])
    root = catalogue.add_module(tree(drawn, findings.parts, roles))
    for result in _cores_last(parts, results) if report.changes else ():
        catalogue.add_result(read_flow(result))
    changes = [told for change in report.changes if (told := catalogue.describe(change))["items"]]
    rules = {rule for change in changes for rule in change["rules"]}
    rules.update(blocker.rule for cause in findings.causes for blocker in cause.blockers)
    status, verdict = wording.verdict(shown(name, 100), report)
    return {
        "verdict": {"status": status, "text": shown(verdict)},
        "legend": wording.legend(report),
        "facts": [(label, shown(text)) for label, text in wording.facts(report)],
        "notices": ["\n".join(shown(line, _LONGEST_PROSE) for line in each.split("\n")) for each in report.notices],
        "steps": [shown(step, _LONGEST_PROSE) for step in wording.next_steps(report)],
        "causes": [catalogue.add_cause(cause) for cause in findings.causes],
        "changes": changes,
        "identities": _identities(rules - {""}),
        "parts": {part.role: _part(part) for part in parts},
        "drawn": len(drawn),
        "root": root,
        "items": catalogue.items,
    }


def _drop_edges_to_earlier_parts(parts: Mapping[Box, str], roles: list[str]) -> None:
    """They carry only sizes, which the split has folded."""
    for box, role in parts.items():
        box.sources = [each for each in box.sources if roles.index(parts.get(each, role)) <= roles.index(role)]


class _Catalogue:
    def __init__(self, findings: Findings) -> None:
        self.items: list[dict[str, Any]] = []
        self._findings = findings
        self._ids: dict[Item, int] = {}
        self._readers: dict[Box, list[Box]] = defaultdict(list)
        self._new: dict[str, list[Box]] = {}

    def _add(self, item: Item, **fields: object) -> int:
        self._ids[item] = len(self.items)
        self.items.append({key: value for key, value in fields.items() if value})
        return self._ids[item]

    def add_boxes(self, flow: Flow, boxes: list[Box]) -> list[Box]:
        """The edges from all other boxes are left out."""
        kept = set(boxes)
        for box in boxes:
            box.sources = [source for source in box.sources if source in kept]
            for source in box.sources:
                self._readers[source].append(box)
            self._add(
                box,
                kind=box.kind,
                label=shown(box.name if box.kind in ("input", "output") else box.op, _LONGEST_LABEL),
                note=shown(_note(box, flow), _LONGEST_LABEL),
                name=shown(box.name),
                status=self._findings.statuses.get(box),
                attributes=box.attributes,
                reads=_tensors(box.reads, flow.types),
                gives=_tensors(box.gives, flow.types),
            )
        return boxes

    def add_result(self, flow: Flow) -> None:
        self._new |= nodes_by_name(self.add_boxes(flow, [box for box in flow.boxes if box.kind != "constant"]))

    def add_module(self, module: Module) -> int:
        for child in module.children:
            if isinstance(child, Module):
                self.add_module(child)
        kind = "part" if module.is_part else "module"
        return self._add(
            module, kind=kind, label=shown(module.label, _LONGEST_LABEL), sheet=self._sheet(module.children)
        )

    def _sheet(self, items: Sequence[Item], is_bare: bool = False) -> dict[str, Any]:
        return sheet({item: _width(self.items[self._ids[item]], is_bare) for item in items}, self._ids, self._readers)

    def describe(self, change: Change) -> dict[str, Any]:
        """Its `items` are the boxes that it replaces or, if it only inserts nodes, those that read from them."""
        old = [box for box in self._findings.named(change.old) if box in self._ids]
        new = [box for name in dict.fromkeys(change.new) for box in self._new.get(name, ())]
        readers = (each for box in new for reader in self._readers[box] for each in self._findings.original_of(reader))
        return {
            "items": [self._ids[box] for box in old or dict.fromkeys(readers) if box in self._ids],
            "rules": [shown(rule) for rule in dict.fromkeys((change.rule, *change.rules))],
            "isGone": not change.new,
            "outcome": shown(_outcome(old, new, change), _LONGEST_LABEL),
            "before": self._side(old),
            "after": self._side(new),
        }

    def _side(self, boxes: list[Box]) -> dict[str, Any]:
        tally = Counter(shown(box.op, _LONGEST_LABEL) for box in boxes).most_common()
        drawing = self._sheet(boxes, is_bare=True) if 0 < len(boxes) <= MOST_CHILDREN else None
        return {"items": [self._ids[box] for box in boxes], "tally": tally, "sheet": drawing}

    def add_cause(self, cause: Cause) -> dict[str, Any]:
        for box, blocker in cause.boxes.items():
            said = {"reason": blocker.reason, "detail": blocker.detail, "advice": blocker.advice, "rule": blocker.rule}
            said |= {"effect": wording.effect(blocker.effect), "evidence": wording.evidence(blocker)}
            self.items[self._ids[box]].setdefault("causes", []).append({"status": cause.status, **_prose(said)})
        items = sorted(self._ids[box] for box in cause.boxes)
        return {"status": cause.status, "items": items, **_prose(wording.cause_words(cause))}


def _outcome(old: Sequence[Box], new: Sequence[Box], change: Change) -> str:
    """In the few words that fit under an operator's name."""
    if not change.new:
        return "folded" if change.rule == FOLDING else "removed"
    made = new[0].op if len(new) == 1 else counted(len(new or change.new), "node")
    if len(old) == 1:
        return "in another form" if old[0].op == made else f"→ {made}"
    return f"{len(old)} → {made}" if old else f"{made} put before"


def _prose(texts: Mapping[str, str]) -> dict[str, str]:
    return {key: shown(text, _LONGEST_PROSE) for key, text in texts.items()}


def _note(box: Box, flow: Flow) -> str:
    return flow.types.get(box.name, "") if box.kind in ("input", "output") else ""


def _width(item: Mapping[str, Any], is_bare: bool) -> int:
    """A guess in pixels, coarse so that layouts repeat. The page measures the text, and makes room if need be."""
    letters = max(len(item.get("label", "")), len(item.get("note", "")))
    if "sheet" in item:
        letters = max(16, letters + 6)
    elif not is_bare:
        letters = max(letters, 8 if item.get("status") == "fits" else 12) + 3
    return 24 + 15 * -(-letters // 2)


def _tensors(names: Sequence[str], types: Mapping[str, str]) -> list[tuple[str, str]]:
    listed = [(shown(name), shown(types.get(name, ""))) for name in names[:_MOST_OPERANDS]]
    return listed + [(f"and {len(names) - len(listed):,} more", "")] * (len(names) > len(listed))


def _cores_last(parts: Sequence[PartSummary], results: Sequence[onnx.ModelProto]) -> Iterable[onnx.ModelProto]:
    """The other parts come first, so that a core's node wins over one of the same name."""
    if not parts:
        return results
    return [result for _, result in sorted(zip(parts, results, strict=False), key=lambda pair: pair[0].is_core)]


def _identities(wanted: set[str]) -> dict[str, str]:
    steps = (*builtin_rules(), *builtin_passes()) if wanted else ()
    return {step.name: " ".join(step.identity.split()) for step in steps if step.name in wanted}


def _part(part: PartSummary) -> dict[str, Any]:
    crossing = [each for each in part.inputs if part.sources.get(each.name, "input") != "input"]
    return {
        "file": shown(part.file),
        "isCore": part.is_core,
        "cut": [(shown(x.name), shown(f"{type_text(x.type, x.shape)}, from {part.sources[x.name]}")) for x in crossing],
    }
