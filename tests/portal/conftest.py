import hashlib
import shutil
import tempfile
from pathlib import Path

import django
import pytest
from django.conf import settings
from django.contrib.auth.hashers import PBKDF2PasswordHasher
from django.core.management import call_command
from django.db import connections
from django.test import override_settings

import etl_defs.portal
from etl_defs import deliveries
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
def store(project, backend, migrated, monkeypatch):
    """An empty store. Processes that a test starts open the same one."""
    monkeypatch.setattr(PBKDF2PasswordHasher, "iterations", 1)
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


@pytest.fixture(scope="session")
def past_checks():
    return {}


@pytest.fixture
def fresh_checks():
    """For a test that needs each check to run, rather than to come from `past_checks`."""


@pytest.fixture
def team(store, request, monkeypatch, past_checks, tmp_path_factory):
    """Most tests check the same few files. Each distinct check runs once, and its result is copied after that."""
    check_delivery = deliveries.check_delivery

    def remembered(contract, files, *, out, catalogues, on_stage, **options):
        paths = [contract, *catalogues.values(), *(file.path for file in files)]
        contents = [path.exists() and hashlib.sha256(path.read_bytes()).digest() for path in paths]
        previous = options["previous"] and options["previous"].sha256
        key = repr([contents, [(file.role, file.name) for file in files], options | {"previous": previous}])
        if key not in past_checks:
            kept, stages = tmp_path_factory.mktemp("check"), []
            options |= {"out": kept, "catalogues": catalogues, "on_stage": lambda *stage: stages.append(stage)}
            past_checks[key] = check_delivery(contract, files, **options), kept, stages
        result, kept, stages = past_checks[key]
        shutil.copytree(kept, out)
        for stage in stages:
            on_stage(*stage)
        return result

    if "fresh_checks" not in request.fixturenames:
        monkeypatch.setattr(deliveries, "check_delivery", remembered)
    from tests.portal.team import Team

    return Team()


@pytest.fixture
def books(team):
    from tests.portal.books import Books

    return Books(team)
