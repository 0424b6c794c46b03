"""Sophgo's BM1684X, through TPU-MLIR 1.30.2 in float16. Its profile is from a probe and from the importer's source."""

from pathlib import Path

from rewriter import find_target

TARGETS = (find_target(Path(__file__).with_name("profile.toml")).extended("bm1684x"),)
