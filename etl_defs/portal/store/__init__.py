"""The store: its tables, its files and the queries on them. A process opens it once, before it imports a model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock

from etl_defs.connectors.drivers import driver
from etl_defs.errors import ConfigError

_EXTRA = ("django>=5.2,<5.3", "cheroot", "whitenoise", "dj-database-url")


def open_store() -> None:
    """Sets Django up from the environment, and brings the database up to date.

    Raises:
        ConfigError: The extra `portal` is missing, a setting is faulty, or the database cannot be opened.

    Example:
        open_store()
        from etl_defs.portal import workflow
    """
    for module in ("django", "cheroot", "whitenoise", "dj_database_url"):
        driver(module, "The portal", *_EXTRA)
    if os.environ.get("ETL_PORTAL_DATABASE"):
        driver("psycopg", "PostgreSQL", "psycopg[binary]")
    if os.environ.get("ETL_PORTAL_FILES", "").startswith("s3://"):
        driver("s3fs", "S3")

    import django
    from django.conf import settings
    from django.core.management import call_command
    from django.db import OperationalError

    from etl_defs.portal.settings import django_settings

    if settings.configured:
        if __name__ not in settings.INSTALLED_APPS:
            raise ConfigError("This process has Django settings of its own, so it cannot also open the portal's store.")
        return
    settings.configure(**django_settings())
    django.setup()
    try:
        with FileLock(settings.PORTAL_HOME / "migrate.lock"):
            call_command("migrate", verbosity=0, skip_checks=True)
    except OperationalError as error:
        raise ConfigError(f"The store's database cannot be opened: {error}") from None


@contextmanager
def visiting_store() -> Iterator[None]:
    """Opens the store for a pipeline or a sensor, which must keep no connection between its visits."""
    open_store()
    from django.db import connections

    try:
        yield
    finally:
        connections.close_all()
