"""A check's result in a few lines, for a terminal."""

from collections.abc import Iterator

from etl_defs.deliveries.result import CheckResult, Violation

_SHOWN = 20
_WHO_ACTS = {
    "system": "A step could not run. The organisation must mend that; delivering again will not help.",
    "format": "The files break the agreed format. The provider must mend them.",
    "content": "The data breaks a rule. Whoever owns the figures must mend them.",
    "not_applicable": "A rule could not run, because an optional file was not delivered. Nobody needs to act.",
}


def summary_of(result: CheckResult) -> str:
    """A delivered value could hold a terminal's escape codes, so only printable characters pass."""
    return "\n".join("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in _lines(result))


def _lines(result: CheckResult) -> Iterator[str]:
    parts = [
        *(("file", file.name or file.role, file.status, _counted(file.rows, "row")) for file in result.files),
        *(("transformer", each.name, each.status, _counted(each.rows, "row")) for each in result.transformers),
        *(("rule", rule.id, rule.status, _counted(rule.violations or None, "violation")) for rule in result.rules),
    ]
    width = max((len(name or "") for _, name, _, _ in parts), default=0)
    for kind, name, status, count in parts:
        yield f"{kind:<11}  {name:<{width}}  {status.lower().replace('_', ' ')}{count and f', {count}'}"
    if parts and result.violations:
        yield ""
    yield from map(_told, result.violations[:_SHOWN])
    if result.violation_count > _SHOWN:
        yield f"... and {result.violation_count - _SHOWN:,} more. --out DIR writes them all."
    yield ""
    found = _counted(result.violation_count, "violation") if result.violation_count else "no violations"
    verdict = f"{result.health.upper()} at stage {result.stage}, with {found}."
    yield f"{verdict} {_WHO_ACTS[result.error_class]}" if result.error_class else verdict


def _told(violation: Violation) -> str:
    part = violation.rule or violation.transformer if violation.class_ == "system" or not violation.file else None
    place = ", ".join(
        filter(None, [violation.file or violation.role or part, f"line {violation.line}" if violation.line else None])
    )
    kind = "warning" if violation.severity == "warning" else f"{violation.class_} error"
    return ": ".join(filter(None, [kind, place, violation.message]))


def _counted(count: int | None, noun: str) -> str:
    return "" if count is None else f"{count:,} {noun}{'s' * (count != 1)}"
