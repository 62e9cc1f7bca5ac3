"""The stored files of a revision that people can take away."""

from typing import IO

from etl_defs.portal.errors import Refused
from etl_defs.portal.store.models import ORGANISATION, Person, Revision
from etl_defs.portal.store.storage import Storage


def open_package(person: Person, revision: Revision) -> IO[bytes]:
    """Not for providers, since the entities hold values from the catalogues."""
    person.require_role(ORGANISATION)
    if not revision.export:
        raise Refused("There is no package, since this delivery has not been exported.")
    return Storage().open(revision.export["key"])


def open_violations(revision: Revision) -> IO[bytes]:
    """The workbook, which holds no technical detail."""
    if not revision.result or not revision.result["folder"]:
        raise Refused("There is no list of violations, since no check of this revision has finished.")
    return Storage().open(f"{revision.result['folder']}/violations.xlsx")
