"""Keeps credentials out of whatever is shown or stored."""

import os
import re
from collections.abc import Iterable

MASK = "***"

_SECRET_NAME = r"\w*(?:password|passwd|pwd|secret|token|api_?key|access_key|credentials?|signature)"
_URL_PASSWORD = re.compile(r"(://(?:\$\{[^}]*\}|[^/:\s])*+:)(?!\$\{(?:env:)?\w+\}@)\S+(?=@)")
_ASSIGNMENT = re.compile(rf"\b({_SECRET_NAME}\s*=\s*)(?!\$\{{)('[^']*'|\{{[^}}]*\}}|[^\s;&]+)", re.IGNORECASE)
_SHORTEST_SECRET = 6


def is_secret(name: str) -> bool:
    return bool(re.fullmatch(_SECRET_NAME, name, re.IGNORECASE)) and name.upper() not in ("PWD", "OLDPWD")


def without_passwords(text: str) -> str:
    """Masks the passwords of URLs and connection strings. The result is the same on every machine."""
    return _ASSIGNMENT.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}", text))


def secret_values() -> list[str]:
    """Those of the secret environment variables."""
    return [value for name, value in os.environ.items() if len(value) >= _SHORTEST_SECRET and is_secret(name)]


def scrub(text: str, secrets: Iterable[str] | None = None) -> str:
    """Also masks the `secret_values`, which a caller with many texts can look up once."""
    text = without_passwords(text)
    for value in secret_values() if secrets is None else secrets:
        text = text.replace(value, MASK)
    return text
