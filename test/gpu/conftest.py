import pytest
from harness import Host


def pytest_configure(config):
    config.addinivalue_line("markers", "alone: needs the whole card, so no other test may run")


@pytest.fixture
def host():
    with Host() as fresh:
        yield fresh
