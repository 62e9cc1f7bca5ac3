from datetime import date, datetime

from etl_defs import Contract, Cron, Daily, DatabaseSink, DatabaseSource, Env, Graph, NonEmpty, pipeline

SESSIONS_OF_THE_DAY = """
    SELECT id, project_id, created_at, bookmarked, public
    FROM trace_sessions
    WHERE created_at >= $day::date AND created_at < $day::date + 1
"""


class Session(Contract):
    id: NonEmpty
    project_id: NonEmpty
    created_at: datetime
    bookmarked: bool
    public: bool


class SessionsOfADay(Contract):
    day: date
    project_id: NonEmpty
    session_count: int
    bookmarked_count: int
    public_count: int


@pipeline(
    "langfuse-sessions-daily",
    schedule=Cron("30 2 * * *", paused=True),  # Switch it on once PGHOST and WAREHOUSE_URL are set.
    partitions=Daily("day", since=date(2026, 1, 1)),
    owner="Data engineering",
    tests="tests/test_reference_pipelines.py",
    runbook="Any day can be run again, since its rows are upserted. Backfill the days that failed or were missed.",
)
def langfuse_sessions_daily(g: Graph) -> None:
    """Counts each Langfuse project's sessions of one day, and keeps the counts in a warehouse.

    A session belongs to the day, in UTC, on which it was created. A malformed session stops the run, so that no
    count is too low. The `PG*` variables lead to Langfuse's database, and `WAREHOUSE_URL` to the warehouse.
    """
    g.param("day", date, help="the day whose sessions are counted")

    langfuse = DatabaseSource("postgresql://", query=SESSIONS_OF_THE_DAY)
    facts = DatabaseSink(
        Env("WAREHOUSE_URL"), "fact_session_daily", mode="upsert", key=["day", "project_id"], create=True
    )

    sessions = g.source("sessions", langfuse, name="trace_sessions", purpose="Reads the day's sessions")
    sessions.validate("raw-contract", Session, purpose="Stops the run at a malformed session").group_by(
        "aggregate-daily",
        SessionsOfADay,
        by={"day": "created_at::DATE", "project_id": "project_id"},
        aggregates={
            "session_count": "count(*)",
            "bookmarked_count": "count(*) FILTER (bookmarked)",
            "public_count": "count(*) FILTER (public)",
        },
        purpose="Counts each project's sessions",
    ).sink("fact_session_daily", facts, purpose="Stores the counts, in place of any from an earlier run of the day")
