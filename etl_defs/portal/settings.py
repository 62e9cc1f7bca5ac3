"""Django's settings, made from the `ETL_PORTAL_*` environment variables."""

import os
import secrets
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit
from zoneinfo import available_timezones

import dj_database_url
from filelock import FileLock

from etl_defs.catalogue import Catalogue
from etl_defs.errors import ConfigError, nearest

ADDRESS = "address"
_DEFAULT_URL = "http://127.0.0.1:8000"
_SHORTEST_SECRET = 32
_FEWEST_SECRET_CHARACTERS = 8  # Different ones.

_FIXED = {
    "INSTALLED_APPS": [
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django.contrib.humanize",
        "django.contrib.messages",
        "django.contrib.sessions",
        "django.contrib.staticfiles",
        "etl_defs.portal.store",
        "etl_defs.portal.web",
    ],
    "MIDDLEWARE": [
        "django.middleware.security.SecurityMiddleware",
        "whitenoise.middleware.WhiteNoiseMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        # These three come before the CSRF check, which reads the request's body.
        "etl_defs.portal.web.submissions.LoginRequired",
        "etl_defs.portal.web.middleware.RequestPolicy",
        "etl_defs.portal.web.uploads.ReceiveUploads",
        "django.middleware.csrf.CsrfViewMiddleware",
    ],
    "TEMPLATES": [
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {
                "builtins": [
                    "django.contrib.humanize.templatetags.humanize",
                    "django.templatetags.static",
                    "etl_defs.portal.web.tags",
                ],
                "context_processors": [
                    "django.contrib.auth.context_processors.auth",
                    "django.contrib.messages.context_processors.messages",
                    "django.template.context_processors.request",
                    "etl_defs.portal.web.tags.workspace",
                ],
            },
        }
    ],
    "ROOT_URLCONF": "etl_defs.portal.web.urls",
    "DEFAULT_AUTO_FIELD": "django.db.models.BigAutoField",
    "AUTH_USER_MODEL": "portal.Person",
    "AUTH_PASSWORD_VALIDATORS": [
        {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
        {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
        {"NAME": "django.contrib.auth.password_validation.NumericPasswordValidator"},
    ],
    "LOGIN_URL": "sign-in",
    "LOGIN_REDIRECT_URL": "deliveries",
    "LOGOUT_REDIRECT_URL": "sign-in",
    "SESSION_COOKIE_NAME": "etl_session",
    "CSRF_COOKIE_NAME": "etl_csrf",
    "CSRF_FAILURE_VIEW": "etl_defs.portal.web.error_pages.stale_form",
    "MESSAGE_STORAGE": "django.contrib.messages.storage.session.SessionStorage",
    "FILE_UPLOAD_HANDLERS": ["etl_defs.portal.web.uploads.ToDisk"],
    "STATIC_URL": "/static/",
    "WHITENOISE_USE_FINDERS": True,
    "USE_I18N": False,
    "LANGUAGE_CODE": "en-gb",
    "EMAIL_TIMEOUT": 120,
    "LOGGING": {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"dated": {"format": "%(asctime)s %(levelname)s %(message)s"}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "dated"}},
        "loggers": {
            "django": {"handlers": ["stderr"], "level": "ERROR", "propagate": False},
            "django.security.DisallowedHost": {"level": "CRITICAL"},  # The page says what to do.
            "etl_defs.portal": {"handlers": ["stderr"], "level": "INFO", "propagate": False},
        },
    },
}


def django_settings() -> dict[str, Any]:
    """Reads the environment, and makes the portal's home folder and secret if there are none."""
    home = _home()
    return {
        **_FIXED,
        **_address((_variable("URL") or _last_address(home)).rstrip("/")),
        **_mail(_variable("SMTP")),
        "DEFAULT_FROM_EMAIL": _variable("MAIL_FROM", "deliveries@localhost"),
        "SECRET_KEY": _secret(_variable("SECRET"), home / "secret"),
        "DATABASES": {"default": _database(_variable("DATABASE"), home)},
        "TIME_ZONE": _time_zone(_variable("TIME_ZONE", "UTC")),
        "PORTAL_HOME": home,
        "PORTAL_FILES": _files(_variable("FILES", str(home / "files"))),
        "PORTAL_WORKERS": _number("WORKERS", 2),
        "PORTAL_DEMO_KEY": None,
    }


def _variable(name: str, default: str = "") -> str:
    return os.environ.get(f"ETL_PORTAL_{name}") or default


def _number(name: str, default: int) -> int:
    text = _variable(name, str(default))
    if not text.isdecimal() or not int(text):
        raise ConfigError(f'ETL_PORTAL_{name} must be a whole number above zero, not "{text}".')
    return int(text)


