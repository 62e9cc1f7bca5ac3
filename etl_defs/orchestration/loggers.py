"""A logger that gives people plain lines on standard error."""

import logging
import sys

import dagster as dg


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        meta = getattr(record, "dagster_meta", {})
        if not meta.get("dagster_event") and not getattr(record, "dagster_event", None):
            print(meta.get("orig_message", record.getMessage()), file=sys.stderr)


@dg.logger(
    {"log_level": dg.Field(str, default_value="INFO")}, description="The nodes' own log, without Dagster's events"
)
def plain_logger(context: dg.InitLoggerContext) -> logging.Logger:
    logger = logging.Logger("etl")
    logger.addHandler(_Lines(context.logger_config["log_level"]))
    return logger


LOGGERS = {"console": dg.colored_console_logger, "plain": plain_logger}
