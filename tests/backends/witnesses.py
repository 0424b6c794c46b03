"""The models that a backend's `limits.toml`, or the files in its `limits/`, carry."""

from pathlib import Path

from rewriter import backends
from rewriter.targets.findings import findings_in
from rewriter.workflows.learning.witnesses import read_witness

FINDINGS = {
    folder.name: [finding for path in paths for finding in findings_in(path)]
    for folder in sorted(Path(*backends.__path__).iterdir())
    if (paths := sorted([*folder.glob("limits.toml"), *folder.glob("limits/*.toml")]))
}


def witnesses_of(backend):
    """By the limit's name: the model, and its inputs if it needs special ones."""
    found = {}
    for finding in FINDINGS[backend]:
        if finding.witness:
            model, feeds = read_witness(finding)
            found[finding.name] = model, feeds[0] if finding.inputs else None
    return found
