"""A logger that gives people plain lines on standard error."""

import logging
import sys

import dagster as dg

_ABOUT_SKIPPED_STEPS = ("Dependencies for step ", "Skipping step ", "op '")


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        meta = getattr(record, "dagster_meta", {})
        message = meta.get("orig_message", record.getMessage())
        is_event = meta.get("dagster_event") or getattr(record, "dagster_event", None)
        if getattr(record, "console", True) and not is_event and not message.startswith(_ABOUT_SKIPPED_STEPS):
            print(message, file=sys.stderr)


@dg.logger(
    {"log_level": dg.Field(str, default_value="INFO")}, description="The nodes' own log, without Dagster's events"
)
def plain_logger(context: dg.InitLoggerContext) -> logging.Logger:
    logger = logging.Logger("etl")
    logger.addHandler(_Lines(context.logger_config["log_level"]))
    return logger


LOGGERS = {"console": dg.colored_console_logger, "plain": plain_logger}
