"""`etl delivery check` on a journal with a key and a rule across tables, beside DuckDB by hand and frictionless."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import ETL, ROOT, Timing, options, print_table, race, sql, timed

LEDGER = ROOT / "pipelines/monthly_ledger"
REQUIRED = {"required": True}
JOURNAL = {
    "fields": [
        {"name": "id", "type": "integer"},
        {"name": "entry", "type": "string", "constraints": REQUIRED},
        {"name": "booked_on", "type": "date", "constraints": REQUIRED},
        {"name": "account", "type": "string", "constraints": REQUIRED},
        {"name": "side", "type": "string", "constraints": {**REQUIRED, "enum": ["D", "C"]}},
        {"name": "amount", "type": "number", "etl:scale": 2, "constraints": {**REQUIRED, "minimum": 0}},
    ],
    "primaryKey": ["id"],
}
BALANCES = {"fields": [{"name": "account"}, {"name": "balance", "type": "number", "etl:scale": 2}]}
UNRECONCILED = """
    SELECT account, balance, booked FROM balances FULL JOIN (
        SELECT account, sum(CASE side WHEN 'D' THEN amount ELSE -amount END) AS booked FROM journal GROUP BY account
    ) USING (account) WHERE booked IS DISTINCT FROM balance"""
CONTRACT = {
    "name": "journal",
    "sources": [{"role": "journal", "schema": JOURNAL}, {"role": "balances", "schema": BALANCES}],
    "rules": [{"id": "reconciles", "violations": UNRECONCILED, "message": "{account} has {booked}, not {balance}"}],
}

BY_HAND = rf"""
import duckdb, sys
folder = sys.argv[1]
duckdb.execute(rf'''
    SET preserve_insertion_order = false;
    SET enable_progress_bar = false;
    CREATE TABLE journal AS SELECT
        CASE WHEN regexp_full_match(id, '-?\d+') THEN TRY_CAST(id AS BIGINT) END AS id,
        entry,
        CASE WHEN regexp_full_match(booked_on, '\d\d\d\d-\d\d-\d\d') THEN TRY_CAST(booked_on AS DATE) END AS booked_on,
        account,
        CASE WHEN side IN ('D', 'C') THEN side END AS side,
        CASE WHEN regexp_full_match(amount, '-?\d+(\.\d\d?)?') THEN TRY_CAST(amount AS DECIMAL(18, 2)) END AS amount
    FROM read_csv('{{folder}}/journal.csv', all_varchar = true);
    CREATE TABLE balances AS
    FROM read_csv('{{folder}}/balances.csv', types = ['VARCHAR', 'DECIMAL(18, 2)']);
''')
print(duckdb.execute('''SELECT
    (SELECT count(*) FROM journal WHERE amount < 0 OR id IS NULL OR entry IS NULL OR booked_on IS NULL
        OR account IS NULL OR side IS NULL OR amount IS NULL)
    + (SELECT count(*) - count(DISTINCT id) FROM journal)
    + (SELECT count(*) FROM ({UNRECONCILED}))
''').fetchone()[0])
"""


def generate(folder: Path, rows: int, *, faulty: bool = False) -> None:
    """The journal, and the same bookings for the example contract: clean, and with a fault in every row."""
    faults = "REPLACE (if(id = 7, 6, id) AS id, if(id = 9, -amount, amount) AS amount)" if faulty else ""
    (folder / "contract.yaml").write_text(json.dumps(CONTRACT))
    (folder / "schema.json").write_text(json.dumps(JOURNAL))
    bookings = "SELECT entry, {} AS booked_on, account, side, amount, NULL AS unit FROM journal"
    script = f"""
        CREATE VIEW journal AS SELECT
            i AS id, 'E' || i // 2 AS entry, DATE '2026-03-01' + (i // 2 % 31)::INTEGER AS booked_on,
            ['0620', '1200', '4100'][1 + i % 3] AS account, ['D', 'C'][1 + i % 2] AS side,
            (1 + hash(i // 2) % 999999)::DECIMAL(16, 0) * 0.01 AS amount
        FROM range({rows}) AS numbers(i);
        COPY (SELECT * {faults} FROM journal) TO '{folder}/journal.csv';
        COPY (
            SELECT account, sum(if(side = 'D', amount, -amount)) AS balance FROM journal GROUP BY account
        ) TO '{folder}/balances.csv';
        COPY ({bookings.format("booked_on")}) TO '{folder}/clean.csv';
        COPY ({bookings.format("strftime(booked_on, '%d.%m.%Y')")}) TO '{folder}/malformed.csv';
        COPY ({bookings.format("booked_on - 365")}) TO '{folder}/outside.csv';
    """
    timed(*sql(script))


def commands(folder: Path) -> dict[str, list[object]]:
    journal, frictionless = folder / "journal.csv", ETL.with_name("frictionless")
    return {
        "etl": [ETL, "delivery", "check", folder / "contract.yaml", journal, folder / "balances.csv"],
        "duckdb": [sys.executable, "-c", BY_HAND, folder],
        "frictionless": [frictionless, "validate", journal, "--schema", folder / "schema.json", "--json", "--trusted"],
    }


def violations(timing: Timing) -> int:
    return json.loads(timing.output)["violationCount"]


def check_agreement(folder: Path) -> None:
    """All find a repeated key and a negative amount. frictionless has no rule that would find the imbalance too."""
    generate(folder, 1000, faulty=True)
    run = commands(folder)
    assert violations(timed(*run["etl"], exit_code=1)) == int(timed(*run["duckdb"]).output) == 3
    assert json.loads(timed(*run["frictionless"], exit_code=1).output)["stats"]["errors"] == 2


def against(peer: str, folder: Path, rows: int, rounds: int) -> tuple[Timing, Timing]:
    generate(folder, rows)
    ours, theirs = race({name: commands(folder)[name] for name in ("etl", peer)}, rounds).values()
    assert json.loads(ours.output)["files"][0]["rows"] == rows and violations(ours) == 0
    assert (
        int(theirs.output) == 0 if peer == "duckdb" else json.loads(theirs.output)["tasks"][0]["stats"]["rows"] == rows
    )
    return ours, theirs


def ledger(folder: Path, journal: str, faults: int, *more: object) -> Timing:
    files = [LEDGER / "contract.yaml", f"journal={folder / journal}", LEDGER / "rent_roll.csv"]
    timing = timed(ETL, "delivery", "check", *files, "--period", "2026-03", *more, exit_code=int(faults > 0))
    assert violations(timing) - faults in (0, 2), "besides, only the two rents may differ from what is booked"
    return timing


def row(work: str, rows: int, timing: Timing, compared: str = "") -> list[str]:
    return [work, f"{rows:,}", f"{timing.seconds:.1f}", f"{timing.megabytes:.0f}", compared]


def main() -> None:
    given = options(__doc__, 10_000_000)
    rows, tenth = given.rows, given.rows // 20 * 2
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        check_agreement(folder)
        small, frictionless = against("frictionless", folder, tenth, given.rounds)
        large, duckdb = against("duckdb", folder, rows, given.rounds)
        pace = (rows / large.seconds) / (tenth / frictionless.seconds)
        ratios = (
            f"{large.seconds / duckdb.seconds:.2f} times DuckDB's time; {pace:.0f} times frictionless's rows a second"
        )
        out = ("--out", folder / "out")
        results = [
            row("`etl delivery check`, with a key and a rule across tables", rows, large, ratios),
            row("the same checks by hand in DuckDB", rows, duckdb),
            row("`etl delivery check`", tenth, small, f"{frictionless.seconds / small.seconds:.1f} times as fast"),
            row("`frictionless validate`, with the same schema", tenth, frictionless),
            row("`monthly-ledger`, with its mappings and five rules", rows, ledger(folder, "clean.csv", 0)),
            row("the same with `--out`", rows, ledger(folder, "clean.csv", 0, *out)),
            row("with `--out` and a format error in every row", rows, ledger(folder, "malformed.csv", rows, *out)),
            row("with `--out` and a content error in every row", rows, ledger(folder, "outside.csv", rows, *out)),
        ]
    print_table(["work", "rows", "seconds", "peak MB", "compared"], results)


if __name__ == "__main__":
    main()
