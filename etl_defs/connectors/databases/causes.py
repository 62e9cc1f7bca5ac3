"""The kinds of failure into which each system sorts its own error codes."""

from enum import Enum


class Cause(Enum):
    """Why a statement failed, in words that quote nothing."""

    CONSTRAINT = "a constraint is broken"
    VALUE = "a value is not valid"
    MISSING = "a table is missing"
    LOST = "the connection was lost"
    SLOW = "the database did not answer in time"
    BUSY = "another session holds a lock"
    DISK = "the database's disk is full"
    MEMORY = "the database is out of memory"
    OTHER = "of an error that --show-values prints"


PASSING = (Cause.LOST, Cause.SLOW, Cause.BUSY)
REASONS = {Cause.CONSTRAINT: "constraint", Cause.VALUE: "invalid value"}
"""The causes for which records are to blame, each with the reason that they count under."""
