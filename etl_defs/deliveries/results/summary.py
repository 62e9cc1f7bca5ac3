"""A check's result in a few lines, for a terminal."""

from collections.abc import Iterator

from etl_defs.deliveries.results.model import CheckResult, FileResult, Violation

_SHOWN = 20
_WHO_ACTS = {
    "system": "A step could not run. The organisation must mend that; delivering again will not help.",
    "format": "The files break the agreed format. The provider must mend them.",
    "content": "The data breaks a rule. Whoever owns the figures must mend them.",
    "not_applicable": "A rule needs an optional file or an earlier period, and there is none. Nobody needs to act.",
}


def summary_of(result: CheckResult) -> str:
    return "\n".join(map(printable, _lines(result)))


def printable(line: str) -> str:
    """A delivered value could hold a terminal's escape codes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


def counted(count: int | None, noun: str) -> str:
    return "" if count is None else f"{count:,} {noun}{'s' * (count != 1)}"


def _lines(result: CheckResult) -> Iterator[str]:
    parts = [
        *(("file", _named(file), file.status, counted(file.rows, "row")) for file in result.files),
        *(("transformer", each.name, each.status, counted(each.rows, "row")) for each in result.transformers),
        *(("rule", rule.id, rule.status, counted(rule.violations or None, "violation")) for rule in result.rules),
    ]
    width = max((len(name or "") for _, name, _, _ in parts), default=0)
    for kind, name, status, count in parts:
        yield f"{kind:<11}  {name:<{width}}  {status.lower().replace('_', ' ')}{count and f', {count}'}"
    if parts and result.violations:
        yield ""
    files = {(file.role, file.name): _named(file) for file in result.files}
    yield from (
        violation_line(each, files.get((each.role, each.file), each.file)) for each in result.violations[:_SHOWN]
    )
    if result.violation_count > _SHOWN:
        yield f"... and {result.violation_count - _SHOWN:,} more. --out DIR writes them all."
    yield ""
    found = counted(result.violation_count, "violation") if result.violation_count else "no violations"
    verdict = f"{result.health.upper()} at stage {result.stage}, with {found}."
    yield f"{verdict} {_WHO_ACTS[result.error_class]}" if result.error_class else verdict


def _named(file: FileResult) -> str | None:
    return f'{file.name}, sheet "{file.sheet}"' if file.sheet else file.name or file.role


def violation_line(violation: Violation, file: str | None) -> str:
    """A system error's message has its line, if it has one."""
    place = violation.rule or violation.transformer or violation.role
    if file and violation.class_ != "system":
        place = f"{file}, line {violation.line}" if violation.line else file
    kind = f"{violation.class_} error" if violation.severity == "error" else violation.severity
    return ": ".join(filter(None, [kind, place, violation.message]))
