import re

import pytest

import rewriter.testing

from .generated_docs import DOCS, PAGES
from .models import parse


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (DOCS / name).read_text("utf-8") == PAGES[name](), "run `python -m tests.generated_docs`"


def test_the_rules_in_the_manual_hold():
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / "rules.md").read_text("utf-8"), re.S)[:1]:
        exec(block, namespace)
    graphs = {
        "expand_hard_swish": "(float[2,3] x) => (y) { y = HardSwish(x) }",
        "merge_transposes": "(float[2,3,4] x) => (y) { t = Transpose<perm = [1, 0, 2]>(x) y = Transpose(t) }",
        "prelu_to_leaky_relu": "(float[2,3] x) => (y) <float[1] s = {0.5}> { y = PRelu(x, s) }",
    }
    for name, graph in graphs.items():
        rewriter.testing.check_rule(namespace[name], parse(graph, 14))
