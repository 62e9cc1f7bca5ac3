"""Loading a contract, and what derives from it without a delivery."""

import subprocess
import sys
from datetime import date
from decimal import Decimal

import jsonschema
import openpyxl
import pytest
from ruamel.yaml import YAML

from etl_defs.deliveries import (
    DeliveredFile,
    Period,
    check_delivery,
    context_names,
    contract_json_schema,
    contract_pipeline,
    load_contract,
    write_template,
)
from etl_defs.errors import ConfigError
from etl_defs.orchestration.job import build_job
from tests.deliveries.helpers import LEDGER, lay_out_ledger, rows


def edited(folder, old, new):
    lay_out_ledger(folder, ("contract.yaml", old, new))
    return folder / "contract.yaml"


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("    required: false", "    requried: false", 'Unknown key "requried". Did you mean "required"?'),
        ("minimum: 0", "minimun: 0", 'Unknown property "minimun". Did you mean "minimum"?'),
        ('{delimiter: ";"}', '{delimeter: ";"}', 'Unknown key "delimeter". Did you mean "delimiter"?'),
        ("approval: dual", "approval: both", """"approval" must be 'single' or 'dual'."""),
        ("createdBy: both", "approval: single", 'This is not valid YAML: found duplicate key "approval".'),
        ("entity: units", "entity: unit_", 'Unknown entity "unit_". Did you mean "units"?'),
        ("from: vat", "from: tva", 'Unknown table "tva".'),
        ("area_m2: replace", "area_m3: replace", 'Unknown field "area_m3". Did you mean "area_m2"?'),
        ("id: vat-entry-known", "id: In-Period", 'The name "In-Period" is used twice.'),
        ("role: vat", "role: ../vat", '"role" must start with a letter or digit'),
        ("{name: area, ", "{name: _line, ", 'The name "_line" is reserved.'),
        ("enum: [D, C]", "enum: [01, C]", "must be text: put it in quotation marks"),
        ("    required: false", "    encoding: klingon", "klingon"),
        ("    required: false", "    match: *.csv", "needs quotation marks"),
        ("VAT refers to the unknown entry {entry}", "{entry} ", '"message" must be text.'),
        (
            "primaryKey: [unit]",
            "foreignKeys: [{fields: unit, reference: {resource: jornal, fields: unit}}]",
            '"journal"?',
        ),
        (
            "primaryKey: [unit]",
            "foreignKeys: [{fields: rent, reference: {resource: vat, fields: entry}}]",
            "the type of",
        ),
    ],
)
def test_a_fault_is_told_with_its_line(tmp_path, old, new, problem):
    text = (LEDGER / "contract.yaml").read_text()
    with pytest.raises(ConfigError) as raised:
        load_contract(edited(tmp_path, old, new))
    line = text[: text.index(old)].count("\n") + 1
    assert raised.value.message.startswith(f"contract.yaml, line {line}: ")
    assert problem in raised.value.message


@pytest.mark.parametrize(
    ("content", "problem"),
    [(b"", "A contract must hold keys"), (b"name: a", '"sources" is missing'), (b"name: \xe4", "is not UTF-8")],
)
def test_a_file_that_is_no_contract(tmp_path, content, problem):
    (tmp_path / "c.yaml").write_bytes(content)
    with pytest.raises(ConfigError, match=problem):
        load_contract(tmp_path / "c.yaml")


def test_it_is_yaml_1_2_and_keeps_every_digit(tmp_path):
    (tmp_path / "c.yaml").write_text(
        """\ufeffname: c\nversion: 1.10\nsources:\n- role: no\n  schema:\n    fields:
        - {name: country, constraints: {enum: [NO, 2026-01-01]}}
        - {name: amount, type: number, constraints: {maximum: 12345678901234567.89}}""",
        encoding="utf-8",
    )
    contract = load_contract(tmp_path / "c.yaml")
    country, amount = contract.sources[0].compiled.columns
    assert (contract.version, contract.roles_of("NO.csv")) == ("1.10", ["no"])
    assert (country.enum, amount.maximum) == (("NO", "2026-01-01"), Decimal("12345678901234567.89"))


