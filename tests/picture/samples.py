"""Small models with reports on them, and the data that a page holds."""

import json
import random
import re

from onnx import TensorProto, helper

from rewriter.support.reports import Blocker, Change, CheckReport, PartSummary, SplitReport, TensorSummary

HOSTILE = [
    "</script><script>window.ran = 1</script>",
    "<img src=x onerror='window.ran = 1'>",
    "<!--<script>",
    '"; $script ${data} \\ &amp;',
    "line\nbreak\x00\x1b[31m\u2028\u202e",
    "__proto__",
    "constructor",
    "w" * 100_000,
    "a/" * 5_000,
]


def node(name, op, *inputs, **attributes):
    """Its output is its name and a colon."""
    return helper.make_node(
        op, [each if each == "x" else f"{each}:" for each in inputs], [f"{name}:"], name, **attributes
    )


def model(nodes, weights=()):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4]) for name in ("x", nodes[-1].output[0]))
    graph = helper.make_graph(nodes, "sample", [x], [y], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])


def chain(names, op="Relu"):
    return model([node(name, op, before) for before, name in zip(["x", *names], names, strict=False)])


def tangle(count, reach):
    """Without scopes. Each node reads the one before it, and one of the `reach` before that."""
    rng, names = random.Random(0), ["x", *(f"Add_{at}" for at in range(count))]
    return model(
        [node(names[at + 1], "Add", names[at], names[rng.randint(max(0, at - reach), at)]) for at in range(count)]
    )


def blocker(name, op, reason="It is too odd.", effect="refused", **more):
    return Blocker(name, op, f"{name}:", "odd", reason, effect, "ran", **more)


def check_report(*blockers, **more):
    return CheckReport("npu", "ran", not blockers, all(each.mendable for each in blockers), blockers, (), **more)


def network():
    """A model with a node of each status, the report on it, and what a rewrite would give."""
    stem = [node("/stem/Relu", "Relu", "x"), node("/stem/Tanh", "Tanh", "/stem/Relu")]
    blocks = [
        node(f"/body/block.{at}/Neg", "Neg", f"/body/block.{at - 1}/Neg" if at else "/stem/Tanh") for at in range(30)
    ]
    softmax = [
        node("/head/Softmax", "Softmax", "/body/block.29/Neg", axis=1),
        node("/head/Identity", "Identity", "/head/Softmax"),
    ]
    exp, total, div = (f"/head/Softmax/{op}" for op in ("Exp", "ReduceSum", "Div"))
    expanded = [node(exp, "Exp", "/body/block.29/Neg"), node(total, "ReduceSum", exp), node(div, "Div", exp, total)]
    report = check_report(
        blocker("/head/Softmax", "Softmax", "The axis must be 0.", "silently wrong", mendable=True, detail="axis = 1"),
        blocker("/head/Erf", "Erf", "It has no Erf.", advice="Split it off."),
        on_cpu=(blocker("/stem/Tanh", "Tanh", "Only the CPU has it.", "left to the CPU"),),
        changes=(
            Change("expand_softmax", ("/head/Softmax",), (exp, total, div), ("expand_softmax",)),
            Change("drop_it", ("/head/Identity",), (), ("drop_it",)),
        ),
    )
    source = model([*stem, *blocks, *softmax, node("/head/Erf", "Erf", "/head/Identity")])
    return source, report, [model([*stem, *blocks, *expanded, node("/head/Erf", "Erf", div)])]


def split_report(nodes, cuts, causes=()):
    """`cuts` gives each role's one input, and the role that makes it."""
    parts = tuple(
        PartSummary(role, f"m_{role}.onnx", 1, (TensorSummary(name, "float32", (1, 4)),), (), {name: maker})
        for role, (name, maker) in cuts.items()
    )
    return SplitReport("npu", parts, (), 0.5, causes, (), None, nodes=nodes)


def split_network():
    nodes = {"core1": ("/a/0", "/a/1"), "between1": ("/a/2",), "core2": ("/a/4", "/b/5"), "post": ("/b/6", "/b/7")}
    cuts = {
        "core1": ("x", "input"),
        "between1": ("/a/1:", "core1"),
        "core2": ("/a/2:", "between1"),
        "post": ("/b/5:", "core2"),
    }
    report = split_report(nodes, cuts, (blocker("/a/2", "Relu"), blocker("/b/6", "Relu")))
    return chain([f"/{'ab'[at > 4]}/{at}" for at in range(8)]), report


def data_of(page):
    return json.loads(re.search(rb'type="application/json">(.*?)</script>', page, re.S)[1])
