"""Compressed files and zip archives give what their plain files do."""

import bz2
import gzip
import io
import lzma
import tempfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl_defs as etl
from etl_defs.errors import ExtractError
from etl_defs.files import limits
from etl_defs.sql import visible
from tests.connectors import systems
from tests.files.workbooks import workbook, zipped

PACKERS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
LONG = b"a,b\n" + b"".join(b"%d,x\n" % n for n in range(5000))


def parquet():
    pq.write_table(pa.table({"a": ["1"], "b": ["x"]}), out := io.BytesIO())
    return out.getvalue()


@pytest.mark.parametrize("suffix", [*PACKERS, ".zip"])
def test_every_format_may_be_packed(read, suffix, tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    contents = {
        "t.csv": b"a;b\n1;x\n",
        "t.jsonl": b'{"a": 1, "b": "x"}',
        "t.json": b'[{"a": 1, "b": "x"}]',
        "t.xlsx": workbook(["a", "b"], [1, "x"]),
        "t.parquet": parquet(),
    }
    for name, content in contents.items():
        packed = PACKERS[suffix](content) if suffix in PACKERS else zipped({name: content, "__MACOSX/._t": "x"})
        assert read(packed, "a", "b", file=name + suffix).rows == [("1", "x")]
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_joined_streams_are_all_read_and_damage_is_refused(read, pack):
    first, second = pack(LONG), pack(b"last,y\n")
    assert read(first + second, "a", "b").rows[-2:] == [("4999", "x"), ("last", "y")]
    for damaged in (first[:-9], first[: len(first) // 2], first + second[:-5], first + b"?" + second[1:]):
        assert read.refusal(damaged, "a", "b").rule == "damaged"


def test_a_damaged_or_nested_zip_is_refused(read):
    whole = zipped({"t.csv": LONG})
    assert read.refusal(whole[:-30], file="t.zip").rule == "damaged"
    assert read.refusal(whole[:200] + b"????" + whole[204:], file="t.zip").rule == "damaged"
    assert read.refusal(zipped({}), file="t.zip").rule == "empty"
    assert "Unpack" in read.refusal(zipped({"t.zip": whole}), file="t.zip").problem
    assert "2 files" in read.refusal(zipped({"a.csv": LONG, "b.csv": LONG}), file="t.zip").problem


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: zipped({"t.csv": data})])
def test_unpacking_has_a_limit(read, pack, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_ALLOWANCE", 1000)
    assert len(read(pack(LONG), "a", "b").rows) == 5000
    assert "200 times its size" in read.refusal(pack(b"a,b\n" + b"1,x\n" * 500_000), "a", "b").problem
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)
    assert read.refusal(pack(LONG), "a", "b").rule == "limit"


def test_a_source_reads_the_members_and_can_name_each_records_file(tmp_path):
    members = {"day=2/b.csv.gz": gzip.compress(b"n\n2\n"), "day=1/a.csv": "n\n1\n", "notes.txt": "Hello"}
    (path := tmp_path / "in.zip").write_bytes(zipped(members))
    records = systems.read(etl.FileSource(path, members="*.csv*", filename="file"))
    assert [{name: record[name] for name in visible(record)} for record in records] == [
        {"n": "1", "day": "1", "file": f"{path}/day=1/a.csv"},
        {"n": "2", "day": "2", "file": f"{path}/day=2/b.csv.gz"},
    ]
    with pytest.raises(ExtractError, match=r'Did you mean "notes\.txt"'):
        systems.read(etl.FileSource(path, members="note.txt"))
    with pytest.raises(ExtractError, match='has a column "N" of its own'):
        systems.read(etl.FileSource(path, members="a.csv", filename="N"))
