"""Separation of duties."""

from etl_defs.portal.store.models import Delivery
from etl_defs.portal.store.snapshots import contract_of


def barred_from_approving(delivery: Delivery) -> dict[int, str]:
    """Under a contract that separates duties: the numbers of those who may not approve or waive, with what they did."""
    if not contract_of(delivery.revision.snapshot).separate_duties:
        return {}
    confirmers = delivery.revision.sign_offs.filter(action="confirmed").values_list("person", flat=True)
    uploaders = delivery.uploaders.values_list("pk", flat=True)
    return dict.fromkeys(confirmers, "confirmed") | dict.fromkeys(uploaders, "changed the files of")
