import pytest

from tests.motion.scans import demo_scan


@pytest.fixture(scope="session")
def demo():
    return demo_scan()
