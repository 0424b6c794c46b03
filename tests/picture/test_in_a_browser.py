"""The `visit` fixture also holds each page to no requests and no errors."""

from dataclasses import replace

import rewriter
from rewriter.picture import page
from rewriter.support.reports import Change, printable

from ..models import fixture
from .samples import HOSTILE, blocker, chain, check_report, network, split_network, tangle

_OVERLAPS = """() => {
  const faces = [...document.querySelectorAll("#picture .face")].map((face) => face.getBoundingClientRect());
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  return faces.filter((a, at) => faces.slice(0, at).some((b) => meet(a, b))).length;
}"""
_OVERFLOWS = """() => [...document.querySelectorAll("#picture .face ~ text")].filter((text) =>
  text.getBBox().x + text.getBBox().width > text.parentNode.querySelector(".face").getBBox().width).length"""


def box(tab, label, within="#picture"):
    return tab.locator(f"{within} .item").filter(has=tab.locator(f".label:text-is('{label}')"))


def labels(tab, selector):
    return tab.locator(f"{selector} > .label").all_text_contents()


def test_it_opens_on_the_verdict_the_counts_and_the_modules(visit):
    tab = visit(page("net.onnx", *network()))
    assert tab.title() == "net.onnx does not fit npu, and cannot be rewritten to fit"
    counts = ["!1 blocked", "C1 on the CPU", "+1 can be mended", "~1 would change too", "✓31 fits"]
    assert tab.locator("#legend button").all_text_contents() == counts
    assert [labels(tab, f"#picture .module.{status}") for status in ("cpu", "blocked")] == [["stem"], ["head"]]


def test_a_click_opens_a_module_and_another_shows_the_cause_and_the_change(visit):
    tab = visit(page("net.onnx", *network()))
    box(tab, "head").click()
    assert tab.locator("#picture .node:not(.fits) .mark").all_text_contents() == ["+", "~", "!"]
    box(tab, "Softmax").click()
    assert tab.locator("#details .card > *").all_text_contents() == [
        "Wrong numbers, with no error",
        "The axis must be 0.",
        "Here: axis = 1",
        "Seen by running the backend.",
    ]
    assert labels(tab, ".before .item") == ["Softmax"] and labels(tab, ".after .item") == ["Exp", "ReduceSum", "Div"]
    box(tab, "Div", ".after").click()
    assert "/head/Softmax/ReduceSum:" in tab.inner_text("#inspector")
    box(tab, "Identity").click()
    assert "No node" in tab.inner_text(".after")
    box(tab, "head").press("Enter")
    assert box(tab, "Softmax").count() == 0


def test_a_cause_the_legend_and_the_search_lead_to_their_nodes(visit):
    tab = visit(page("net.onnx", *network()))
    tab.click(".cause.blocked")
    assert labels(tab, "#picture .selected") == ["Erf"] and "Split it off." in tab.inner_text("#details")
    tab.click("#legend .cpu")
    assert labels(tab, "#picture .node:not(.faded)") == ["Tanh"]
    tab.fill("#search", "BLOCK.2")
    assert tab.inner_text("#position") == "11 found"
    tab.press("#search", "Enter")
    tab.click("#previous")
    assert tab.inner_text("#position") == "11 of 11" and "/body/block.29/Neg" in tab.inner_text("#details")
    assert 0 < tab.locator("#picture .selected").bounding_box()["y"] < 800
    tab.click("#clear")
    assert tab.locator(".faded").count() == 0


def test_a_split_shows_its_cuts_and_what_crosses_them(visit):
    tab = visit(page("m.onnx", *split_network()))
    assert labels(tab, ".part")[:2] == ["core1: on the backend", "between1: on the CPU"]
    assert tab.locator(".cut").all_text_contents() == [
        f"Cut: 1 tensor into {role}" for role in ("between1", "core2", "post")
    ]
    tab.locator(".cut text").nth(1).click()
    assert tab.locator("#details .tensors > *").all_text_contents() == ["/a/2:", "float32[1, 4], from between1"]


