"""A run starts and ends quickly, and the user's code loses nothing by that."""

import subprocess
import sys

import pyarrow.parquet as pq
import pytest

RUN = """
import atexit, gc, sys
atexit.register(lambda: print("frozen" * bool(gc.get_freeze_count()), "pandas" * ("pandas" in sys.modules)))
import etl_defs as etl

class Sale(etl.Contract):
    name: str
    quantity: int

@etl.pipeline("sales")
def sales(g):
    valid = g.source("in", etl.FileSource("in.csv")).validate("valid", Sale, dead_letter=etl.FileSink("bad.parquet"))
    valid.sink("out", etl.FileSink("out.parquet"))
"""
SELF_REFERRING = """
class Buffer:
    def __del__(self, open=open):
        with open("left", "w") as file:
            file.write("kept")
buffer = Buffer()
buffer.itself = buffer
"""
SUSPENDED = """
def waiting(open=open):
    try:
        yield
    finally:
        with open("left", "w") as file:
            file.write("kept")
next(generator := waiting())
"""
IN_C = """
import pyarrow as pa
file = pa.output_stream("left", buffer_size=1000)
file.write(b"kept")
"""


def exit_of(folder, code=""):
    (folder / "in.csv").write_text("name,quantity\nAnna,1\nBen,many\nshort\n")
    done = subprocess.run(
        [sys.executable, "-c", f"{RUN}{code}\netl.run(sales)"], cwd=folder, capture_output=True, text=True, check=True
    )
    assert pq.read_table(folder / "out.parquet").to_pylist() == [{"name": "Anna", "quantity": 1}]
    return done.stdout.split()


def test_a_plain_run_loads_no_pandas_and_spares_the_last_collections(tmp_path):
    assert exit_of(tmp_path) == ["frozen"]


@pytest.mark.parametrize("code", ["file = open('left', 'w'); file.write('kept')", SELF_REFERRING, SUSPENDED, IN_C])
def test_what_the_users_code_has_left_unfinished_is_finished(tmp_path, code):
    assert "frozen" not in exit_of(tmp_path, code)
    assert (tmp_path / "left").read_text() == "kept"
