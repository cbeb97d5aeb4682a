import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tests.harness import running_server

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=20, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def server():
    with running_server() as client:
        yield client


@pytest.fixture(scope="session")
def portable_server():
    """WebGPU's default limits and the kernels shaped for GPUs, even on a software adapter."""
    with running_server("--portable") as client:
        yield client


@pytest.fixture(params=["server", "portable_server"])
def either_server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def random():
    return np.random.default_rng(0)
