import pytest

from tests.connectors.systems import System


@pytest.fixture(params=["postgresql", "mariadb", "mysql", "sqlite", "duckdb"])
def db(request, tmp_path):
    """An empty database of each system that can run here."""
    name = request.param
    if name in ("sqlite", "duckdb"):
        system = System(name, f"{name}:///{tmp_path}/data.{name}")
        system.execute("SELECT 1")
        return system
    return System(name, request.getfixturevalue("postgres_url" if name == "postgresql" else f"{name}_url"))
