"""Random tables in random dialects, some damaged: each record is found again, as a row or an error, on its line."""

import csv
import io
import json
import os
import random
import re
from dataclasses import dataclass, field

import pytest

from etl_defs.files import FileRefused, staging
from etl_defs.files.formats.csv import fast_path
from etl_defs.files.formats.json_lines import FlatLines

ROUNDS = int(os.environ.get("PROPERTY_ROUNDS", "40"))
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))]
PLAIN = ["a", "NA", "007", "1.5", "é", "漢", "😀", " ", "#", "x y", "\ufeff", "\u2028", "\x0b", "\x1a", "null"]
AWKWARD = [",", ";", "\t", "|", '"', "'", "\\", '""', "\n", "\r\n", "\r", "a\0b"]


@dataclass
class Sample:
    names: list[str]
    dialect: dict
    encoding: str
    text: str = ""
    rows: dict[int, tuple] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)
    refused_at: int | None = None

    @property
    def line(self):
        return 1 + len(re.findall(r"\r\n|\r|\n", self.text))


def value(rng, pieces):
    return "".join(rng.choices(pieces, k=rng.choice([0, 1, 1, 2, 4])))


def random_sample(rng):
    width = rng.randint(2, 5)
    delimiter, quote = rng.choice(",;\t|"), rng.choice('"""\'')
    dialect = {"quoteChar": quote, "etl:totalsAreData": True} | ({"delimiter": delimiter} if rng.random() < 0.3 else {})
    sample = Sample([f"col_{n}" for n in range(width)], dialect, rng.choice(["utf-8"] * 4 + ["utf-8-sig", "utf-16"]))
    ends = rng.choice([["\n"], ["\n"], ["\r\n"], ["\r\n"], ["\r"], ["\n", "\r\n", "\r"]])
    pieces = PLAIN + rng.choice([[], AWKWARD[:8], AWKWARD])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    trailing = delimiter * rng.choice([0, 0, 0, 1, 2])
    damage = rng.choice([0, 0, 0.05, 0.3])

    def joined(cells):
        out = io.StringIO()
        csv.writer(out, delimiter=delimiter, quotechar=quote, quoting=quoting).writerow(cells)
        return out.getvalue().removesuffix("\r\n")

    def write(text):
        end = rng.choice(ends)
        sample.text += text + ("\r" if not text and sample.text.endswith("\r") else end)

    titles = ["Report", "", delimiter * 2, joined(["As of", "2026"]), 'Pipes of 3" and more', joined(["two\nlines"])]
    for title in [f"sep={delimiter}"] * (rng.random() < 0.1) + rng.choices(titles, k=rng.choice([0, 0, 1, 3])):
        write(title)
    write(joined([rng.choice([name, name.upper(), f" {name.replace('_', ' ')} "]) for name in sample.names]) + trailing)
    for _ in range(rng.choice([0, 1, 5, 40])):
        cells = [value(rng, pieces) for _ in range(width)]
        cells[rng.randrange(width)] += "v"
        kind = rng.choice(["blank", "long", "short", "inch", "stray", "padded"]) if rng.random() < damage else "sound"
        if kind == "blank":
            write(rng.choice(["", " ", delimiter * (width - 1), joined([""] * width), delimiter.join(" " * width)]))
        elif kind in ("long", "short", "stray"):
            broken = {
                "long": joined([*cells, "v"]),
                "short": joined(["v", *cells[2:]]),
                "stray": delimiter.join([f"{quote}big{quote} one"] + ["v"] * (width - 1)),
            }
            sample.errors[sample.line] = broken[kind]
            write(broken[kind])
        elif kind == "inch":
            sample.rows[sample.line] = (f"3{quote} pipe", *["v"] * (width - 1))
            write(delimiter.join(sample.rows[sample.line]) + trailing)
        elif kind == "padded":
            sample.rows[sample.line] = ("a", *["v"] * (width - 1))
            write(delimiter.join(f" {quote}{cell}{quote} " for cell in sample.rows[sample.line]) + trailing)
        else:
            sample.rows[sample.line] = tuple(cell or None for cell in cells)
            text = joined(cells)
            if re.search(f"(?:^|{re.escape(delimiter)}) +{quote}", text) and quoting == csv.QUOTE_MINIMAL:
                quoting, kept = csv.QUOTE_ALL, quoting
                text, quoting = joined(cells), kept
            write(text + trailing)
    if rng.random() < damage:
        sample.refused_at = sample.line
        write(f"v{delimiter}{quote}never closed")
        write(joined(["v"] * width))
    elif rng.random() < 0.3:
        sample.text = sample.text.removesuffix("\n").removesuffix("\r")
    else:
        for _ in range(rng.choice([0, 0, 2])):
            write("")
    return sample


