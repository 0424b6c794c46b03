import os
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from rewriter.picture import page
from rewriter.picture.modules import MOST_CHILDREN
from rewriter.protos.weights import Span
from rewriter.support.reports import Blocker, Change, RewriteReport

from ..models import parse
from .samples import (
    HOSTILE,
    blocker,
    chain,
    check_report,
    data_of,
    model,
    network,
    node,
    split_network,
    split_report,
    tangle,
)


def drawn(source, report=None, results=()):
    return data_of(page("m.onnx", source, check_report() if report is None else report, results))


def outline(data, item=None):
    """A module is a pair of its label and its children."""
    item = item or data["items"][data["root"]]
    children = [data["items"][slot["item"]] for slot in item["sheet"]["slots"] if "item" in slot]
    inner = [child for child in children if child["kind"] not in ("input", "output")]
    return [(child["label"], outline(data, child)) if "sheet" in child else child["name"] for child in inner]


def statuses(data):
    return {item["name"]: item["status"] for item in data["items"] if "status" in item}


def notable(data):
    return {name: status for name, status in statuses(data).items() if status != "fits"}


def rewrite_report(**more):
    return RewriteReport("npu", "ran", True, (2, 3), (0, 0), None, (13, 13), {}, "rounding", (), None, **more)


@pytest.mark.parametrize(
    "names",
    [
        ["/layers.0/attn/Relu", "/layers.0/attn/Relu_1", "/layers.0/Relu", "/Relu"],
        ["layers.0.attn.relu", "layers.0.attn.relu.1", "layers.0.relu", "relu"],
        ["net/layers.0/attn/Relu", "net/layers.0/attn/Relu_1;net/other/Mul", "net/layers.0/Relu", "net/Relu"],
    ],
    ids=["pytorch", "dotted", "tensorflow"],
)
def test_modules_come_from_names(names):
    assert outline(drawn(chain(names))) == [("layers.0", [("attn", names[:2]), names[2]]), names[3]]


def test_modules_come_from_the_dynamo_exporters_metadata():
    source = chain(["a", "b", "c", "d"])
    scopes = [["", "layers.0", "layers.0.attn"]] * 2 + [["", "layers.0"], [""]]
    for each, scope in zip(source.graph.node, scopes, strict=True):
        each.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str([*scope, "relu"]))
    assert outline(drawn(source)) == [("layers.0", [("attn", ["a", "b"]), "c"]), "d"]


def test_a_module_that_is_entered_twice_comes_twice():
    names = ["/a/0", "/a/1", "/b/2", "/a/3", "/a/4"]
    assert outline(drawn(chain(names))) == [("a", names[:2]), "/b/2", ("a (2)", names[3:])]


def test_a_node_without_a_scope_joins_the_module_around_it():
    names = ["/a/b/0", "Add_1", "/a/c/2", "Add_3", "/d/4"]
    assert outline(drawn(chain(names))) == [("a", names[:3]), *names[3:]]


def test_a_large_module_is_not_hidden_in_a_run():
    names = [f"/{'large/' * (40 <= at < 80)}{at}" for at in range(120)]
    assert ("large", names[40:80]) in outline(drawn(chain(names)))


def test_what_prepares_a_weight_stands_with_its_reader():
    nodes = [node("cast", "Cast", "w", to=1), node("/a/0", "Relu", "x"), node("/b/1", "Add", "/a/0", "cast")]
    source = model(nodes, [numpy_helper.from_array(np.ones(4, np.int8), "w:")])
    assert outline(drawn(source)) == ["/a/0", ("b", ["cast", "/b/1"])]


def test_a_model_without_scopes_is_cut_between_its_blocks():
    nodes = []
    for at in range(20):
        names = [f"Add_{at - 1}" if at else "x", *(f"Relu_{at}_{step}" for step in range(6))]
        nodes += [node(name, "Relu", before) for before, name in pairwise(names)]
        nodes.append(node(f"Add_{at}", "Add", names[0], names[-1]))
    runs = outline(drawn(model(nodes)))
    assert [name for _, names in runs for name in names] == [each.name for each in nodes]
    assert len(runs) > 3 and all(names[-1].startswith("Add") for _, names in runs)
    assert runs[0][0] == "Relu_0_0 … Add_2"


