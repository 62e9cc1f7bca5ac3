import pytest

from tests.operations.support import Project


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as project:
        yield project
