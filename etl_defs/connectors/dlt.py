"""A dlt resource as a source. It is iterated without a dlt pipeline, so dlt stores nothing."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime
from functools import partial
from typing import Any

import pyarrow as pa

from etl_defs.connectors.context import Context
from etl_defs.connectors.custom import FunctionSource, Item, function_name
from etl_defs.connectors.databases.watermark import Watermark
from etl_defs.connectors.drivers import driver
from etl_defs.connectors.frames import from_frame
from etl_defs.errors import ConfigError


class DltSource(FunctionSource):
    """Reads a dlt resource, such as one of dlt's REST client, with its paging, authentication and rate limits.

    It needs the extra `dlt`. Nested lists and objects stay in their record. dlt's telemetry is switched off.

    Args:
        resource: The resource, or a function that makes it when a run starts. If that function has a parameter named
            `ctx`, it gets the `Context`.
        watermark: Its column is the path of the resource's incremental cursor. The cursor starts at the watermark
            less the lookback or, without one, at its own initial value.
        retries: How often to start over after a transient fault that dlt has given up on.

    Raises:
        ConfigError: `resource` is neither a dlt resource nor a function.

    Example:
        @dlt.resource
        def tickets(updated=dlt.sources.incremental("updated_at", initial_value="2020-01-01T00:00:00Z")):
            yield from RESTClient(URL).paginate("tickets", params={"since": updated.start_value})

        g.source("tickets", DltSource(tickets, watermark=Watermark("updated_at", g.param("since", datetime, None))))
    """

    def __init__(self, resource: Any, *, watermark: Watermark | None = None, retries: int = 1) -> None:
        os.environ.setdefault("RUNTIME__DLTHUB_TELEMETRY", "false")
        if not callable(resource):
            raise ConfigError("A DltSource takes one dlt resource, such as source.resources[NAME], or a function.")
        super().__init__(resource, watermark=watermark, retries=retries)
        self._resource: Any = resource

    def settings(self) -> dict[str, Any]:
        name = self._resource.name if _is_resource(self._resource) else function_name(self._resource)
        return {"system": "dlt", "resource": name, "watermark": self.watermark and self.watermark.settings()}

    def check(self, params: Mapping[str, Any]) -> None:
        super().check(params)
        driver("dlt", "A DltSource")

    def _opener(self, ctx: Context) -> Callable[[], Iterable[Item]]:
        resource = self._resource if _is_resource(self._resource) else ctx.given_to(self._resource)()
        if not _is_resource(resource):
            raise ConfigError(f"The function must return one dlt resource, not a {type(resource).__name__}.")
        if not self.watermark:
            return lambda: resource
        declared = _declared_cursor(resource)
        cursor = _starting_at(ctx.params[self.watermark.param.name], declared, self.watermark)
        return partial(_read_with, resource, cursor, declared)


def _read_with(resource: Any, cursor: Any, declared: Any) -> Iterator[Item]:
    """The next run must find the resource as it was declared. A copy would not do, since it shares the cursor."""
    try:
        resource.apply_hints(incremental=cursor)
        if cursor.last_value_func is max:
            yield from resource
        else:
            yield from resource.with_name(resource.name).add_map(_as_records)
    finally:
        resource.apply_hints(incremental=declared)


def _as_records(item: Any) -> Any:
    """In a table, dlt can compare a cursor only by its plain `max`."""
    item = from_frame(item)
    return item.to_pylist() if isinstance(item, pa.Table | pa.RecordBatch) else item


def _is_resource(value: object) -> bool:
    return any(kind.__name__ == "DltResource" for kind in type(value).__mro__)


def _starting_at(start: Any, declared: Any, watermark: Watermark) -> Any:
    """The resource's own cursor, set to give every record from `start` on."""
    cursor = declared and declared.copy()
    if cursor is None or cursor.cursor_path != watermark.column:
        has = f'its cursor is "{cursor.cursor_path}"' if cursor else "it has none"
        raise ConfigError(f"The watermark's column \"{watermark.column}\" must be the resource's cursor, but {has}.")
    if cursor.last_value_func is not max:
        raise ConfigError("A watermark only grows, so the cursor's last_value_func must be max.")
    if cursor.lag and watermark.lookback is None:
        raise ConfigError("The cursor's lag needs dlt's own state. Give the Watermark a lookback in its place.")
    if cursor.on_cursor_value_missing == "raise":
        cursor.on_cursor_value_missing = "include"
    cursor.range_start, cursor.lag = "closed", None
    value_type = cursor.get_incremental_value_type()
    if watermark.param.type in (datetime, date) and value_type in (str, Any):
        cursor.last_value_func = _greatest_by(_instant)  # As text, "10:00-05:00" would come before "11:00Z".
        start = start and start.isoformat().replace("+00:00", "Z")
    elif watermark.param.type is not str and value_type is str:
        cursor.last_value_func = _greatest_by(float)
        start = None if start is None else str(start)
    if start is not None:
        cursor.initial_value = start
    return cursor


def _declared_cursor(resource: Any) -> Any:
    """dlt finds a cursor among a function's arguments only once it opens the resource, which reads nothing yet."""
    iter(resource).close()
    cursor = getattr(resource.incremental, "incremental", resource.incremental)
    return cursor and cursor.copy()


def _greatest_by(key: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def greatest(values: Any) -> Any:
        try:
            return max(values, key=key)
        except (TypeError, ValueError):
            return values[0]  # dlt puts the record's own value first. So it passes, and its contract can refuse it.

    return greatest


def _instant(value: object) -> datetime:
    moment = datetime.fromisoformat(str(value))
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
