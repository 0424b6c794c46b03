from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, Phase, settings

from .backends.releases import Releases

# A model comes from one seed, so there is nothing to shrink. `verify --on` finds the node instead.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--networks", type=int, default=0, help="How many random networks each such test runs.")
    parser.addoption("--network-seed", type=int, default=0, help="Draws other random networks.")


@pytest.fixture(scope="session")
def opencv():
    with ExitStack() as stack:
        yield Releases(stack)
