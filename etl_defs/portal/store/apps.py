"""The store as a Django app."""

from django.apps import AppConfig


class StoreConfig(AppConfig):
    name = "etl_defs.portal.store"
    label = "portal"  # The tables and the record of applied migrations are named after it.
