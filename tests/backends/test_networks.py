"""Random models, rewritten and then run on the real releases. `--networks N` runs N of each kind."""

import pytest
from hypothesis import given, seed, settings

from ..strategies import exotic_networks, free_networks, networks, single_operators
from .checks import LINES, is_fitted
from .releases import releases_of

SINGLE_RELEASES = [
    f"opencv-{release}" for line in ("opencv-4.1", "opencv-4.5") for release in releases_of(line)
]


def share_fitted(strategy, target, count, request, opencv):
    outcomes = []

    @seed(f"{target} {request.config.getoption('--network-seed')}")
    @settings(max_examples=request.config.getoption("--networks") or count, derandomize=False)
    @given(strategy)
    def run(case):
        outcomes.append(is_fitted(case, target, opencv))

    run()
    print(f"{target}: {sum(outcomes)} of {len(outcomes)} fitted, and none wrong")
    return sum(outcomes) / len(outcomes)


@pytest.mark.parametrize("target", LINES + SINGLE_RELEASES)
def test_everyday_networks(target, request, opencv):
    count = 300 if target == "opencv-4.5" else 50 if target in LINES else 15
    share = share_fitted(networks(), target, count, request, opencv)
    assert share >= (0.98 if count == 300 else 0.5)


@pytest.mark.parametrize("target", LINES)
def test_exotic_networks(target, request, opencv):
    assert share_fitted(exotic_networks(), target, 20, request, opencv) > 0


@pytest.mark.parametrize("target", LINES)
def test_networks_with_free_sizes(target, request, opencv):
    assert share_fitted(free_networks(), target, 40, request, opencv) > 0


@pytest.mark.parametrize("target", LINES)
def test_single_operators(target, request, opencv):
    assert share_fitted(single_operators(), target, 200, request, opencv) > 0.5