def _home() -> Path:
    try:
        root = Catalogue.find().root
    except ConfigError:
        root = Path.cwd()  # The pages say what is wrong with the project.
    home = Path(_variable("HOME") or root / "portal-data").resolve()
    try:
        if not home.is_dir():
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            (home / ".gitignore").write_text("*\n")
    except OSError as error:
        raise ConfigError(f"Cannot make the folder {home}: {error.strerror}. Set ETL_PORTAL_HOME.") from None
    return home


def _files(place: str) -> str:
    if "://" in place and not place.startswith(("s3://", "file://")):
        raise ConfigError("ETL_PORTAL_FILES must be a folder, or start with s3://.")
    return place


def _split(name: str, url: str) -> tuple[SplitResult, int | None]:
    """A URL's parts and its port. Python's own error could quote a password."""
    try:
        parts = urlsplit(url)
        return parts, parts.port
    except ValueError:
        raise ConfigError(f"ETL_PORTAL_{name} has a faulty host or port, or a password to percent-encode.") from None


def _secret(given: str, stored: Path) -> str:
    secret = given or _stored_secret(stored)
    if len(secret) < _SHORTEST_SECRET or len(set(secret)) < _FEWEST_SECRET_CHARACTERS:
        raise ConfigError(
            f"{'ETL_PORTAL_SECRET' if given else stored} is too easy to guess. It needs at least {_SHORTEST_SECRET} "
            "random characters, such as those that `openssl rand -hex 32` prints."
        )
    return secret


def _stored_secret(path: Path) -> str:
    with FileLock(f"{path}.lock"):
        path.touch(mode=0o600)
        if not path.read_text():
            path.write_text(secrets.token_urlsafe(50))
        return path.read_text()


def _last_address(home: Path) -> str:
    """Where the server last ran, so that the links of commands and of the inbox's mail lead there."""
    return ((home / ADDRESS).is_file() and (home / ADDRESS).read_text().strip()) or _DEFAULT_URL


def _address(url: str) -> dict[str, Any]:
    parts, _ = _split("URL", url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path:
        raise ConfigError(f'ETL_PORTAL_URL must look like https://deliveries.example.org, with no path, not "{url}".')
    secure = parts.scheme == "https"
    return {
        "PORTAL_URL": url,
        "ALLOWED_HOSTS": [parts.hostname, "localhost", "127.0.0.1", "[::1]"],
        "CSRF_TRUSTED_ORIGINS": [url],
        "SESSION_COOKIE_SECURE": secure,
        "CSRF_COOKIE_SECURE": secure,
    }


def _database(url: str, home: Path) -> dict[str, Any]:
    if not url:
        # An immediate transaction takes the write lock at its start, which stands in for SELECT FOR UPDATE.
        options = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": "PRAGMA journal_mode = WAL"}
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": home / "store.sqlite", "OPTIONS": options}
    if not url.startswith(("postgresql://", "postgres://")):
        raise ConfigError("ETL_PORTAL_DATABASE must start with postgresql://. Leave it unset to use SQLite.")
    try:
        return dict(dj_database_url.parse(url, conn_max_age=60, conn_health_checks=True))
    except ValueError:
        raise ConfigError("ETL_PORTAL_DATABASE is not a valid URL. Percent-encode its name and password.") from None


def _mail(url: str) -> dict[str, Any]:
    if not url:
        return {"EMAIL_HOST": ""}
    ports = {"smtp": 25, "smtp+starttls": 587, "smtps": 465}
    parts, port = _split("SMTP", url)
    if parts.scheme not in ports or not parts.hostname:
        raise ConfigError("ETL_PORTAL_SMTP must start with smtps://, smtp+starttls:// or smtp://, and name a host.")
    if parts.scheme == "smtp" and parts.password and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ConfigError("ETL_PORTAL_SMTP would send its password unencrypted. Use smtps:// or smtp+starttls://.")
    return {
        "EMAIL_HOST": parts.hostname,
        "EMAIL_PORT": port or ports[parts.scheme],
        "EMAIL_HOST_USER": unquote(parts.username or ""),
        "EMAIL_HOST_PASSWORD": unquote(parts.password or ""),
        "EMAIL_USE_SSL": parts.scheme == "smtps",
        "EMAIL_USE_TLS": parts.scheme == "smtp+starttls",
    }


def _time_zone(name: str) -> str:
    if name != "UTC" and name not in (known := available_timezones()):
        raise ConfigError(f'ETL_PORTAL_TIME_ZONE: there is no time zone "{name}". {nearest(name, sorted(known))}')
    return name
