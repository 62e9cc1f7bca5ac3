"""The errors for what the portal refuses. Their messages are for the person who asked."""

from etl_defs.errors import EtlError


class Refused(EtlError):
    """It cannot be done as things stand."""


class Forbidden(Refused):
    """This person may not do it."""


class AlreadyExists(Refused):
    """The delivery that was asked for has been created before."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.number = number
