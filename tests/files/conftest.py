import pytest

from etl_defs.database import Database
from tests.files.support import Reader


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    with Database(tmp_path_factory.mktemp("scratch")) as db:
        yield db


@pytest.fixture
def read(db, tmp_path):
    return Reader(db, tmp_path)
