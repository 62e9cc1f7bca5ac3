"""The table that a sink writes: finding, creating or widening it, and refusing one that cannot be written safely."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from etl_defs.connectors.base import Rows
from etl_defs.connectors.context import Context
from etl_defs.connectors.databases.column_types import ANY, ISO_TIME, DbTypes, column_named
from etl_defs.connectors.databases.connection import Cause
from etl_defs.connectors.databases.session import Session
from etl_defs.connectors.databases.statement import Statement, bound
from etl_defs.connectors.databases.write_options import TRUST_TRIGGERS, VALID_FROM, VALID_TO, WriteOptions
from etl_defs.contracts import name_key
from etl_defs.errors import ConfigError, LoadError
from etl_defs.sql import matches, quote
from etl_defs.sql.types import DATE, NULL_TYPE, TEXT, TIMESTAMPTZ, UUID, SqlType

_VALIDITY_KEYS = (name_key(VALID_FROM), name_key(VALID_TO))


def spells_time(text: str) -> str:
    return f"({matches(text, ISO_TIME)} AND TRY_CAST({text} AS TIMESTAMPTZ) IS NOT NULL)"


class Destination:
    """Making one begins the load's transaction. Its attributes name columns as the table spells them.

    `optional` has the records' columns that the table may lack.
    """

    def __init__(
        self,
        session: Session,
        parts: Sequence[str],
        options: WriteOptions,
        rows: Rows,
        ctx: Context,
        optional: Collection[str],
    ) -> None:
        self.session, self.parts, self.options, self._rows, self._ctx = session, parts, options, rows, ctx
        self.name = ".".join(parts)
        self.table = session.table(parts)
        self.scope = bound(options.replace_where, ctx.params, session.quoting) if options.replace_where else None
        """The condition for the rows that are replaced, unless all are."""
        self.db_types = self._open()
        self.audit = session.audit(parts, updates=bool(options.key)) if self.db_types else None
        if self.db_types:
            self._refuse_obstacles()
        if options.new_columns == "add":
            self._add_new_columns()
            optional = [name for name, type_ in rows.columns.items() if type_ == NULL_TYPE]
        self.placed = self._place(optional)
        """The columns that get values, each with the records' name for it."""
        self.key = [self._column_for(name) for name in options.key if self.placed]
        self.version = self._column_for(options.version) if options.version and self.placed else None
        self.validity = self._validity_columns() if options.mode == "scd2" and self.placed else None

    def compared_as(self, name: str) -> SqlType:
        """A time in a column of text is still compared as a time."""
        type_ = self.db_types[name].type
        given = self._rows.columns[self.placed[name]] if name in self.placed else TIMESTAMPTZ
        return given if type_ in (TEXT, ANY) and (given.is_temporal or given == UUID) else type_

    @property
    def is_dated_by_version(self) -> bool:
        """Whether a row of history is valid from its record's version, and not from the time of the load."""
        if not self.version or not self.validity:
            return False
        type_ = self.compared_as(self.version)
        return self.version == self.validity[0] or type_ == DATE or type_.is_timestamp

    @cached_property
    def has_spelt_times(self) -> bool:
        """Whether the version is a time in a column of text, where "06:00-05:00" would come before "10:00Z"."""
        if not self.version or self.db_types[self.version].type not in (TEXT, ANY):
            return False
        source = self.placed[self.version]
        if self._rows.columns[source] != TEXT:
            return self._rows.columns[source].is_timestamp
        has_time_of_day = f"strlen({quote(source)}) > 10 AND {spells_time(quote(source))}"
        return bool(self._ctx.db.rows(f"SELECT 1 FROM ({self._rows.query}) WHERE {has_time_of_day} LIMIT 1"))

    def cascades_to_itself(self) -> bool:
        """Whether deleting one of the table's rows may change others."""
        dependents = self.session.dependents
        return dependents(self.parts, keeps_rows=True) != dependents(self.parts, keeps_rows=False)

    def clear(self) -> int:
        """Deletes the rows that the load replaces, and returns their number."""
        if self.options.mode != "replace" or not self.db_types:
            return 0
        session = self.session
        old = Statement(self.table).where(self.scope)
        deleted = session.affected(f"DELETE FROM {old.text}", *old.values) if self.scope else session.clear(self.parts)
        if self.audit and not self.options.trust_triggers and session.count(old.text, *old.values):
            raise LoadError(
                f"Cannot replace the rows of {self.name}: a policy or a trigger keeps some from being deleted."
            )
        return deleted

    def _open(self) -> DbTypes:
        session = self.session
        db_types = self._existing_columns()
        session.begin()
        if self.options.mode != "append" or self.options.new_columns == "add" or db_types is None:
            session.lock(self.parts)
        if db_types is not None:
            return db_types
        if not self._rows.columns:
            return {}
        session.create(self.table, self._definition())
        return session.columns(self.parts)

    def _existing_columns(self) -> DbTypes | None:
        try:
            return self.session.columns(self.parts)
        except self.session.error as error:
            if self.session.cause(error) is not Cause.MISSING:
                raise
            if not self.options.create:
                raise LoadError(
                    f"There is no table {self.name} in {self.session.address}. "
                    f"Create it, or give the sink create=True. The database says: {self.session.message(error)}"
                ) from None
            return None

    # Creating and widening

    def _definition(self) -> str:
        session, columns = self.session, self._rows.columns
        key = [column_named(name, columns, "The sink's input") for name in self.options.key]
        text_keys = [name for name in key if session.type_for(columns[name]) == session.type_for(TEXT)]
        types = {
            name: session.key_text(len(text_keys)) if name in text_keys else self._type_for(name) for name in columns
        }
        if self.options.mode == "scd2":
            types = {name: type_ for name, type_ in types.items() if name_key(name) not in _VALIDITY_KEYS}
            types |= dict.fromkeys((VALID_FROM, VALID_TO), session.type_for(TIMESTAMPTZ))
            key.append(VALID_FROM)
        lines = [f"{session.quote(name)} {type_}" for name, type_ in types.items()]
        if key:
            lines.append(f"PRIMARY KEY ({session.names(key)})")
        return ", ".join(lines)

    def _type_for(self, name: str) -> str:
        type_ = self._rows.columns[name]
        if name not in self._rows.inferred:
            return self.session.type_for(type_)
        largest = self._ctx.db.value(f"SELECT max(abs({quote(name)})) FROM ({self._rows.query})")
        return self.session.open_decimal(type_, whole_digits=len(str(int(largest or 0))))

    def _add_new_columns(self) -> None:
        """A column with nothing but untyped nulls waits for a run that shows its type."""
        typed = [name for name, type_ in self._rows.columns.items() if type_ != NULL_TYPE]
        if not self._lacking(typed):
            return
        self.db_types = self.session.columns(self.parts)  # Another run may have added them while this one waited.
        for name in self._lacking(typed):
            self._ctx.log.info(f'{self._ctx.node_id}: Adding the column "{name}" to {self.name}')
            self.session.add_column(self.table, f"{self.session.quote(name)} {self._type_for(name)}")
        self.db_types = self.session.columns(self.parts)

    def _lacking(self, names: Iterable[str]) -> list[str]:
        known = set(map(name_key, self.db_types))
        return [name for name in names if name_key(name) not in known]

    # Matching columns

    def _place(self, optional: Collection[str]) -> dict[str, str]:
        needed = {name_key(name) for name in (*self.options.key, self.options.version) if name}
        left_out = [name for name in self._lacking(optional) if name_key(name) not in needed]
        placed: dict[str, str] = {}
        for source in (name for name in self._rows.columns if name not in left_out):
            try:
                name = column_named(source, self.db_types, f"The table {self.name}")
            except ConfigError as error:
                raise ConfigError(f'{error.message} To add new columns, give the sink new_columns="add".') from None
            if (other := placed.setdefault(name, source)) != source:
                raise ConfigError(f'The columns "{other}" and "{source}" would both go into "{name}".')
        if self._rows.count and not placed:
            raise ConfigError(f"The records have no value for any column of {self.name}.")
        return placed

    def _column_for(self, name: str) -> str:
        source = column_named(name, self._rows.columns, "The sink's input")
        return next(column for column, other in self.placed.items() if other == source)

    def _validity_columns(self) -> tuple[str, str]:
        owner = f'The table {self.name}, which mode="scd2" writes,'
        start, end = (column_named(name, self.db_types, owner) for name in (VALID_FROM, VALID_TO))
        if end in self.placed or (start in self.placed and start != self.version):
            raise ConfigError(
                f'mode="scd2" fills {VALID_FROM} and {VALID_TO} itself, so rename those columns of the records. '
                f'Or, to date each version by the record, say version="{VALID_FROM}".'
            )
        return start, end

    # Obstacles

    def _refuse_obstacles(self) -> None:
        if obstacle := self.session.obstacle(self.parts):
            raise LoadError(f"Cannot write the table {self.name}: {obstacle}.")
        if self.options.mode == "replace" and (obstacle := self._obstacle_to_replacing()):
            raise LoadError(f"Cannot replace the rows of {self.name}: {obstacle}.")

    def _obstacle_to_replacing(self) -> str | None:
        session, table, is_trusted = self.session, self.parts, self.options.trust_triggers
        if dependents := session.dependents(table, keeps_rows=bool(self.scope)):
            return f"deleting them would change {', '.join(dependents)} through a foreign key. Use an upsert"
        if doubt := session.hidden_dependents(table):
            return f"deleting them might change other tables through foreign keys, and {doubt}, or use an upsert"
        children = session.inheriting_tables(table)
        if children and not (is_trusted and self.audit):
            advice = "Use an upsert. If a trigger routes rows there, give the sink trust_triggers=True"
            return f"deleting them would also empty {', '.join(children)}, by inheritance. {advice}"
        if is_trusted:
            return None
        if session.hides_rows(table):
            return f"row-level security may hide some from this account, and those would stay. {TRUST_TRIGGERS}"
        if triggers := session.delete_triggers(table):
            return f"deleting them would run {', '.join(triggers)}, which may change other tables. {TRUST_TRIGGERS}"
        return None
