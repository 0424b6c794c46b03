import re

import pytest

import rewriter.testing

from .generated_docs import DOCS, PAGES
from .models import operators, parse


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (DOCS / name).read_text("utf-8") == PAGES[name](), "run `python -m tests.generated_docs`"


def test_the_rules_in_the_manual_hold():
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / "rules.md").read_text("utf-8"), re.S):
        exec(block, namespace)
    namespace["test_expand_gate"]()
    assert "Sigmoid" in operators(namespace["fitted"])
    graphs = {
        "expand_hard_swish": "(float[2,3] x) => (y) { y = HardSwish(x) }",
        "merge_transposes": "(float[2,3,4] x) => (y) { t = Transpose<perm = [1, 0, 2]>(x) y = Transpose(t) }",
        "prelu_to_leaky_relu": "(float[2,3] x) => (y) <float[1] s = {0.5}> { y = PRelu(x, s) }",
    }
    for name, graph in graphs.items():
        rewriter.testing.check_rule(namespace[name], parse(graph, 14))


@pytest.mark.parametrize("page", [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, _, anchor in re.findall(r"\]\((?!http)([^)#]*)(#([^)]*))?\)", page.read_text("utf-8")):
        headings = re.findall(r"^#+ (.*)", (page.parent / name if name else page).read_text("utf-8"), re.M)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
