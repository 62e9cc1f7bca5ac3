"""Sets aside, within one transaction, the rows that a database refuses."""

from collections.abc import Callable, Iterator

from etl_defs.connectors.databases.connection import Connection
from etl_defs.connectors.narrowing import narrow
from etl_defs.connectors.refusals import Refused


def sift(link: Connection, items: range, work: Callable[[range], None]) -> Iterator[tuple[int, Refused]]:
    """Does the work for all items but those that the database refuses, which it yields."""

    def attempt(part: range) -> None:
        try:
            work(part)
        except link.error as error:
            refusal = link.refusal(error)
            link.savepoint("ROLLBACK TO SAVEPOINT")
            raise refusal from None
        link.savepoint("RELEASE SAVEPOINT")
        link.savepoint("SAVEPOINT")

    link.savepoint("SAVEPOINT")
    orphans = {}
    for item, refusal in narrow(items, attempt, Refused):
        if "foreign key" in refusal.message.lower():
            orphans[item] = refusal
        else:
            yield item, refusal
    # Halving may have parted a row from a later one that it refers to.
    waiting = len(items)
    while 0 < len(orphans) < waiting:
        waiting = len(orphans)
        orphans = dict(again for item in reversed(orphans) for again in narrow(range(item, item + 1), attempt, Refused))
    yield from orphans.items()
    link.savepoint("RELEASE SAVEPOINT")
