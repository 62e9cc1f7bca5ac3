import json

import pydantic
import pytest

from etl_defs.contracts import ForeignKey, TableSchema, schema_of, table_schema_of
from etl_defs.errors import ConfigError
from tests.contracts.support import Refused, field, read

POINT = '{"type": "Point", "coordinates": [8.5, 47]}'
PUBLISHED = {
    "$schema": "https://datapackage.org/profiles/2.0/tableschema.json",
    "homepage": "https://example.org",
    "version": "1.0.0",
    "fields": [
        {"name": "id", "type": "integer", "title@de": "Nummer", "x:y": {"z": 1}, "example": 1},
        {"name": "parent", "type": "integer", "constraints": {"minimum": 1, "x:note": "kept"}},
        {"name": "code", "constraints": {"unique": True, "pattern": "[A-Z]+"}, "etl:aliases": ["Kürzel"]},
        {"name": "rent", "type": "number", "unit": "EUR", "decimalChar": ",", "etl:scale": 2},
        {"name": "since", "type": "date", "format": "fmt:%d.%m.%Y", "constraints": {"minimum": "01.02.2020"}},
        {"name": "mail", "format": "email", "missingValues": []},
    ],
    "missingValues": ["", "-"],
    "primaryKey": ["id"],
    "uniqueKeys": [["code", "since"]],
    "foreignKeys": [{"fields": ["parent"], "reference": {"resource": "", "fields": ["id"]}}],
}


def test_a_published_schema_is_kept_as_it_is():
    assert TableSchema.model_validate(PUBLISHED).model_dump(mode="json", exclude_unset=True) == PUBLISHED


def test_keys_and_columns():
    schema = schema_of(PUBLISHED)
    assert schema.unique_keys == (("id",), ("code",), ("code", "since"))
    assert schema.foreign_keys == (ForeignKey(("parent",), None, ("id",)),)
    assert [column.name for column in schema.columns if column.required] == ["id"]
    assert [column.missing_values for column in schema.columns[-2:]] == [("", "-"), ()]


def test_version_1_names_keys_without_a_list():
    reference = {"fields": "a", "reference": {"resource": "other", "fields": "b"}}
    schema = schema_of({"fields": [{"name": "a"}], "primaryKey": "a", "foreignKeys": [reference]})
    assert (schema.primary_key, schema.foreign_keys) == (("a",), (ForeignKey(("a",), "other", ("b",)),))


@pytest.mark.parametrize(
    ("match", "expected"),
    [("equal", "closed"), ("exact", "closed ordered"), ("subset", ""), ("superset", "closed absent")],
)
def test_fields_match(match, expected):
    schema = schema_of({"fields": [{"name": "a"}], "fieldsMatch": match})
    found = {"closed": schema.closed, "ordered": schema.ordered, "absent": schema.columns[0].may_be_absent}
    assert [name for name, holds in found.items() if holds] == expected.split()


def refusal(descriptor):
    with pytest.raises(pydantic.ValidationError) as caught:
        TableSchema.model_validate(descriptor)
    (error,) = caught.value.errors()
    return ".".join(map(str, error["loc"])), error["msg"]


@pytest.mark.parametrize(
    ("properties", "place", "words"),
    [
        ({"tpye": "date"}, "tpye", 'Did you mean "type"?'),
        ({"contraints": {}}, "contraints", 'Did you mean "constraints"?'),
        ({"decimal_char": ","}, "decimal_char", 'Did you mean "decimalChar"?'),
        ({"scale": 2}, "scale", 'Did you mean "etl:scale"?'),
        ({"etl:other": 2}, "etl:other", "Unknown property"),
        ({"required": True}, "required", 'under "constraints"'),
        ({"nullable": False}, "nullable", '"required" belongs under'),
        ({"constraints": {"requried": True}}, "constraints.requried", 'Did you mean "required"?'),
        ({"constraints": {"positive": True}}, "constraints.positive", "Unknown property"),
        ({"constraints": {"required": "no"}}, "constraints.required", "boolean"),
        ({"constraints": {"minimum": 1}}, "constraints.minimum", 'not supported for a field of type "string"'),
        ({"constraints": {"enum": ["a", 100]}}, "constraints.enum.1", "quotation marks"),
        ({"constraints": {"pattern": "("}}, "constraints.pattern", "not valid"),
        ({"constraints": {"pattern": "(?!0)[a-z-[aeiou]]"}}, "constraints.pattern", "a class within a class"),
        ({"type": "number", "etl:signs": {"negative": "-"}}, "etl:signs", "must be letters"),
        ({"type": "number", "etl:signs": {"negative": "H", "positive": "h"}}, "etl:signs", "among both"),
        ({"constraints": {"pattern": "[a-z-[aeiou]]"}}, "constraints.pattern", "a class within a class"),
        ({"type": "number", "etl:units": ["kg"]}, "etl:units", "bareNumber: false"),
        ({"type": "number", "bareNumber": False, "etl:units": ["000"]}, "etl:units.0", "start with a letter"),
        ({"type": "object", "constraints": {"jsonSchema": {}}}, "constraints.jsonSchema", "not supported"),
        ({"type": "date", "constraints": {"maximum": "soon"}}, "constraints.maximum", "not a valid date"),
        ({"type": "interger"}, "type", 'Did you mean "integer"?'),
        ({"type": "decimal"}, "type", 'Did you mean "number"?'),
        ({"format": "emial"}, "format", 'Did you mean "email"?'),
        ({"type": "date", "format": "%d.%m."}, "format", "must hold a year"),
        ({"type": "date", "format": "DD.MM.YYYY"}, "format", "%d.%m.%Y"),
        ({"type": "date", "format": "%d.%M.%Y"}, "format", "is the minute"),
        ({"type": "datetime", "format": "%Y %Z"}, "format", '"%Z" is not supported'),
        ({"type": "number", "groupChar": "."}, "groupChar", "must differ"),
        ({"decimalChar": ","}, "decimalChar", "not supported"),
        ({"missingValues": [0]}, "missingValues.0", "quotation marks"),
    ],
)
def test_a_faulty_field_is_refused_at_its_key(properties, place, words):
    found, message = refusal({"fields": [{"name": "a", **properties}]})
    assert (found, words in message) == (f"fields.0.{place}", True), message