@pytest.mark.parametrize("source", [tangle(300, 5), tangle(300, 300)], ids=["near", "far"])
def test_every_edge_runs_down_from_its_giver_to_its_reader(source):
    items = (data := drawn(source))["items"]

    def ends(sheet, at, side, carried):
        """The boxes that an edge reaches in a slot, through all its ports."""
        if not (inner := items[at := sheet["slots"][at]["item"]].get("sheet")):
            return [at]
        (port,) = [
            n for n, slot in enumerate(inner["slots"]) if slot.get("port") == side and carried in slot["carries"]
        ]
        near, far = ("tail", "head") if side == "entry" else ("head", "tail")
        edges = [edge for edge in inner["edges"] if edge[near] == port and carried in edge["carries"]]
        return [end for edge in edges for end in ends(inner, edge[far], side, carried)]

    found = set()
    for sheet in (item["sheet"] for item in items if "sheet" in item):
        assert sum("item" in slot for slot in sheet["slots"]) <= MOST_CHILDREN
        for edge in sheet["edges"]:
            tail, head = sheet["slots"][edge["tail"]], sheet["slots"][edge["head"]]
            assert tail["row"] < head["row"]
            for carried in edge["carries"] if "item" in tail and "item" in head else ():
                assert ends(sheet, edge["tail"], "exit", carried) == [carried]
                found |= {
                    (items[carried]["gives"][0][0], items[at]["name"])
                    for at in ends(sheet, edge["head"], "entry", carried)
                }
    wanted = {(name, each.name) for each in source.graph.node for name in each.input}
    assert found == wanted | {("Add_299:", "Add_299:")} and data["drawn"] == 302


def test_each_node_has_its_status_and_the_gravest_cause_comes_first():
    data = drawn(*network())
    wanted = {"/head/Erf": "blocked", "/stem/Tanh": "cpu", "/head/Softmax": "mended", "/head/Identity": "changed"}
    assert notable(data) == wanted and len(statuses(data)) == 35
    assert [cause["title"] for cause in data["causes"]] == ["Erf", "Tanh", "Softmax"]
    assert data["verdict"] == {"status": "blocked", "text": "m.onnx does not fit npu, and cannot be rewritten to fit"}


def test_shape_arithmetic_is_one_cause_and_what_is_silently_wrong_leads():
    folding = [blocker(name, "Shape", f"{name} is odd.", mendable=True, rule="fold_constants") for name in "ab"]
    others = [blocker(name, "Cos", mendable=True) for name in "cd"] + [
        blocker("e", "Sin", "?", "silently wrong", mendable=True)
    ]
    causes = drawn(chain(list("abcde")), check_report(*folding, *others))["causes"]
    assert [(cause["title"], len(cause["items"])) for cause in causes] == [
        ("Sin", 1),
        ("Cos", 2),
        ("Shape arithmetic", 2),
    ]


def test_a_cause_may_be_the_model_an_input_a_constant_or_inside_a_branch():
    source = parse(
        """(bool c, float[2] x) => (float[2] y) {
            k = Constant<value = float[2] {1, 2}>() unseen = Constant<value = float[2] {3, 4}>()
            y = If(c) <then_branch = t () => (float[2] a) { a = Add(x, k) }, else_branch = e () => (float[2] b) { b = Neg(unseen) }>
        }"""
    )
    places = [("", "model", "", ""), ("c", "input", "c", ""), ("k", "Constant", "k", "k"), ("a", "Add", "a", "y")]
    blockers = [Blocker(*place[:3], "odd", place[1], "refused", "ran", origin=place[3]) for place in places]
    data = drawn(source, check_report(*blockers))
    assert statuses(data) == dict.fromkeys("cky", "blocked")
    assert {cause["title"]: len(cause["items"]) for cause in data["causes"]}["The whole model"] == 0
    assert "unseen" not in [item.get("name") for item in data["items"]]


def test_a_new_node_on_the_cpu_marks_the_one_that_it_replaces():
    change = Change("mend", ("a",), ("a/1", "a/2"), ("mend",))
    report = rewrite_report(changes=(change,), mended=(blocker("a", "Relu"),), on_cpu=(blocker("a/2", "Relu"),))
    data = drawn(chain(["a", "b"]), report, [chain(["a/1", "a/2", "b"])])
    assert statuses(data) == {"a": "cpu", "b": "fits"}
    assert [cause["status"] for cause in data["items"][1]["causes"]] == ["cpu", "mended"]


def test_an_inserted_node_is_shown_at_its_reader():
    changes = (Change("separate", (), ("between",), ("separate",)), Change("mend", ("b", "d"), ("c",), ("mend",)))
    data = drawn(chain(["a", "b", "d"]), rewrite_report(changes=changes), [chain(["a", "between", "c"])])
    assert [[data["items"][at]["name"] for at in change["items"]] for change in data["changes"]] == [["b"], ["b", "d"]]
    assert [len(change["before"]["items"]) for change in data["changes"]] == [0, 2]


def test_a_backend_that_was_not_run_is_not_promised():
    data = drawn(chain(["a"]), replace(rewrite_report(), evidence="documented"))
    assert data["verdict"]["text"] == "m.onnx was rewritten, and fits npu as far as is documented"


