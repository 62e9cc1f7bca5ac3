"""What a node does, as plain data. `engine.runners` carries each of these out."""

from etl_defs.graph.steps.base import Step
from etl_defs.graph.steps.catching import BornIn, Budget, Guard, Log, Restore
from etl_defs.graph.steps.endpoints import DeadLetterSink, Read, Write
from etl_defs.graph.steps.keyed import Join, Lookup
from etl_defs.graph.steps.records import Apply, ApplyBatch, Filter, Map, Validate
from etl_defs.graph.steps.tables import GroupBy, Query, Union

__all__ = [
    "Apply",
    "ApplyBatch",
    "BornIn",
    "Budget",
    "DeadLetterSink",
    "Filter",
    "GroupBy",
    "Guard",
    "Join",
    "Log",
    "Lookup",
    "Map",
    "Query",
    "Read",
    "Restore",
    "Step",
    "Union",
    "Validate",
    "Write",
]
