"""The models that a backend's TOML files carry."""

from rewriter.workflows.learning.witnesses import built_in_findings, read_witness

FINDINGS = built_in_findings()


def witnesses_of(backend):
    """By the limit's name: the model, and its inputs if it needs special ones."""
    found = {}
    for finding in FINDINGS[backend]:
        if finding.witness:
            model, feeds = read_witness(finding)
            found[finding.name] = model, feeds[0] if finding.inputs else None
    return found
