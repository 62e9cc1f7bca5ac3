"""Finds the rows that repeat a key. A key with a null in it matches nothing, as in SQL."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from etl_defs.database import Database, Staged
from etl_defs.engine.failures.queries import Split, error_sql, failures_of
from etl_defs.engine.failures.raw import as_json
from etl_defs.engine.handle import Handle
from etl_defs.errors import EtlError
from etl_defs.spool import Spool
from etl_defs.sql import HIDDEN, any_of, literal, names, quote

Key = tuple[str, ...]

FIRST = f"{HIDDEN}first"
_POSITION = f"{HIDDEN}position"


def complete(key: Sequence[str]) -> str:
    """Whether no part of the key is null."""
    return " AND ".join(f"{quote(name)} IS NOT NULL" for name in key)


def repeated_values(db: Database, query: str, keys: Sequence[Key]) -> dict[Key, Staged]:
    """Each key that repeats in these rows, with the values that do."""
    found = {}
    for key in keys:
        values = f"SELECT {names(key)} FROM ({query}) WHERE {complete(key)}"
        # Running numbers prove that they are unique without a hash table, and other keys soon show that they are none.
        descents = f"SELECT ({names(key)}) <= lag(({names(key)})) OVER () AS descends FROM ({values})"
        if db.rows(f"FROM ({descents}) WHERE descends LIMIT 1"):
            found[key] = db.stage(f"{values} GROUP BY ALL HAVING count(*) > 1")
    return {key: values for key, values in found.items() if values.count}


def duplicates(query: str, key: Key, repeated: Staged, order: str, place: str) -> str:
    """The rows that come after another with their key, in `order`. `FIRST` is the expression `place` of that other."""
    return f"""
        SELECT *, first_value({place}) OVER same AS {FIRST}
        FROM ({query}) SEMI JOIN ({repeated.query}) USING ({names(key)})
        WINDOW same AS (PARTITION BY {names(key)} ORDER BY {order}) QUALIFY row_number() OVER same > 1
    """


def split_duplicates(db: Database, records: Handle, repeated: Mapping[Key, Staged], kind: type[EtlError]) -> Split:
    """A record fails if an earlier one that passed has the same value in any of the keys."""
    numbered = db.stage(f"SELECT *, row_number() OVER () AS {_POSITION} FROM ({records.query})").query
    if len(repeated) > 1:
        failed = _duplicates_by_any_key(db, numbered, repeated)
    else:
        [(key, values)] = repeated.items()
        later = duplicates(f"SELECT {names(key)}, {_POSITION} FROM ({numbered})", key, values, _POSITION, "NULL")
        failed = db.stage(f"SELECT {_POSITION}, 0 AS key FROM ({later})").query

    failures = []
    for number, key in enumerate(repeated):
        summary = f"An earlier record has the same {' and '.join(map(quote, key))}"
        message = f"{literal(summary + ': ')} || {as_json({name: records.columns[name] for name in key})}"
        error = error_sql(kind, literal(f"{'+'.join(key)}:unique"), message, literal(summary))
        own = f"SELECT {_POSITION} FROM ({failed}) WHERE key = {number}"
        failing = db.stage(f"FROM ({numbered}) SEMI JOIN ({own}) USING ({_POSITION}) ORDER BY {_POSITION}")
        failures.append(failures_of(records, error, f"({failing.query})"))
    firsts = f"({numbered}) ANTI JOIN ({failed}) USING ({_POSITION}) ORDER BY {_POSITION}"
    return Split(Handle.staged(db, f"SELECT * EXCLUDE ({_POSITION}) FROM {firsts}", proven=records.proven), failures)


def _duplicates_by_any_key(db: Database, numbered: str, repeated: Mapping[Key, Staged]) -> str:
    """The position of each record that fails, with the number of the `key` that it repeats.

    Whether a record passes depends on which earlier ones did, so those with a repeated value are taken one by one.
    """
    ids, joins = [], ""
    for number, (key, values) in enumerate(repeated.items()):
        ids.append(f"key{number}.{_POSITION}")
        same = " AND ".join(f"own.{quote(name)} = key{number}.{quote(name)}" for name in key)
        joins += (
            f" LEFT JOIN (SELECT *, row_number() OVER () AS {_POSITION} FROM ({values.query})) key{number} ON {same}"
        )
    involved = any_of(f"{id} IS NOT NULL" for id in ids)
    query = f"SELECT own.{_POSITION}, [{', '.join(ids)}] FROM ({numbered}) own {joins} WHERE {involved} ORDER BY 1"

    taken, spool = [bytearray(values.count + 1) for values in repeated.values()], Spool(db)
    for batch in db.batches(query):
        failed = {}
        for position, own in zip(*batch.to_pydict().values(), strict=True):
            claims = [(number, id) for number, id in enumerate(own) if id]
            conflict = next((number for number, id in claims if taken[number][id]), None)
            if conflict is None:
                for number, id in claims:
                    taken[number][id] = True
            else:
                failed[position] = conflict
        if failed:
            spool.add(pa.table({_POSITION: list(failed), "key": list(failed.values())}))
    return spool.finish()
