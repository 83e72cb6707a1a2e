import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of real scans and reference values, which are not ours to commit."""
    folder = os.environ.get("BIDSQC_TEST_DATA")
    if not folder:
        pytest.skip("BIDSQC_TEST_DATA is not set")
    return Path(folder).resolve()
