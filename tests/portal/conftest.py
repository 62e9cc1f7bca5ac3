import hashlib
import shutil
import tempfile
import threading
from pathlib import Path

import django
import pytest
from cheroot import wsgi
from django.conf import settings
from django.contrib.auth.hashers import PBKDF2PasswordHasher
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import connections
from django.test import override_settings

import etl_defs.portal
from etl_defs import deliveries
from etl_defs.portal.settings import django_settings
from tests.servers import HOST

AXE = Path(__file__).parents[1] / "node_modules/axe-core/axe.min.js"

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


@pytest.fixture
def store_beside_playwright(monkeypatch):
    """Playwright keeps an event loop in this thread, which Django takes for asynchronous code."""
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")


@pytest.fixture
def site(store_beside_playwright, store):
    """The pages without the workers, so that a delivery stays in the state that a test gives it."""
    server = wsgi.Server((HOST, 0), get_wsgi_application())
    server.prepare()
    threading.Thread(target=server.serve, daemon=True).start()
    url = f"http://{HOST}:{server.bind_addr[1]}"
    with override_settings(ALLOWED_HOSTS=[HOST, "testserver"], PORTAL_URL=url, PORTAL_DEMO_KEY="key"):
        yield url
    server.stop()


@pytest.fixture
def page_of(store_beside_playwright, browser):
    from tests.portal.team import signed_in

    contexts = []

    def page_of(person, url, **options):
        contexts.append(browser.new_context(base_url=url, **options))
        contexts[-1].set_default_timeout(90_000)
        if person:
            name = settings.SESSION_COOKIE_NAME
            contexts[-1].add_cookies([{"name": name, "value": signed_in(person).cookies[name].value, "url": url}])
        return contexts[-1].new_page()

    yield page_of
    for context in contexts:
        context.close()


@pytest.fixture
def audit():
    """Checks the page as it stands, with everything unfolded. The test fails at its end with all that was found."""
    if not AXE.exists():
        pytest.skip("axe-core is not installed: run `npm install --prefix tests --no-package-lock`")
    source, faults = AXE.read_text(), []

    def audit(page):
        folded = page.evaluate_handle("[...document.querySelectorAll('main details:not([open])')]")
        folded.evaluate("folded => folded.forEach((each) => (each.open = true))")
        page.evaluate(source)
        options = {"rules": {"target-size": {"enabled": True}}, "resultTypes": ["violations"]}
        for rule in page.evaluate("options => axe.run(options)", options)["violations"]:
            faults.extend(f"{page.url} {rule['id']}: {node['html'][:150]}" for node in rule["nodes"])
        if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            faults.append(f"{page.url} is wider than the screen")
        folded.evaluate("folded => folded.forEach((each) => (each.open = false))")

    yield audit
    assert not faults, "\n".join(faults)