def outcome(read, content, *columns, **options):
    try:
        result = read(content, *columns, **options)
    except FileRefused as refusal:
        return refusal.message
    return result.records


@pytest.fixture
def small_steps(monkeypatch):
    """So that small files have seams."""
    monkeypatch.setattr(fast_path, "BLOCK", 256)
    monkeypatch.setattr(staging, "BATCH_CELLS", 40)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_record_is_a_row_or_an_error_on_its_line(read, small_steps, seed):
    rng = random.Random(seed)
    ways = set()
    for _ in range(ROUNDS):
        sample = random_sample(rng)
        arguments = (sample.text.encode(sample.encoding), *sample.names)
        options = {"dialect": sample.dialect, "encoding": sample.encoding}
        if sample.refused_at:
            refusal = read.refusal(*arguments, **options)
            assert (refusal.rule, refusal.line) == ("quote", sample.refused_at), sample
            continue
        result = read(*arguments, **options)
        ways.add(result.in_place)
        errors = {line: text for line, _, _, text in result.faults}
        assert errors == sample.errors, sample
        assert result.lines == sorted(sample.rows | sample.errors), sample
        assert {n: row for n, row in zip(result.lines, result.rows, strict=True) if n not in errors} == sample.rows
    assert ways == {True, False}


def mutated(rng, data, pieces):
    for _ in range(rng.choice([0, 1, 1, 2])):
        at = rng.randrange(len(data) + 1)
        data = data[:at] + rng.choice(pieces) + data[at + rng.choice([0, 1]) :]
    return data


@pytest.mark.parametrize("seed", SEEDS)
def test_the_fast_parsers_agree_with_the_csv_module_on_any_bytes(read, small_steps, monkeypatch, seed):
    rng = random.Random(seed)
    pieces = [b"", b",", b'"', b" ", b"\n", b"\r", b"\r\n", b"\0", b"\xff", b"\xed\xa0\x80", b"\xef\xbb\xbf", b'""']
    for _ in range(ROUNDS):
        width, end = rng.randint(1, 3), rng.choice(["\n", "\r\n"])
        values = rng.choice([["a", "é"], ["a", "", " "], ["a", '"b"', '""', '"c,""d"""', "", '" "']])
        rows = [",".join(rng.choices(values, k=width)) for _ in range(rng.choice([1, 3, 60]))]
        names = list("xyz"[:width])
        titles = rng.choices(["", "t", '"t",', ",,,,"], k=rng.choice([0, 0, 2]))
        text = rng.choice(["", "\ufeff"]) + end.join([*titles, ",".join(names), *rows]) + end * rng.randint(0, 3)
        data = mutated(rng, text.encode(), pieces)
        fast = outcome(read, data, *names)
        with monkeypatch.context() as patch:
            patch.setattr(fast_path.Grammar, "suits", lambda *_: False)
            assert outcome(read, data, *names) == fast, data


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_flat_json_lines_agree_with_the_json_module(read, small_steps, monkeypatch, seed):
    rng = random.Random(seed)
    pieces = [b"", b",", b'"', b" ", b"\n", b"\r", b"\\", b"0", b"}", b":", b',"b":', b"\t"]
    for _ in range(ROUNDS):
        separators = rng.choice([(",", ":"), (", ", ": ")])
        texts = [*PLAIN, ",", ", ", '"', ":", "}", ',"b":']
        records = [
            {key: rng.choice([None, 7, -1.5e30, True, value(rng, texts), value(rng, texts)]) for key in ("a", "b", "é")}
            for _ in range(rng.choice([1, 30]))
        ]
        text = "".join(json.dumps(record, separators=separators, ensure_ascii=False) + "\n" for record in records)
        data = mutated(rng, text.encode(), pieces)
        fast = outcome(read, data, file="data.jsonl")
        with monkeypatch.context() as patch:
            patch.setattr(FlatLines, "like", lambda _: None)
            assert outcome(read, data, file="data.jsonl") == fast, data
