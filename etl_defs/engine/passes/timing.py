"""Divides the time of a pass among those who had work in it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from etl_defs.engine.passes.query import STOP

READING, WRITING = -1, -2
"""They stand beside the numbers of the stages."""

_VERDICT = re.compile(rf"{STOP}_(\d+)")


def work_by_stage(profile: Mapping[str, Any]) -> defaultdict[int, float]:
    """The seconds of DuckDB's operators. Those up to the one that gives a stage's verdict belong to that stage."""
    work: defaultdict[int, float] = defaultdict(float)
    last, unclaimed = READING, 0.0
    for operator in reversed(list(_main_line(profile))):
        unclaimed += operator.get("timing", 0)
        verdicts = _VERDICT.findall(str(operator.get("extra_info", {}).get("Projections")))
        number = max(map(int, verdicts), default=READING)
        if number > last or not operator.get("children"):
            work[number] += unclaimed
            last, unclaimed = number, 0.0
    work[WRITING] += unclaimed
    return work


def _main_line(profile: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """From the result down to the scan, leaving out the right side of each join."""
    operators = profile.get("operator", [])
    while operators:
        yield operators[0]
        operators = operators[0].get("children", [])
