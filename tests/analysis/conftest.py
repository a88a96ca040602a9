import os

import pytest


@pytest.fixture
def seeds():
    """Set ALLOCWATCH_TEST_SEEDS for a longer search."""
    return range(int(os.environ.get("ALLOCWATCH_TEST_SEEDS", "2")))
