"""The run tags that this package writes or reads."""

PARTITION = "dagster/partition"
SCHEDULE = "dagster/schedule_name"

CONNECTORS = "etl/connectors"
"""On a run that `etl run` or the library starts: `own`, or `replaced` in a preview."""
