"""Predicates on JSON text for the kinds of GeoJSON object, and the nesting of their coordinates."""

from etl_defs.sql import case, literal, matches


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


def is_geojson(json: str) -> str:
    features = _all(json, "features", "__feature", _is_feature("__feature"))
    kinds = {_is_kind(json, "FeatureCollection"): features, _is_kind(json, "Feature"): _is_feature(json)}
    return case(kinds, _is_geometry(json))


def is_topojson(json: str) -> str:
    return f"{_is_kind(json, 'Topology')} AND json_type({json}, '$.objects') = 'OBJECT'"