def test_the_json_schema_accepts_the_example_and_refuses_a_typo():
    example = YAML(typ="safe").load(LEDGER / "contract.yaml")
    jsonschema.validate(example, contract_json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**example, "aproval": "dual"}, contract_json_schema())


def test_the_model_needs_no_dagster():
    script = f"from etl_defs.deliveries import load_contract; load_contract(r'{LEDGER}/contract.yaml'); import sys; "
    subprocess.run([sys.executable, "-c", script + "assert 'dagster' not in sys.modules"], check=True)


@pytest.mark.parametrize(
    ("text", "start", "end", "label"),
    [
        ("2026", "2026-01-01", "2026-12-31", "2026"),
        ("2026-q4", "2026-10-01", "2026-12-31", "2026-Q4"),
        ("2024-02", "2024-02-01", "2024-02-29", "2024-02"),
        ("2026-01..2026-03", "2026-01-01", "2026-03-31", "2026-Q1"),
        ("2026-03-01..2026-03-15", "2026-03-01", "2026-03-15", "2026-03-01..2026-03-15"),
    ],
)
def test_periods(text, start, end, label):
    period = Period.parse(text)
    assert (str(period.start), str(period.end), period.label) == (start, end, label)


@pytest.mark.parametrize("text", ["", "March", "2026-13", "2026-00", "2026-Q5", "2026-02-30", "2026..", "2026..2025"])
def test_what_is_no_period(text):
    with pytest.raises(ConfigError):
        Period.parse(text)


def test_a_contract_is_a_job_with_an_op_for_each_part():
    pipeline = contract_pipeline(LEDGER / "contract.yaml")
    job = build_job(pipeline, pipeline.plan())
    files = [str(LEDGER / "journal.csv"), f"rent_roll={LEDGER / 'rent_roll.csv'}"]
    result = job.execute_in_process({"resources": {"params": {"config": {"files": files, "period": "2026-03"}}}})
    done = {event.step_key for event in result.get_step_success_events()}
    assert {
        "catalogue_account_map",
        "file_vat",
        "transformer_vat_to_lines",
        "file_journal_check",
        "rule_in_period",
    } < done
    assert result.success


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("ANTI JOIN bookings", "ANTI JOIN booking", 'Rule "vat-entry-known": The rule references an unknown table'),
        ("assert: category", "assert: kind", 'Rule "account-mapped": The rule references an unknown column "kind"'),
        ("{difference}", "{gap}", "The rule's message references an unknown column"),
        ("replace(area", "replace(size", 'Transformer "rent-roll-to-units": The mapping references an unknown column'),
    ],
)
def test_a_catalogue_refuses_sql_that_does_not_bind(tmp_path, old, new, problem):
    with pytest.raises(ConfigError, match=problem):
        contract_pipeline(edited(tmp_path, old, new)).plan()


def test_context_names(tmp_path):
    path = edited(tmp_path, "u.rent * 0.1", "u.rent * $tolerance AND '$quoted' <> $provider")
    assert context_names(load_contract(path)) == ["tolerance"]
    assert contract_pipeline(path).plan()