@pytest.mark.parametrize(
    ("properties", "place", "words"),
    [
        ({"primarykey": "id"}, "primarykey", 'Did you mean "primaryKey"?'),
        ({"primaryKey": "idd"}, "primaryKey", 'Did you mean "id"?'),
        ({"fields": [{"name": "id"}, {"name": "ID "}]}, "fields.1.name", "already names"),
        ({"foreignKeys": [{"fields": "id", "reference": {"fields": ["a", "b"]}}]}, "reference.fields", "equally many"),
    ],
)
def test_a_faulty_schema_is_refused_at_its_key(properties, place, words):
    descriptor = {"fields": [{"name": "id"}], **properties}
    assert refusal(descriptor)[0].endswith(place)
    with pytest.raises(ConfigError, match=words):
        schema_of(descriptor)


@pytest.mark.parametrize(
    ("type_", "format_", "good", "bad"),
    [
        (
            "string",
            "email",
            ["a.b+c@example.org", "zoë@bücher.de"],
            ["a@b", "a..b@x.org", "a@-x.org", "mailto:a@x.org"],
        ),
        (
            "string",
            "uri",
            ["https://example.org:80/a?b=%20#c", "urn:isbn:1", "file:///a", "mailto:a@x.org"],
            ["example.org", "http://", "C:\\temp", "http://a/%zz", "http://<a>", "http://a:b"],
        ),
        ("string", "uuid", ["123e4567-e89b-12d3-a456-426614174000"], ["123", "123e4567-e89b12d3a456426614174000"]),
        ("string", "binary", ["YWJjZA=="], ["YWJjZA"]),
        ("year", "default", ["2026"], ["26"]),
        ("yearmonth", "default", ["2026-03"], ["2026-13", "0000-01"]),
        (
            "duration",
            "default",
            ["P1Y2MT3.5S", "PT1.5H", "P2W", "-P1D"],
            ["P", "PT", "P1DT", "PT1.2.3S", "PT.S", "P1D1Y", "P1Y1Y", "PT1.5H2M", "P1S"],
        ),
        ("geopoint", "default", ["90.5, -45", "-180,90.0"], ["90.5", "999, 999", "180.1, 0", "0, 90.5"]),
        ("geopoint", "array", ["[179.9, 1e-05]"], ["[0, 91]"]),
        ("object", "default", ['{"a": "NaN, }"}'], ["[1]", '{"a": NaN}', '{"a": 1,}']),
        ("array", "default", ["[1]"], ["[1", "[1,]", "[-Infinity]"]),
        (
            "geojson",
            "default",
            [POINT, f'{{"type": "FeatureCollection", "features": [{{"type": "Feature", "geometry": {POINT}}}]}}'],
            ["{}", POINT.replace("Point", "Polygon"), '{"type": "FeatureCollection", "features": [{}]}'],
        ),
        ("geojson", "topojson", ['{"type": "Topology", "objects": {}}'], [POINT]),
        ("date", "%a %Y-%m-%d", [], ["Mon 2026-03-01"]),
    ],
)
def test_other_types_and_formats(type_, format_, good, bad):
    results = read(field(type_, format=format_), [None, *good, *bad])
    assert [str(result) for result in results if not isinstance(result, Refused)] == ["None", *good]


def test_a_typed_number_must_be_a_year_too():
    assert [type(result) for result in read(field("year"), ["2026", "99999"], "BIGINT")] == [int, Refused]


def test_a_message_gives_the_authors_words_for_a_pattern():
    column = field("string", description="Four digits.", example="4000", constraints={"pattern": r"\d{4}"})
    assert read(column, ["1"])[0].message.endswith('is not in the agreed format (Four digits; for example "4000")')


def test_typed_output_is_described_in_default_spellings():
    described = json.loads(json.dumps(table_schema_of(schema_of(PUBLISHED))))
    assert described["fields"][3:] == [
        {"name": "rent", "type": "number", "etl:scale": 2},
        {"name": "since", "type": "date", "constraints": {"minimum": "2020-02-01"}},
        {"name": "mail", "type": "string", "format": "email"},
    ]
    assert table_schema_of(schema_of(described)) == described
    assert schema_of(described).unique_keys == schema_of(PUBLISHED).unique_keys