def test_a_split_is_drawn_by_part_and_a_folded_node_goes_with_its_reader():
    data = drawn(*split_network())
    assert outline(data) == [
        ("core1", ["/a/0", "/a/1"]),
        ("between1", ["/a/2"]),
        ("core2", [("a", ["/a/3", "/a/4"]), "/b/5"]),
        ("post", ["/b/6", "/b/7"]),
    ]
    assert notable(data) == {"/a/2": "blocked", "/b/6": "blocked", "/b/7": "cpu"}
    assert [part["cut"] for part in data["parts"].values()][:2] == [[], [["/a/1:", "float32[1, 4], from core1"]]]


def test_parts_stay_whole_and_in_order_where_a_size_was_folded():
    nodes = [node("a", "Relu", "x"), node("s", "Shape", "a"), node("r", "Expand", "x", "s"), node("b", "Relu", "x")]
    nodes.append(node("c", "Sum", "a", "r", "b"))
    cuts = {"pre": ("x", "input"), "core": ("x", "input"), "post": ("r:", "pre")}
    data = drawn(model(nodes), split_report({"pre": ("r",), "core": ("a",), "post": ("b", "c")}, cuts))
    assert outline(data) == [("pre", ["r"]), ("core", ["a", "s"]), ("post", ["b", "c"])]
    assert [slot["row"] for slot in data["items"][data["root"]]["sheet"]["slots"]] == [0, 1, 2, 3, 4]


def test_no_weight_is_read(monkeypatch):
    monkeypatch.setattr(Span, "chunks", lambda *_: pytest.fail("it read external data"))
    outside = TensorProto(name="w:", data_type=1, dims=[4, 2**30], data_location=TensorProto.EXTERNAL)
    outside.external_data.add(key="location", value="missing.bin")
    damaged = TensorProto(name="v:", data_type=1, dims=[2**30], raw_data=b"0")
    small = numpy_helper.from_array(np.float32(0.1), "s:")
    nodes = [node("a", "MatMul", "x", "w"), node("b", "Sum", "a", "v", "s")]
    reads = drawn(model(nodes, [outside, damaged, small]))["items"][2]["reads"]
    assert reads == [
        ["a:", "float32[1, 1073741824]"],
        ["v:", "constant float32[1073741824]"],
        ["s:", "constant float32[] = 0.1"],
    ]


def test_a_model_whose_types_clash_or_that_has_no_node_is_drawn():
    assert statuses(drawn(model([node("a", "Cast", "x", to=7), node("b", "Add", "a", "x")]))) == dict.fromkeys(
        "ab", "fits"
    )
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])
    assert drawn(helper.make_model(helper.make_graph([], "empty", [x], [x])))["drawn"] == 2


def test_a_size_that_is_not_known_reads_the_same_each_time():
    source = model([node("a", "NonZero", "x"), node("b", "Cast", "a", to=1)])
    assert drawn(source)["items"][1]["gives"] == [["a:", "int64[2, ?]"]]


def test_a_hint_is_a_step_to_try_and_no_cause():
    hint = Blocker(
        "", "model", "", "free_dimensions", "Sizes are free.", "refused", "ran", "Fix them.", detail="--dim n=N"
    )
    data = drawn(chain(["a"]), check_report(hint, blocker("a", "Relu"), next_command="rewriter rewrite"))
    assert data["steps"] == ["Sizes are free. Fix them.", "`rewriter rewrite`"] and len(data["causes"]) == 1
    assert data["verdict"]["text"].endswith("once its sizes are fixed")


def test_names_that_are_not_utf8_are_shown():
    source = chain(["/QQ/a", "/QQ/b", "c"])
    source.ParseFromString(source.SerializeToString().replace(b"QQ", b"\xff\xfe"))
    assert ["\\xff\\xfe" in name for name in statuses(drawn(source))] == [True, True, False]


def test_no_name_adds_markup_or_bulk():
    plain, hostile = page("m", chain(["a"]), check_report()), page(HOSTILE[0], chain(HOSTILE), check_report())
    assert hostile.count(b"<") == plain.count(b"<") and len(hostile) < len(plain) + 20_000


def test_the_same_input_gives_the_same_bytes_in_any_process():
    code = (
        "import sys, rewriter.cli; assert 'rewriter.picture' not in sys.modules\n"
        "from rewriter.picture import page; from tests.picture.samples import *\n"
        "sys.stdout.buffer.write(page('m', *network()) + page('m', tangle(150, 20), check_report()))"
    )
    root, environment = Path(__file__).parents[2], {**os.environ, "PYTHONHASHSEED": "1"}
    other = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, cwd=root, env=environment)
    assert other.stdout == page("m", *network()) + page("m", tangle(150, 20), check_report())
