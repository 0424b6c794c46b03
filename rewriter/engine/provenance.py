"""Which nodes of a result stand for which nodes of its source, and by which rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import onnx

from ..ir.model import read_graph
from ..protos.scopes import all_nodes, fed_inputs, first_output, label, qualified_name
from ..support.reports import FOLDING, Blocker, Change
from .job import Job
from .retyping import RETYPINGS

RESPELLING, AMENDING = "respell_for_opset", "repair_export"  # What changes nodes, and is no rule.


def changes_in(job: Job, source: onnx.ModelProto, result: onnx.ModelProto) -> list[Change]:
    """`result` is the job's graph as it was written, and `source` the model before it was amended or retyped."""
    made: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node, written in zip(job.model.graph, result.graph.node, strict=True):
        made[node.origin].append(written)
    originals, respelt = {label(node): node for node in source.graph.node}, set[str]()
    replaced: dict[str, list[str]] = defaultdict(list)
    for read in job.model.source.graph.node:
        origin, original = first_output(read), originals.get(label(read))
        if original and origin not in job.history and len(made[origin]) == 1 and _is_kept(original, made[origin][0]):
            del made[origin]
        else:
            replaced[origin if made[origin] else _heir(job, origin)] += [label(read)] if original else []
            respelt.update([origin] if original and _is_kept(original, read) else ())
    changes = []
    for origin in dict.fromkeys([*replaced, *made]):
        unruled = FOLDING if not made[origin] else RESPELLING if origin in respelt else job.prelude or AMENDING
        rules = tuple(job.history.get(origin) or [unruled])
        changes.append(Change(rules[0], tuple(replaced[origin]), tuple(map(label, made[origin])), rules))
    return [change for change in changes if change.old or change.new]


def _is_kept(old: onnx.NodeProto, new: onnx.NodeProto) -> bool:
    """Defaults that were written out change nothing."""
    is_alike = (label(old), old.op_type, len(old.input)) == (label(new), new.op_type, len(new.input))
    return is_alike and all(attribute in new.attribute for attribute in old.attribute)


def _heir(job: Job, origin: str) -> str:
    """The node with whose replacement this one went, or else itself."""
    absorbed, passed = job.model.graph.absorbed, {origin}
    while (heir := absorbed.get(origin, origin)) not in passed and FOLDING not in job.history.get(origin, ()):
        passed.add(origin := heir)
    return origin


def in_sequence(earlier: Sequence[Change], later: Sequence[Change]) -> list[Change]:
    """The changes of two rewrites, the second of the first's result, as those of one."""
    merged = dict(enumerate(earlier))
    makers = {name: place for place, change in merged.items() for name in change.new}
    for place, change in enumerate(later, len(earlier)):
        joined = [merged.pop(at) for at in dict.fromkeys(makers[name] for name in change.old if name in makers)]
        old = (*(name for each in joined for name in each.old), *(name for name in change.old if name not in makers))
        kept = [name for each in joined for name in each.new if name not in change.old]
        rules = tuple(dict.fromkeys(rule for each in (*joined, change) for rule in each.rules))
        merged[place] = Change(rules[0], tuple(dict.fromkeys(old)), (*kept, *change.new), rules)
        makers |= dict.fromkeys(kept, place)
    return [change for change in merged.values() if change.old or change.new]


def with_rules(blockers: Iterable[Blocker], job: Job) -> list[Blocker]:
    """Each as mendable, by the rule that replaced its node. None did, if it fits once more is known of its operands."""
    left = {node.origin for node in job.model.graph}
    of_shapes = {node.origin for node in read_graph(job.model.source) if node.output.entries is not None}

    def rule(origin: str) -> str:
        if origin in of_shapes and origin not in left:
            return FOLDING
        if origin in left and origin not in job.history:
            return job.prelude if job.prelude in RETYPINGS else ""
        return next(iter(job.history.get(origin) or job.history.get(_heir(job, origin)) or [FOLDING]))

    return [replace(blocker, mendable=True, rule=blocker.origin and rule(blocker.origin)) for blocker in blockers]


def at_source(blockers: Iterable[Blocker], source: onnx.ModelProto) -> list[Blocker]:
    """A blocker of a node that a rule built is laid on the source's node that it was built for."""
    held = {(label(node), op) for node in all_nodes(source) for op in (node.op_type, qualified_name(node))}
    by_origin = {first_output(node): node for node in source.graph.node}
    traced = []
    for blocker in blockers:
        if (node := by_origin.get(blocker.origin)) and (blocker.node, blocker.op) not in held:
            op = qualified_name(node)
            reason = blocker.reason if op == blocker.op else f"Its replacement needs {blocker.op}. {blocker.reason}"
            detail = blocker.detail if op == blocker.op else ""
            blocker = replace(blocker, node=label(node), op=op, output=blocker.origin, reason=reason, detail=detail)
        traced.append(blocker)
    return list(dict.fromkeys(traced))


def at_inputs(blockers: Iterable[Blocker], converted: onnx.ModelProto, original: onnx.ModelProto) -> list[Blocker]:
    """A blocker of a step that converts an input is laid on that input."""
    inputs, steps = {name: name for name in fed_inputs(converted)}, dict[str, str]()
    for node in converted.graph.node[: len(converted.graph.node) - len(original.graph.node)]:
        if source := inputs.get(node.input[0] if node.input else ""):
            inputs[node.output[0]] = steps[label(node)] = source
    return [
        replace(x, node=steps[x.node], op="input", reason=f"Its conversion needs {x.op}. {x.reason}")
        if x.node in steps
        else x
        for x in blockers
    ]
