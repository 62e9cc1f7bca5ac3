import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from django.db import OperationalError
from django.db.utils import ConnectionHandler

from etl_defs.errors import ConfigError
from etl_defs.portal.settings import django_settings
from tests.portal.certificates import Certificate
from tests.servers import HOST, Postgres, running


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ETL_PORTAL_SMTP", "smtps://user:s3cret#1@mail.example.org"),
        ("ETL_PORTAL_SMTP", "smtp://user:s3cret@mail.example.org"),
        ("ETL_PORTAL_URL", "https://deliveries.example.org:port"),
        ("ETL_PORTAL_HOME", "ledger.yaml"),
        ("ETL_PORTAL_FILES", "s4://bucket"),
    ],
)
def test_a_faulty_setting_is_named_without_its_password(project, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=name) as raised:
        django_settings()
    assert "s3cret" not in raised.value.message


@pytest.mark.parametrize("secret", ["x", "s3cret-but-short", "s3cret" * 20])
def test_a_secret_that_can_be_guessed_is_refused(project, monkeypatch, secret):
    django_settings()
    (project / "portal-data/secret").write_text(secret)
    with pytest.raises(ConfigError, match="portal-data/secret is too easy to guess"):
        django_settings()
    monkeypatch.setenv("ETL_PORTAL_SECRET", secret)
    with pytest.raises(ConfigError, match="ETL_PORTAL_SECRET is too easy to guess") as raised:
        django_settings()
    assert "s3cret" not in raised.value.message
    monkeypatch.setenv("ETL_PORTAL_SECRET", "0123456789abcdef" * 2)
    assert django_settings()["SECRET_KEY"] == "0123456789abcdef" * 2


@pytest.fixture(scope="module")
def postgres_with_tls():
    class WithTls(Postgres):
        def set_up(self):
            super().set_up()
            self.certificate = Certificate(self.folder / "data")
            if self.account:
                shutil.chown(self.certificate.key, self.account)

    yield from running(WithTls(ssl="on"))


@pytest.mark.slow
def test_the_manuals_database_url_verifies_the_certificate(project, monkeypatch, tmp_path, postgres_with_tls):
    manual = (Path(__file__).parents[2] / "docs/portal-operations.md").read_text()
    [options] = re.findall(r"^ETL_PORTAL_DATABASE=.*(\?.*sslrootcert=)", manual, re.M)

    def connect(authority, host=HOST):
        monkeypatch.setenv("ETL_PORTAL_DATABASE", f"{postgres_with_tls.url().replace(HOST, host)}{options}{authority}")
        with closing(ConnectionHandler(django_settings()["DATABASES"])["default"]) as connection:
            connection.ensure_connection()

    connect(postgres_with_tls.certificate.path)
    with pytest.raises(OperationalError, match="certificate verify failed"):
        connect(Certificate(tmp_path / "other").path)
    with pytest.raises(OperationalError, match="does not match host name"):
        connect(postgres_with_tls.certificate.path, "localhost")
