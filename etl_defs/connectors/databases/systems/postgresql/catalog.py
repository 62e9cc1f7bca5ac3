"""What is asked of PostgreSQL's catalog. The queries about one table follow `REACHED`, which takes the table's name."""

from typing import NamedTuple

from etl_defs.connectors.databases.statement import BIND

# The bits of pg_trigger.tgtype.
_ROW, _BEFORE, _INSERT, _DELETE, _UPDATE, _INSTEAD = 1, 2, 4, 8, 16, 64

EARLIEST_START = """
    SELECT moment, moment AT TIME ZONE (SELECT reset_val FROM pg_settings WHERE name = 'TimeZone')
    FROM (
        SELECT least(min(xact_start), now()) AS moment FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type <> 'autovacuum worker'
    ) AS oldest"""

OPEN_WRITERS = f"""
    SELECT theirs.virtualtransaction
    FROM pg_locks AS ours
    JOIN pg_locks AS theirs USING (database, relation)
    LEFT JOIN pg_stat_activity AS activity ON activity.pid = theirs.pid
    WHERE ours.pid = pg_backend_pid() AND theirs.mode = 'RowExclusiveLock'
        AND (NOT {BIND} OR activity.xact_start IS NULL)
    UNION ALL
    SELECT id::text
    FROM txid_current_snapshot() AS seen, generate_series(txid_snapshot_xmin(seen), txid_snapshot_xmax(seen) - 1) AS id
    WHERE pg_is_in_recovery() AND txid_status(id) = 'in progress'"""
"""Describing has locked what is read. Every account sees all locks, but only its own transactions' starts.

A replica knows only which of the primary's transactions are open, on any table.
"""

REACHED = f"""
    WITH RECURSIVE target AS (
        SELECT * FROM pg_class WHERE oid = {BIND}::regclass
    ), tree (oid) AS (
        SELECT oid FROM target
        UNION
        SELECT next.oid FROM tree, LATERAL (
            SELECT inhrelid FROM pg_inherits WHERE inhparent = tree.oid
            UNION ALL
            SELECT refobjid
            FROM pg_rewrite AS rule
            JOIN pg_class AS view ON view.oid = rule.ev_class AND view.relkind = 'v'
            JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = rule.oid
            WHERE ev_class = tree.oid AND ev_type = '1' AND refclassid = 'pg_class'::regclass
        ) AS next (oid)
    ), reached AS (
        SELECT pg_class.* FROM tree JOIN pg_class USING (oid)
    ), triggers AS (
        SELECT * FROM pg_trigger WHERE tgrelid IN (TABLE tree) AND NOT tgisinternal AND tgenabled <> 'D'
    ), rules AS (
        SELECT * FROM pg_rewrite WHERE ev_class IN (TABLE tree) AND ev_type <> '1' AND ev_enabled <> 'D'
    )
"""
"""The table, and all that a statement on it reaches: its partitions and children, and the tables behind a view."""

INTERCEPTION = f"""
    SELECT
        EXISTS (TABLE triggers) OR EXISTS (TABLE rules) OR bool_or(relrowsecurity),
        EXISTS (TABLE rules) OR EXISTS (SELECT FROM triggers WHERE tgtype & {_INSTEAD} > 0),
        current_setting('track_counts')::boolean AND NOT bool_or(relkind = 'f')
    FROM reached"""
"""Whether rows may be dropped, whether statements may be run on something else, and whether `GAINED` works."""

UPDATE_TRIGGERS = f"""
    SELECT CASE WHEN lanname = 'plpgsql' THEN prosrc END
    FROM triggers JOIN pg_proc ON pg_proc.oid = tgfoid JOIN pg_language ON pg_language.oid = prolang
    WHERE tgtype & {_UPDATE} > 0 AND lanname <> 'internal'"""
"""The code of each, or null if it is in another language."""

ROW_TYPE = f"SELECT reltype::regtype::text FROM pg_class WHERE oid = {BIND}::regclass"

MAY_STAGE = "SELECT has_database_privilege(current_database(), 'TEMPORARY')"
MAY_LOOP = f"""{MAY_STAGE}
    AND EXISTS (SELECT FROM pg_language WHERE lanname = 'plpgsql' AND has_language_privilege(oid, 'USAGE'))"""

INHERITING_TABLES = """
    SELECT oid::regclass::text FROM reached
    WHERE NOT relispartition AND oid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent IN (TABLE tree))
    ORDER BY 1"""

