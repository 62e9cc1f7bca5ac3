"""Table Schema's types and formats that are text of a certain shape."""

from etl_defs.contracts.model import Pattern
from etl_defs.contracts.text import case, matches
from etl_defs.sql import literal

_HYPHENATED = "-".join(f"[0-9a-fA-F]{{{size}}}" for size in (8, 4, 4, 4, 12))
UUID = f"(?:[0-9a-fA-F]{{32}}|{_HYPHENATED})"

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


def _array_of(item: str, least: int) -> str:
    """A regular expression for a JSON array without spaces."""
    return rf"\[{item}(?:,{item}){{{least - 1},}}\]"


_POSITION = _array_of(r"-?\d[\d.eE+-]*", 2)
_LINE = _array_of(_POSITION, 2)
_POLYGON = _array_of(_array_of(_POSITION, 4), 1)
_COORDINATES = {
    "Point": _POSITION,
    "MultiPoint": _array_of(_POSITION, 1),
    "LineString": _LINE,
    "MultiLineString": _array_of(_LINE, 1),
    "Polygon": _POLYGON,
    "MultiPolygon": _array_of(_POLYGON, 1),
}


def _is_kind(json: str, kind: str) -> str:
    return f"({json} ->> '$.type') = {literal(kind)}"


def _all(json: str, key: str, name: str, predicate: str) -> str:
    """Whether a member is an array whose items, called `name`, all meet a predicate."""
    strays = f"list_filter(json_extract({json}, '$.{key}[*]'), lambda {name}: ({predicate}) IS NOT TRUE)"
    return f"json_type({json}, '$.{key}') = 'ARRAY' AND len({strays}) = 0"


def _is_shape(json: str) -> str:
    coordinates = f"({json} -> '$.coordinates')::VARCHAR"
    return case({_is_kind(json, kind): matches(coordinates, rf"\[\]|{regex}") for kind, regex in _COORDINATES.items()})


def _is_geometry(json: str) -> str:
    shapes = _all(json, "geometries", "__shape", _is_shape("__shape"))
    return case({_is_kind(json, "GeometryCollection"): shapes}, _is_shape(json))


def _is_feature(json: str) -> str:
    geometry = f"({json} -> '$.geometry')"
    return f"{_is_kind(json, 'Feature')} AND (json_type({geometry}) = 'NULL' OR {_is_geometry(geometry)})"


def _is_geojson(json: str) -> str:
    features = _all(json, "features", "__feature", _is_feature("__feature"))
    kinds = {_is_kind(json, "FeatureCollection"): features, _is_kind(json, "Feature"): _is_feature(json)}
    return case(kinds, _is_geometry(json))


def _is_topojson(json: str) -> str:
    return f"{_is_kind(json, 'Topology')} AND json_type({json}, '$.objects') = 'OBJECT'"


_OBJECT = r"(?s)\{.*"
FORMATS = {
    "string": {
        "email": Pattern(_EMAIL, meaning="an email address"),
        "uri": Pattern(_URI, meaning="a URI"),
        "uuid": Pattern(UUID, meaning="a UUID"),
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
        "default": Pattern(_OBJECT, meaning="a JSON object", hint="GeoJSON", also=_is_geojson),
        "topojson": Pattern(_OBJECT, meaning="a JSON object", hint="TopoJSON", also=_is_topojson),
    },
    "array": {"default": Pattern(r"(?s)\[.*", meaning="a JSON array")},
}
