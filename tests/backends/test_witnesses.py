"""What can be asked of the limits in TOML without a real backend. Each backend's own tests run them."""

from importlib.util import find_spec

import onnx
import pytest

import rewriter
from rewriter.workflows.learning.witnesses import read_witness

from .witnesses import FINDINGS

CASES = {f"{backend}-{finding.name}": (backend, finding) for backend in FINDINGS for finding in FINDINGS[backend]}


@pytest.mark.parametrize(("backend", "finding"), CASES.values(), ids=CASES)
def test_a_limit_has_a_witness_that_exceeds_it_wherever_the_backend_can_be_run(backend, finding):
    assert bool(finding.witness) == bool(find_spec(f"rewriter.backends.{backend}.runner"))
    if finding.witness:
        model, _ = read_witness(finding)
        onnx.checker.check_model(model)
        alone = rewriter.Target(finding.name, limits=finding.limits)
        report = rewriter.check(model, alone)
        assert finding.name in [blocker.limit for blocker in (*report.blockers, *report.on_cpu)]


@pytest.mark.parametrize("backend", FINDINGS)
def test_a_target_has_the_limits_of_its_file_and_names_each_once(backend):
    held = set()
    for target in rewriter.targets():
        if f"rewriter.backends.{backend}" in target.backends:
            names = [name for name, _ in {(limit.name, limit.reason) for limit in target.limits}]
            assert len(set(names)) == len(names)
            held.update(names)
    assert held >= {finding.name for finding in FINDINGS[backend]}
