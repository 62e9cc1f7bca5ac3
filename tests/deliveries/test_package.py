import json
import zipfile
from datetime import UTC, datetime

import frictionless
import openpyxl
import pytest

from etl_defs.deliveries import SignOff, load_contract, verify_package, write_package
from etl_defs.errors import LoadError
from tests.deliveries.helpers import MARCH, check, check_ledger, money, rows, table

APPROVAL = SignOff(action="approved", by="approver@example.org", at=datetime(2026, 4, 2, tzinfo=UTC))


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ledger")
    result = check_ledger(folder, ("contract.yaml", "[csv, parquet]", "[csv, parquet, xlsx]"), without=["vat.csv"])
    contract = load_contract(folder / "contract.yaml")
    return lambda target, omissions=result.omissions, **more: write_package(
        target, contract, folder / "out", omissions=omissions, period=MARCH, **more
    )


def test_a_package_lists_what_it_omits_and_who_signed(tmp_path, pack):
    descriptor = pack(tmp_path / "p", sign_offs=[APPROVAL])
    assert descriptor == json.loads((tmp_path / "p/datapackage.json").read_text())
    assert descriptor["omissions"] == [{"role": "vat", "reason": "optional_not_delivered"}]
    assert descriptor["signOffs"] == [{"action": "approved", "by": APPROVAL.by, "at": "2026-04-02T00:00:00Z"}]
    assert {resource["title"] for resource in descriptor["resources"]} == {"bookings", "units"}
    assert (descriptor["approved"], verify_package(tmp_path / "p")) == (True, [])


def test_the_same_results_give_the_same_bytes(tmp_path, pack):
    pack(tmp_path / "a.zip"), pack(tmp_path / "b.zip")
    assert (tmp_path / "a.zip").read_bytes() == (tmp_path / "b.zip").read_bytes()
    assert verify_package(tmp_path / "a.zip") == []


def test_results_that_lack_an_entity_make_no_package(tmp_path, pack):
    with pytest.raises(LoadError, match="vat_lines"):
        pack(tmp_path / "p", omissions=[])
    assert list(tmp_path.iterdir()) == []


def test_only_an_unapproved_package_is_replaced(tmp_path, pack):
    assert pack(tmp_path / "p")["approved"] is False
    pack(tmp_path / "p", sign_offs=[APPROVAL])
    for target in (tmp_path / "p", tmp_path):
        with pytest.raises(LoadError, match="exists"):
            pack(target)


def test_verify_finds_each_change(tmp_path, pack):
    pack(tmp_path / "p")
    data = tmp_path / "p/data"
    (data / "bookings.csv").write_text((data / "bookings.csv").read_text().replace("840.50", "840.51"))
    (data / "units.csv").rename(data / "extra.csv")
    assert verify_package(tmp_path / "p") == [
        "data/bookings.csv has changed.",
        "data/units.csv is missing.",
        "data/extra.csv does not belong to the package.",
    ]


@pytest.mark.parametrize("descriptor", ["", "[]", '{"resources": []}', '{"resources": [{"path": "a"}]}', None])
def test_what_is_no_package_does_not_verify(tmp_path, descriptor):
    with zipfile.ZipFile(tmp_path / "p.zip", "w") as archive:
        archive.writestr("other" if descriptor is None else "datapackage.json", descriptor or "")
    assert verify_package(tmp_path / "p.zip") and verify_package(tmp_path / "none")


def test_frictionless_reads_every_value_back_and_no_text_is_a_formula(tmp_path):
    fields = [
        {"name": "Text", "title@de": "Buchungstext", "title": "Text"},
        money("amount", decimalChar=",", constraints={"minimum": "-0,5"}),
        {"name": "day", "type": "date", "format": "%d.%m.%Y"},
        *("at:datetime", "ok:boolean", "parent"),
    ]
    schema = table(*fields, primaryKey="Text", foreignKeys=[{"fields": "parent", "reference": {"fields": "Text"}}])
    texts = ["=1+1", "@a,\"b\"", "C:\\new", "-5", "+49 30", "two\nlines"]  # fmt: skip
    quoted = (text.replace('"', '""') for text in texts)
    data = "".join(f'"{text}";-0,25;01.03.2026;2026-03-01T08:00+01:00;true;-5\n' for text in quoted)
    contract = {"sources": [{"role": "Umsätze", "schema": schema}], "export": {"formats": ["csv", "xlsx"]}}
    assert check(tmp_path, contract, {"Umsätze.csv": f"text;amount;day;at;ok;parent\n{data}"}).violations == []
    descriptor = write_package(
        tmp_path / "p", load_contract(tmp_path / "contract.yaml"), tmp_path / "out", omissions=[]
    )

    assert descriptor["resources"][0]["schema"]["fields"][0]["title@de"] == "Buchungstext"
    package = frictionless.Package(str(tmp_path / "p/datapackage.json"))
    assert package.validate().flatten(["message"]) == []
    columns = ("Text", "amount", "day", "at", "ok", "_line")
    read = [tuple(row[name] for name in columns) for row in package.get_resource("umsatze").read_rows()]
    assert read == rows(tmp_path, "entities/Umsätze", *columns)
    assert (tmp_path / "p/data/umsatze.csv").read_text().splitlines()[1].startswith("\\=1+1,-0.25,2026-03-01,")
    cells = openpyxl.load_workbook(tmp_path / "p/data/umsatze.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in texts]
