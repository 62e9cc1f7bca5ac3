"""The stored files of a revision that people can take away."""

from typing import IO

from etl_defs.portal.models import ORGANISATION, Person, Revision
from etl_defs.portal.refusal import Refused, require_role
from etl_defs.portal.storage import Storage


def package(person: Person, revision: Revision) -> IO[bytes]:
    """Not for providers, since the entities hold values from the catalogues."""
    require_role(person, ORGANISATION)
    if not revision.export:
        raise Refused("There is no package, since this delivery has not been exported.")
    return Storage().open(revision.export["key"])


def violations(revision: Revision) -> IO[bytes]:
    """The workbook, which holds no technical detail."""
    if not revision.result or not revision.result["folder"]:
        raise Refused("There is no list of violations, since no check of this revision has finished.")
    return Storage().open(f"{revision.result['folder']}/violations.xlsx")
