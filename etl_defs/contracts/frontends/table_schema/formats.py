"""Table Schema's types and formats that are text of a certain shape."""

from etl_defs.contracts.frontends.table_schema.geojson import is_geojson, is_topojson
from etl_defs.contracts.model import Pattern
from etl_defs.contracts.readers.uuids import UUID_SHAPE

_BEYOND_ASCII = r"[^\x00-\x9f\pZ]"
_ATOM = rf"(?:[\w!#$%&'*+/=?^`{{|}}~-]|{_BEYOND_ASCII})+"
_LETTER = f"(?:[A-Za-z]|{_BEYOND_ASCII})"
_LABEL = rf"(?:{_LETTER}|\d)+(?:-+(?:{_LETTER}|\d)+)*"
_EMAIL = rf"{_ATOM}(?:\.{_ATOM})*@(?:{_LABEL}\.)+(?:{_LETTER}{{2,}}|xn--{_LABEL})"

_URI_CHAR = rf"(?:[\w.~!$&'()*+,;=-]|%[0-9a-fA-F]{{2}}|{_BEYOND_ASCII})"
_HOST = rf"(?:(?:{_URI_CHAR}|:)*@)?(?:{_URI_CHAR}+|\[[0-9a-fA-F:.]+\])(?::\d*)?"
_URI_REST = rf"(?:{_URI_CHAR}|[:@/?#\[\]])*"
_URI = rf"[A-Za-z][A-Za-z\d+.-]*:(?://{_HOST}(?:[/?#]{_URI_REST})?|(?:///|/)?(?:{_URI_CHAR}|[:@?]){_URI_REST})"


def _amounts(units: str, amount: str) -> str:
    """One or more of these units in their order. `amount` is how the last one may be written."""
    endings = ("".join(rf"(?:\d+{unit})?" for unit in units[:n]) + amount + last for n, last in enumerate(units))
    return f"(?:{'|'.join(endings)})"


_FRACTION = r"\d+(?:[.,]\d+)?"
_WHOLE_DAYS = _amounts("YMWD", r"\d+")
_DURATION = f"-?P(?:{_amounts('YMWD', _FRACTION)}|{_WHOLE_DAYS}?T{_amounts('HMS', _FRACTION)})"

_TINY = r"\d(?:\.\d+)?[eE]-\d+"
_LONGITUDE = rf"\s*[+-]?(?:180(?:\.0+)?|(?:1[0-7]\d|0?\d?\d)(?:\.\d+)?|{_TINY})\s*"
_LATITUDE = rf"\s*[+-]?(?:90(?:\.0+)?|[0-8]?\d(?:\.\d+)?|{_TINY})\s*"


_OBJECT = r"(?s)\{.*"
FORMATS = {
    "string": {
        "email": Pattern(_EMAIL, meaning="an email address"),
        "uri": Pattern(_URI, meaning="a URI"),
        "uuid": Pattern(UUID_SHAPE, meaning="a UUID"),
        "binary": Pattern(r"(?:[A-Za-z\d+/]{4})*(?:[A-Za-z\d+/]{2}[A-Za-z\d+/=]=)?", meaning="Base64"),
    },
    "yearmonth": {"default": Pattern(r"[1-9]\d{3}-(?:0[1-9]|1[0-2])", meaning="a month as YYYY-MM")},
    "duration": {"default": Pattern(_DURATION, meaning="an ISO 8601 duration")},
    "geopoint": {
        "default": Pattern(f"{_LONGITUDE},{_LATITUDE}", meaning='a point as "longitude, latitude"'),
        "array": Pattern(rf"\[{_LONGITUDE},{_LATITUDE}\]", meaning="a point as [longitude, latitude]"),
    },
    "object": {"default": Pattern(_OBJECT, meaning="a JSON object")},
    "geojson": {
        "default": Pattern(_OBJECT, meaning="a JSON object", hint="GeoJSON", also=is_geojson),
        "topojson": Pattern(_OBJECT, meaning="a JSON object", hint="TopoJSON", also=is_topojson),
    },
    "array": {"default": Pattern(r"(?s)\[.*", meaning="a JSON array")},
}