def test_a_filled_template_is_a_delivery(tmp_path):
    (tmp_path / "c.yaml").write_text("""
        name: c
        sources:
          - role: first
            schema: {fields: &same [{name: account}, {name: day, type: date, format: "%d.%m.%Y"}]}
          - role: second
            preamble: [{name: year, type: year, row: 2, column: 2}]
            schema: {fields: *same}
    """)
    write_template(load_contract(tmp_path / "c.yaml"), tmp_path / "t.xlsx")
    book = openpyxl.load_workbook(tmp_path / "t.xlsx")
    assert book["first"].column_dimensions["A"].number_format == "@"
    book["first"].append(["0620", date(2026, 3, 1)])
    book["second"]["B2"] = 2026
    book["second"].append(["1200", date(2026, 3, 2)])
    book.save(tmp_path / "t.xlsx")
    files = [DeliveredFile(role, tmp_path / "t.xlsx") for role in ("first", "second")]
    assert check_delivery(tmp_path / "c.yaml", files, out=tmp_path / "out").violations == []
    assert rows(tmp_path, "entities/first", "account", "day") == [("0620", date(2026, 3, 1))]
    assert rows(tmp_path, "entities/second", "account", "year", "_line") == [("1200", 2026, 4)]

    book.copy_worksheet(book["first"])
    book.save(tmp_path / "t.xlsx")
    assert "could each be the table" in check_delivery(tmp_path / "c.yaml", files).violations[0].message


@pytest.mark.slow
def test_a_template_gives_each_role_its_sheet(tmp_path):
    write_template(load_contract(LEDGER / "contract.yaml"), tmp_path / "t.xlsx")

    def statuses(*others, name="t.xlsx"):
        files = [DeliveredFile(None, path) for path in (tmp_path / name, *others)]
        return [file.status for file in check_delivery(LEDGER / "contract.yaml", files).files]

    assert statuses() == ["ERROR", "ERROR", "NOT_DELIVERED"]  # Untouched, it has no rows.
    assert statuses(LEDGER / "rent_roll.csv") == ["ERROR", "PARSED", "NOT_DELIVERED"]
    book = openpyxl.load_workbook(tmp_path / "t.xlsx")
    for role, delimiter in (("journal", ","), ("rent_roll", ";")):
        book[role].append((LEDGER / f"{role}.csv").read_text().splitlines()[1].split(delimiter))
    book.create_sheet("Notes").append(["Read me"])
    book["Notes"].append(["There is no VAT this month"])
    book.save(tmp_path / "t.xlsx")
    assert statuses() == ["PARSED", "PARSED", "NOT_DELIVERED"]

    book["vat"].append(["E1", 1])
    book.save(tmp_path / "t.xlsx")
    book.save(tmp_path / "journal.xlsx")
    assert statuses() == ["PARSED"] * 3
    assert statuses(name="journal.xlsx") == ["PARSED"] * 3
    assert statuses(LEDGER / "rent_roll.csv", LEDGER / "vat.csv", name="journal.xlsx") == ["PARSED"] * 3
    book["rent_roll"].delete_rows(2)
    book.save(tmp_path / "journal.xlsx")
    assert statuses(name="journal.xlsx") == ["PARSED", "MISSING", "PARSED"]


def nested_aliases(first, level):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {level(f'*a{n}')}\n" for n in range(12))


@pytest.mark.parametrize(
    "text",
    [
        nested_aliases("[x]", lambda alias: f"[{', '.join([alias] * 9)}]"),
        nested_aliases("{x: 1}", lambda alias: f"{{<<: [{', '.join([alias] * 9)}]}}"),
        f"a: &a {'x' * 100_000}\nb: [{', '.join(['*a'] * 100)}]",
        "sources: &a [*a]",
        "#" * 5_000_001,
    ],
    ids=["lists", "merges", "long text", "circle", "long file"],
)
def test_a_contract_past_the_limits_is_refused(tmp_path, text):
    (tmp_path / "contract.yaml").write_text(text)
    with pytest.raises(ConfigError, match=r"contract\.yaml is too large"):
        load_contract(tmp_path / "contract.yaml")


def test_aliases_within_the_limits_work(tmp_path):
    text = "name: a\nsources:\n- &one {role: a, schema: {fields: [{name: id}]}}\n- {<<: *one, role: b}\n"
    (tmp_path / "contract.yaml").write_text(text)
    assert [source.role for source in load_contract(tmp_path / "contract.yaml").sources] == ["a", "b"]
