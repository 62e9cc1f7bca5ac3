"""How the rules say no. The messages are for the person who asked."""

from collections.abc import Set

from etl_defs.errors import EtlError
from etl_defs.portal.models import Person


class Refused(EtlError):
    """It cannot be done as things stand."""


class Forbidden(Refused):
    """This person may not do it."""


class AlreadyExists(Refused):
    """The delivery that was asked for has been created before."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.number = number


def require_role(person: Person, roles: Set[object]) -> None:
    if not person.is_active or person.role not in roles:
        raise Forbidden("Your role does not allow this.")