def test_open_modules_make_room_for_what_they_hold(visit):
    source = tangle(200, 9)
    for at, each in enumerate(source.graph.node):
        each.name, each.op_type = f"/{'abc'[at // 7 % 3]}{at // 21}/{at}", "W" * (1 + at % 5 * 6)
        each.input[0] = "x" if at % 7 == 0 else each.input[0]
        each.input[1] = each.input[0] if at % 7 < 6 else each.input[1]
    tab = visit(page("m.onnx", source, check_report()))
    tab.click("#open-all")
    assert tab.locator("#picture .node").count() == 200
    assert tab.evaluate(_OVERLAPS) == tab.evaluate(_OVERFLOWS) == 0


def test_hostile_names_stay_text(visit):
    source = chain([f"/{name}/{step}" for name in HOSTILE for step in (name, "b")])
    for each, name in zip(source.graph.node[::2], HOSTILE, strict=True):
        each.op_type = name
        each.attribute.add(name=name, type=3, s=name.encode())
    marked = [(each.name, each.op_type) for each in source.graph.node[::2]]
    blockers = [blocker(name, op, op, op, detail=op, advice=op, rule=op) for name, op in marked]
    changes = tuple(Change(op, (name,), (name,), (op,)) for name, op in marked)
    report = replace(check_report(*blockers, changes=changes), target=HOSTILE[1], notices=tuple(HOSTILE))
    tab = visit(page(HOSTILE[0], source, report, [source]))
    assert HOSTILE[0] in tab.inner_text("h1") and HOSTILE[1] in tab.title()
    for at, name in enumerate(HOSTILE):
        tab.locator(".cause").nth(at).click()
        assert printable(name)[:100] in tab.inner_text("#details .card")
        assert printable(name)[:20] in tab.text_content("#picture .selected .label")
        assert tab.evaluate("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 2]
    assert tab.evaluate("document.documentElement.scrollWidth") == 1280


def test_the_policy_stops_what_would_get_past_the_escaping(browser, tmp_path):
    (tmp_path / "beside.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>')
    injected = page("m", chain(["a"]), check_report()).replace(
        b"<body>", b"<body><script>ran = 1</script><img src=beside.svg>"
    )
    tab, found = browser.new_page(), []
    for name, text in (("with", injected), ("without", injected.replace(b"Content-Security-Policy", b"nothing"))):
        (path := tmp_path / f"{name}.html").write_bytes(text)
        tab.goto(path.as_uri())
        found.append(tab.evaluate("[window.ran, document.images[0].naturalWidth]"))
    assert found == [[None, 0], [1, 9]]


def test_five_thousand_nodes_in_one_scope_are_drawn_a_few_at_a_time(visit):
    names = [f"Add_{at}" for at in range(5000)]
    report = check_report(*(blocker(name, "Add") for name in names[::2]))
    tab = visit(page("m.onnx", tangle(5000, 0), report))
    assert tab.inner_text("#legend .blocked b") == "2,500" and tab.locator("#picture .item").count() < 30
    tab.fill("#search", "Add_4320")
    tab.press("#search", "Enter")
    assert "It is too odd." in tab.inner_text("#details") and tab.locator("#picture .item").count() < 100
    tab.click("#open-all")
    assert tab.locator("#picture .node").count() == 5000


def test_a_real_rewrite_shows_the_rule_and_its_identity(visit, tmp_path):
    reports = []
    rewriter.rewrite(fixture("yolov3"), "opencv-4.5", html=(path := tmp_path / "yolov3.html"), on_report=reports.append)
    tab = visit(path.read_bytes())
    assert tab.title() == "yolov3.onnxtxt was rewritten, and fits opencv-4.5"
    tab.locator(".cause", has=tab.locator("b:text-is('Conv')")).first.click()
    name = tab.inner_text("#details h2 + p")
    (change,) = [change for change in reports[0].changes if name in change.old]
    (rule,) = [rule for rule in rewriter.rules() if rule.name == change.rule]
    assert " ".join(rule.identity.replace("`", "").split()) in tab.inner_text("#details")
    assert "SAME_LOWER" in tab.inner_text("#inspector section:first-child")
    assert tab.locator(".after .item").count() == len(change.new)
