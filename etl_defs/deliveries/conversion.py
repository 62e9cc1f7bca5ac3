"""Gives a file's or a mapping's rows the types of a schema, in one pass, and keeps every cell that does not fit."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from etl_defs.contracts import Column, Schema, convert, infer_types
from etl_defs.database import Database
from etl_defs.deliveries.violations import Says, Test, any_broken, broken_somewhere, failed_tests, showing, texts
from etl_defs.engine.handle import Handle
from etl_defs.engine.sifting import sift
from etl_defs.sql import FAULTS, HIDDEN, literal, quote, tight_decimals
from etl_defs.sql.types import NULL_TYPE

_ROW_FAULT = f"{HIDDEN}row_fault"


@dataclass(frozen=True)
class Converted:
    rows: Handle
    """Those in which every cell fits."""
    total: int
    _failing: str
    _cells: Sequence[Sequence[Test]]

    @property
    def failed(self) -> int:
        return self.total - self.rows.count

    def violations(self, common: Says) -> str:
        return failed_tests(self._failing, self._cells, common)

    def reasons(self, db: Database) -> dict[str, int]:
        """The failed rows by their first fault, without any value."""
        firsts = failed_tests(self._failing, [[test for tests in self._cells for test in tests]], {})
        reason = """coalesce("column", 'row') || ':' || rule"""
        return dict(db.rows(f"SELECT {reason}, count(*) FROM ({firsts}) GROUP BY 1 ORDER BY 2 DESC, 1"))


def convert_rows(
    db: Database,
    query: str,
    schema: Schema,
    *,
    stored: Sequence[str],
    added: Mapping[str, str],
    place: Callable[[str], Says] = lambda name: {},
    labels: Mapping[str, str] | None = None,
    private: Collection[str] = (),
) -> Converted:
    """Checks all but ranges and keys. A row's or cell's fault in `FAULTS` comes before its checks.

    The `stored` columns pass through, and `added` ones are computed from those and `file_row_number` on reading.
    `place` may say where a field came from, and `labels` what messages call it. None quotes a `private` field.
    """
    types = db.columns(query)
    faulty = _faulty_columns(db, query) if FAULTS in types else set()
    if None in faulty:
        query = f"SELECT *, {_fault(None)}.rule AS {_ROW_FAULT} FROM ({query})"
        types[_ROW_FAULT] = "VARCHAR"
    schema = infer_types(schema, db, query)
    typed = {column.name: f"{HIDDEN}typed_{position}" for position, column in enumerate(schema.columns)}
    values: dict[str, str] = {}
    cells = [[_read_fault(None, {})]] if None in faulty else []
    for column in schema.columns:
        name, source = column.name, quote(column.name) if column.name in types else "NULL"
        labelled = replace(column, name=(labels or {}).get(name, name))
        values[typed[name]], checks = convert(labelled, source, types.get(name, NULL_TYPE), typed[name])
        says = {
            **texts(column=name),
            **(showing(name, private=name in private) if name in types else {}),
            **place(name),
        }
        tests = [Test.of(check, says, private=name in private) for check in checks if not check.is_range]
        if name in faulty:
            tests.insert(0, _read_fault(name, says))
        if None in faulty:
            tests = [Test(f"({test.broken}) AND {_ROW_FAULT} IS NULL", test.says) for test in tests]
        cells.append(tests)

    passed, failed, failing = sift(
        db,
        query,
        conversions=values,
        broken=any_broken(cells),
        outputs=typed,
        cells={name: types[name] for name in (*typed, FAULTS, _ROW_FAULT) if name in types},
        carried=stored,
        added=added,
    )
    return Converted(passed, passed.count + failed, failing, broken_somewhere(db, failing, cells) if failed else [])


def types_only(column: Column) -> Column:
    """The column with its spelling, but without its constraints."""
    return replace(column, required=False, enum=None, patterns=(), min_length=None, max_length=None)


def united(db: Database, parts: Sequence[Handle]) -> Handle:
    tight = tight_decimals(part.columns for part in parts)
    query = " UNION ALL BY NAME ".join(f"({part.cast(tight).query})" for part in parts)
    return Handle.of(db, query if parts[1:] else parts[0].query, sum(part.count for part in parts))


def _fault(column: str | None) -> str:
    return f'list_filter({FAULTS}, lambda __fault: __fault."column" IS NOT DISTINCT FROM {literal(column)})[1]'


def _faulty_columns(db: Database, query: str) -> set[str | None]:
    """None stands for a whole row."""
    faults = f"SELECT unnest({FAULTS}) AS fault FROM ({query})"
    return {column for (column,) in db.rows(f'SELECT DISTINCT fault."column" FROM ({faults})')}


def _read_fault(column: str | None, says: Says) -> Test:
    fault = _fault(column)
    return Test(f"{fault} IS NOT NULL", {**says, **{key: f'{fault}."{key}"' for key in ("rule", "value", "message")}})
