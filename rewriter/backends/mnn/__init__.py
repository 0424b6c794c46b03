"""MNN 3.6.1 on the CPU in float32. A probe learnt its profile, which was then tidied."""

from pathlib import Path

from rewriter import find_target

TARGETS = (find_target(Path(__file__).with_name("profile.toml")).extended("mnn"),)
