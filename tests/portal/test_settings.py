import pytest

from etl_defs.errors import ConfigError
from etl_defs.portal.settings import django_settings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ETL_PORTAL_SMTP", "smtps://user:s3cret#1@mail.example.org"),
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
