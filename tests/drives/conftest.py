import pytest
from support import streets


@pytest.fixture(scope="session")
def street():
    return streets.Street(30, seed=5)
