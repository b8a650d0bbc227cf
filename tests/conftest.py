import os
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

HAS_GPU = torch.cuda.is_available()
os.environ["GEOMRECON_TRITON"] = "1"
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("GEOMRECON_TEST_DATA")
    if not folder:
        pytest.skip("GEOMRECON_TEST_DATA does not name the folder of outside test data")
    return Path(folder)


@pytest.fixture(params=["tuned", "portable", *(["cuda", "cuda-portable"] if HAS_GPU else [])])
def body(request, monkeypatch):
    """Runs a test once on each kernel body. On CUDA, new tensors are made there by default."""
    monkeypatch.setenv("GEOMRECON_PORTABLE", str(int("portable" in request.param)))
    with torch.device("cuda") if "cuda" in request.param else nullcontext():
        yield request.param
