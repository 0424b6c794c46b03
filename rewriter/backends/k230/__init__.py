"""Kendryte's K230, through nncase 2.11 in uint8. Its profile is from a probe and from the importer's source."""

from pathlib import Path

from rewriter import find_target

TARGETS = (find_target(Path(__file__).with_name("profile.toml")).extended("k230"),)
