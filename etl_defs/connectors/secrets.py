"""Keeps credentials out of whatever is shown or stored."""

import os
import re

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


def scrub(text: str) -> str:
    """Also masks the values of secret environment variables."""
    text = without_passwords(text)
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and is_secret(name):
            text = text.replace(value, MASK)
    return text
