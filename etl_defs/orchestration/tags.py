"""The run tags that this package writes or reads."""

PARTITION = "dagster/partition"
PARTITION_RANGE = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")
PARTITION_SET = "dagster/partition_set"
REPOSITORY = ".dagster/repository"
"""A job's Runs and Partitions tabs list only the runs that name its code location here."""
RETRY_STRATEGY = "dagster/retry_strategy"
SCHEDULE = "dagster/schedule_name"

STATUS = "etl/status"
"""`started`, and then the report's status. With several pipelines in a run, the worst."""
HEALTH = "etl/health"
"""`ok`, `warning`, `blocked` or `failed`, and `unknown` until the report is there."""
CONNECTORS = "etl/connectors"
"""On a run that `etl run` or the library starts: `own`, or `replaced` in a preview."""
LAST_ALIVE = "etl/last_alive"
FILE_KEY = "etl/file"
"""On a file sensor's run: a digest of the file's path, size and time of change."""
FILE_PATH = "etl/path"
PERIOD = "etl/period"

DEFAULT_REPOSITORY = "__repository__@etl_defs.definitions"


def status_of(pipeline: str) -> str:
    """The tag for one pipeline's status in an asset job."""
    return f"{STATUS}/{pipeline}"