HIDES_ROWS = """
    , policies AS (
        SELECT polrelid, polpermissive, pg_get_expr(polqual, polrelid) = 'true' AS shows_all FROM pg_policy
        WHERE polcmd IN ('*', 'r')
            AND EXISTS (SELECT FROM unnest(polroles) AS role WHERE role = 0 OR pg_has_role(role, 'USAGE'))
    )
    SELECT EXISTS (
        SELECT FROM reached
        WHERE row_security_active(oid) AND (NOT relispartition OR oid IN (SELECT oid FROM target)) AND (
            NOT EXISTS (SELECT FROM policies WHERE polrelid = oid AND polpermissive AND shows_all)
            OR EXISTS (SELECT FROM policies WHERE polrelid = oid AND NOT polpermissive AND NOT shows_all)
        )
    )"""

GAINED = """
    SELECT coalesce(sum(pg_stat_get_xact_tuples_inserted(oid) - pg_stat_get_xact_tuples_deleted(oid)), 0) FROM tree"""
"""Counts this session's own work, without reading the table."""

NEEDS_STAGE = """
    SELECT relkind = 'v' OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = target.oid AND confrelid = target.oid)
    FROM target"""
"""`COPY` takes no view. Rows that refer to each other go in together."""

SELF_REFERENCES = """
    SELECT array_agg(child.attname::text), array_agg(parent.attname::text)
    FROM target
    JOIN pg_constraint AS key ON conrelid = target.oid AND confrelid = target.oid
    CROSS JOIN unnest(conkey, confkey) AS pair (child, parent)
    JOIN pg_attribute AS child ON child.attrelid = target.oid AND child.attnum = pair.child
    JOIN pg_attribute AS parent ON parent.attrelid = target.oid AND parent.attnum = pair.parent
    GROUP BY key.oid"""

DEPENDENTS = f"""
    SELECT DISTINCT conrelid::regclass::text FROM pg_constraint, target
    WHERE confrelid IN (TABLE tree) AND confdeltype IN ('c', 'n', 'd')
        AND (conrelid NOT IN (TABLE tree) OR relkind = 'v' OR row_security_active(target.oid) OR {BIND})
    ORDER BY 1"""
"""A view, a policy or a condition may leave rows of the table itself, which a cascade would then reach."""

FOREIGN_TABLES = "SELECT oid::regclass::text FROM reached WHERE relkind = 'f'"

DELETE_TRIGGERS = f"""
    SELECT 'the trigger ' || tgname FROM triggers WHERE tgtype & {_DELETE} > 0
    UNION SELECT 'the rule ' || rulename FROM rules WHERE ev_type = '4'"""

BATCH_TRIGGERS = f"""
    SELECT tgname, proname
    FROM triggers JOIN pg_proc ON pg_proc.oid = tgfoid
    WHERE tgtype & {_INSERT | _UPDATE} > 0 AND tgtype & {_BEFORE | _INSTEAD} = 0 AND (
        tgconstraint <> 0
        OR tgtype & {_ROW} = 0
        OR tgnewtable IS NOT NULL
        OR EXISTS (SELECT FROM reached WHERE lower(relname) = ANY (regexp_split_to_array(lower(prosrc), '\\W+')))
    )"""
"""The triggers that run after a statement and may look at all of its rows, each with its function."""

DEFERRED_TRIGGERS = """
    SELECT format('%s.%I', connamespace::regnamespace, conname) FROM pg_constraint
    WHERE has_schema_privilege(connamespace, 'USAGE')
    GROUP BY connamespace, conname
    HAVING bool_or(contype = 't' AND condeferred) AND bool_and(condeferrable)"""

SEQUENCES = """
    SELECT DISTINCT
        attname, seqrelid::regclass::text, sign(seqincrement)::integer, seqmin, seqmax,
        CASE WHEN has_sequence_privilege(seqrelid, 'SELECT, USAGE') THEN pg_sequence_last_value(seqrelid) END,
        has_sequence_privilege(seqrelid, 'UPDATE'),
        (SELECT has_table_privilege(oid, 'SELECT') FROM target)
    FROM pg_attribute, LATERAL (
        SELECT objid FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND (refobjid, refobjsubid) = (attrelid, attnum) AND deptype = 'i'
        UNION
        SELECT refobjid FROM pg_attrdef JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = pg_attrdef.oid
        WHERE (adrelid, adnum) = (attrelid, attnum) AND pg_get_expr(adbin, adrelid) LIKE 'nextval(%'
    ) AS used (seqrelid) JOIN pg_sequence USING (seqrelid)
    WHERE attrelid IN (TABLE tree UNION SELECT pg_partition_ancestors(oid) FROM target)
        AND atttypid = ANY ('{smallint, integer, bigint, numeric}'::regtype[])"""


class Sequence(NamedTuple):
    """A row of `SEQUENCES`: one that generates the values of an identity or serial column."""

    column: str
    name: str
    direction: int
    minimum: int
    maximum: int
    last_value: int | None
    may_set: bool
    may_read_table: bool

    def is_past(self, value: int, other: int | None) -> bool:
        return other is None or (value - other) * self.direction > 0
