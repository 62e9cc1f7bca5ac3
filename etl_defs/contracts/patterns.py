"""Regular expressions for RE2, DuckDB's engine, in which the classes of digits, words and spaces are only ASCII."""

import re
from functools import cache

import duckdb

from etl_defs.contracts.model import Pattern

UUID = "-?".join(f"[0-9a-fA-F]{{{size}}}" for size in (8, 4, 4, 4, 12))
_NUMBER = r"\s*-?\d+(?:\.\d+)?\s*"
_LATER = r"T(?:\d+H(?:\d+M)?(?:[\d.]+S)?|\d+M(?:[\d.]+S)?|[\d.]+S)"
_OBJECT = Pattern(r"(?s)\{.*", meaning="a JSON object")
FORMATS = {
    "string": {
        "email": Pattern(r"[^\s@,;<>]+@(?:[\pL\pN-]+\.)+[\pL\pN-]{2,}", meaning="an email address"),
        "uri": Pattern(r"[A-Za-z][A-Za-z\d+.-]*:\S+", meaning="a URI"),
        "uuid": Pattern(UUID, meaning="a UUID"),
        "binary": Pattern(r"(?:[A-Za-z\d+/]{4})*(?:[A-Za-z\d+/]{2}[A-Za-z\d+/=]=)?", meaning="Base64"),
    },
    "yearmonth": {"default": Pattern(r"\d{4}-(?:0[1-9]|1[0-2])", meaning="a month as YYYY-MM")},
    "duration": {
        "default": Pattern(rf"-?P(?:(?:\d+[YMWD]){{1,3}}(?:{_LATER})?|{_LATER})", meaning="an ISO 8601 duration")
    },
    "geopoint": {
        "default": Pattern(f"{_NUMBER},{_NUMBER}", meaning='a point as "longitude, latitude"'),
        "array": Pattern(rf"\[{_NUMBER},{_NUMBER}\]", meaning="a point as [longitude, latitude]"),
    },
    "object": {"default": _OBJECT},
    "geojson": {"default": _OBJECT, "topojson": _OBJECT},
    "array": {"default": Pattern(r"(?s)\[.*", meaning="a JSON array")},
}
"""Table Schema's types and formats that are text of a certain shape."""

_UNICODE = {"d": r"\p{Nd}", "w": r"_\pL\pN\pM", "s": r"\s\v\x85\pZ"}


@cache
def portable(regex: str) -> str | None:
    """The expression for RE2, or None if it cannot mean the same there, as with look-ahead and back-references."""
    translated, in_class = "", False
    for token in re.findall(r"(?s)\\.|\[:\w+:\]|\[\^?\]?|&&|--|.", regex.replace(r"[\s\S]", "(?s:.)")):
        letter = token[1:] if token.startswith("\\") else ""
        members = _UNICODE.get(letter.lower())
        if letter in ("b", "B") or (in_class and (token in ("[", "[^", "&&", "--") or letter in ("W", "S"))):
            return None
        if letter == "D":
            token = r"\P{Nd}"
        elif members:
            token = members if in_class else f"[{'^' * letter.isupper()}{members}]"
        elif token.startswith("[") and not in_class:
            in_class = not token.startswith("[:")
        elif token == "]":
            in_class = False
        translated += token
    translated = re.sub(r"(\\\\)|\\u([0-9a-fA-F]{4})", lambda match: match[1] or rf"\x{{{match[2]}}}", translated)
    try:
        with duckdb.connect() as connection:
            connection.execute("SELECT regexp_matches('', ?)", [translated])
    except duckdb.Error:
        return None
    return None if "{," in translated else translated
