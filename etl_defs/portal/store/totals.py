"""A delivery's row counts and sums, beside those of the previous period and of the delivery that it corrects."""

from dataclasses import dataclass
from decimal import Decimal, localcontext
from typing import NamedTuple

from etl_defs import deliveries
from etl_defs.portal.store import exports
from etl_defs.portal.store.models import Delivery, Revision
from etl_defs.portal.store.results import fetch_entities
from etl_defs.portal.store.snapshots import contract_of
from etl_defs.portal.store.storage import scratch

_DIGITS = 80


class Figure(NamedTuple):
    """One line of the comparison. A value is None where its delivery lacks the table or the field."""

    entity: str
    name: str
    value: Decimal | None
    previous: Decimal | None
    corrected: Decimal | None

    @property
    def change(self) -> Decimal | None:
        """Since the previous period."""
        if self.value is None or self.previous is None:
            return None
        with localcontext(prec=_DIGITS):
            return self.value - self.previous


@dataclass(frozen=True)
class Comparison:
    figures: list[Figure]
    previous: Delivery | None
    corrected: Delivery | None


def compare_totals(revision: Revision) -> Comparison | None:
    """None if the check did not get as far as the entities. Sums can hold values from the catalogues."""
    own = totals_of(revision)
    if not own:
        return None
    previous, corrected = exports.previous_export(revision.delivery), exports.corrected_by(revision.delivery).last()
    columns = [own, *(totals_of(other.revision) if other else {} for other in (previous, corrected))]
    keys = list(dict.fromkeys(key for column in columns for key in column))
    entities = [entity for entity, _ in keys]
    keys.sort(key=lambda key: entities.index(key[0]))
    return Comparison([Figure(*key, *(column.get(key) for column in columns)) for key in keys], previous, corrected)


def totals_of(revision: Revision) -> dict[tuple[str, str], Decimal]:
    """Each figure, by its entity and its name. They are worked out once, as a rule right after the check."""
    if not revision.result or revision.result["stage"] not in ("TRANSFORMED", "VALIDATED"):
        return {}
    if revision.totals is None:
        with scratch() as folder:
            fetch_entities(revision.result, folder)
            found = deliveries.entity_totals(contract_of(revision.snapshot), folder)
        revision.totals = [each.model_dump(mode="json") for each in found]
        revision.save(update_fields=["totals"])

    figures = {}
    for each in revision.totals:
        figures[each["entity"], "rows"] = Decimal(each["rows"])
        for field, total in each["sums"].items():
            if total["sum"] is None:
                continue
            figures[each["entity"], f"sum of {field}"] = Decimal(total["sum"])
            if Decimal(total["positive"]) and Decimal(total["negative"]):  # A ledger's sum is always zero.
                figures[each["entity"], f"sum of {field} above zero"] = Decimal(total["positive"])
    return figures
