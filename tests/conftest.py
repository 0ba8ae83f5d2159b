import os

import pytest

# Test processes run side by side, and threads that spin would take each other's cores.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(autouse=True)
def _seeded():
    import torch

    torch.manual_seed(0)
