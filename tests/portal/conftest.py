import shutil
import tempfile
from pathlib import Path

import django
import pytest
from django.conf import settings
from django.core.management import call_command
from django.db import connections
from django.test import override_settings

import etl_defs.portal
from etl_defs.portal.settings import django_settings

# The test modules import the models, so Django is set up before they are collected. Each test then gets its own store.
with tempfile.TemporaryDirectory() as _home, pytest.MonkeyPatch.context() as _patch:
    _patch.setenv("ETL_PORTAL_HOME", _home)
    settings.configure(**django_settings())
    django.setup()


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The demo's contract in a project of its own, which is the current folder."""
    root = Path(shutil.copytree(Path(etl_defs.portal.__file__).parent / "demo/project", tmp_path / "project"))
    (root / "pyproject.toml").write_text('[tool.etl]\ncatalogue = ["ledger.yaml"]\n')
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def backend(request, monkeypatch):
    if getattr(request, "param", "local") == "postgres+s3":
        monkeypatch.setenv("ETL_PORTAL_DATABASE", request.getfixturevalue("postgres_url"))
        monkeypatch.setenv("ETL_PORTAL_FILES", request.getfixturevalue("s3_bucket"))


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    """Where the first test leaves a fresh SQLite store for the others to copy."""
    return tmp_path_factory.mktemp("migrated") / "store.sqlite"


@pytest.fixture
def store(project, backend, migrated):
    """An empty store. Processes that a test starts open the same one."""
    chosen = django_settings()
    database = connections.configure_settings(chosen["DATABASES"])["default"]
    connections.settings["default"] = database
    connections["default"] = connections.create_connection("default")
    sqlite = "sqlite" in database["ENGINE"]
    with override_settings(
        **{name: value for name, value in chosen.items() if name.startswith(("PORTAL_", "SECRET_"))},
        ALLOWED_HOSTS=["testserver"],
    ):
        if sqlite and migrated.exists():
            shutil.copy(migrated, database["NAME"])
        else:
            call_command("migrate", verbosity=0, skip_checks=True)
            connections.close_all()
            if sqlite:
                shutil.copy(database["NAME"], migrated)
        yield
    connections.close_all()


@pytest.fixture
def team(store):
    from tests.portal.team import Team

    return Team()
