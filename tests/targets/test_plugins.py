"""A backend that an installed package brings, and a user's rule that waits for a refusal."""

import re
import sys

import pytest

import rewriter
from rewriter import Target, UnsupportedModelError, UsageError, op, rewrite, rule, verify

from ..commands import run
from ..generated_docs import DOCS
from ..models import operators, parse

SWISH = parse("(float[2,3] x) => (y) { y = HardSwish(x) }", 14)
SOFTSIGN = parse("(float[2,3] x) => (y) { y = Softsign(x) }", 14)


@pytest.fixture
def acme(tmp_path, monkeypatch):
    """The backend that the manual shows."""
    (folder := tmp_path / "acme_npu").mkdir()
    for name, code in re.findall(
        r"```python\n# acme_npu/(\S+)\n(.*?)```", (DOCS / "extending.md").read_text("utf-8"), re.S
    ):
        (folder / name).write_text(code)
    (folder / "runner.py").write_text(
        re.findall(r"# acme.py\n(.*?)```", (DOCS / "learning.md").read_text("utf-8"), re.S)[0]
    )
    (tmp_path / "acme_sdk.py").write_text(
        "import onnxruntime\n__version__ = '2.1'\nclass compile(onnxruntime.InferenceSession):\n    operators_on_cpu, cycles = [], 1\n"
    )
    (info := tmp_path / "acme_npu-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-npu\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[rewriter.backends]\nacme = acme_npu\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    yield folder
    sys.modules.pop("acme_npu", None)


def test_its_targets_go_by_name(acme):
    assert "acme-1" in [target.name for target in rewriter.targets()] and "acme-1" in run("targets").output
    assert not rewriter.check(SOFTSIGN, "ACME 1")
    with pytest.raises(UsageError, match="did you mean 'acme-1'"):
        rewriter.find_target("acme-2")


def applied(model, target, **options):
    reports = []
    rewrite(model, target, on_report=reports.append, **options)
    return reports[0].applied


def test_its_rules_serve_only_its_targets(acme, tmp_path):
    (profile := tmp_path / "board.toml").write_text('extends = "acme-1"')
    from acme_npu import ACME

    for target in ("acme-1", profile, ACME):
        assert "softsign_by_abs" in applied(SOFTSIGN, target)
    assert "softsign_by_abs" not in applied(SOFTSIGN, "opencv-4.5")
    assert "softsign_by_abs" not in applied(SOFTSIGN, "acme-1", disable=["softsign_by_abs"])


@pytest.mark.parametrize("name", ["acme", "acme-1"])
def test_its_runner_goes_by_name(acme, name):
    report = verify(SOFTSIGN, rewrite(SOFTSIGN, "acme-1"), on=name)
    assert report and report.backend == "acme 2.1"


def test_a_broken_one_is_named_and_spares_the_built_in_targets(acme):
    (acme / "__init__.py").write_text("1 / 0")
    assert rewrite(SWISH, "opencv-4.5")
    with pytest.raises(UsageError, match=r"entry point 'acme'.*ZeroDivisionError"):
        rewrite(SWISH, "acme-1")


@rule("HardSwish(x)", stage="lower")
def own_hard_swish(x):
    return x * op.Clip(x + 3, 0, 6) / 6


def test_a_lowering_fires_only_on_a_refused_node_and_before_ours():
    assert operators(rewrite(SWISH, "opencv-4.14", rules=[own_hard_swish])) == ["HardSwish"]
    assert "own_hard_swish" in applied(SWISH, Target("t", refused={"HardSwish"}), rules=[own_hard_swish])
    assert "own_hard_swish" in applied(SWISH, None, rules=[own_hard_swish])


def test_every_built_in_pass_can_be_disabled():
    merged = parse("(float[2,3] x) => (y) <float c = {3}> { p = Pow(x, c) y = Mul(p, c) }", 11)
    assert "separate_neighbours" in applied(merged, "opencv-4.5")
    with pytest.raises(UnsupportedModelError, match="inside the power"):
        rewrite(merged, "opencv-4.5", disable=["separate_neighbours"])
    reports = []
    rewrite(SWISH, "opencv-4.5", disable=["bound_integers", "inline_functions"], on_report=reports.append)
    assert "With bound_integers disabled" in reports[0].notices[0]
