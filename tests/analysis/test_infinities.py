from rewriter.analysis.infinities import may_be_infinite
from rewriter.ir.model import read_graph

from ..models import parse


def test_a_bounded_value_overflows_by_a_huge_factor():
    body = "t = Tanh(x) once = Mul(t, huge) twice = Mul(once, huge)"
    graph = read_graph(parse(f"(float[3] x) => (once, twice) <float huge = {{1e22}}> {{ {body} }}"))
    assert [may_be_infinite(y) for y in graph.outputs] == [False, True]
