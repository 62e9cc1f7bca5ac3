import pytest

from tests.operations.support import Project
from tests.servers import Postgres, running


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as project:
        yield project


@pytest.fixture
def own_postgres():
    """One that the test may stop."""
    yield from running(Postgres())
