"""Random tables in random dialects, some damaged: each record is found again, as a row or an error, on its line."""

import csv
import io
import json
import os
import random
import re
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pytest

from etl_defs.contracts import Column
from etl_defs.files import FileRefused, blocks
from etl_defs.files.formats.csv import bulk
from etl_defs.files.formats.json_lines import bulk as json_bulk
from etl_defs.files.formats.json_lines import tokens, uniform

ROUNDS = int(os.environ.get("PROPERTY_ROUNDS", "40"))
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))]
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


def shrink_blocks(rng, monkeypatch):
    """So that small files have seams, in any place."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", rng.choice([7, 60, 256, 4096]))
    monkeypatch.setattr(blocks, "BLOCK_CELLS", rng.choice([24, 400]))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_record_is_a_row_or_an_error_on_its_line(read, monkeypatch, seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        shrink_blocks(rng, monkeypatch)
        sample = random_sample(rng)
        arguments = (sample.text.encode(sample.encoding), *sample.names)
        options = {"dialect": sample.dialect, "encoding": sample.encoding}
        if sample.refused_at:
            refusal = read.refusal(*arguments, **options)
            assert (refusal.rule, refusal.line) == ("quote", sample.refused_at), sample
            continue
        result = read(*arguments, **options)
        errors = {line: text for line, _, _, text in result.faults}
        assert errors == sample.errors, sample
        assert result.lines == sorted(sample.rows | sample.errors), sample
        assert {n: row for n, row in zip(result.lines, result.rows, strict=True) if n not in errors} == sample.rows


def mutated(rng, data, pieces):
    for _ in range(rng.choice([0, 1, 1, 2])):
        at = rng.randrange(len(data) + 1)
        data = data[:at] + rng.choice(pieces) + data[at + rng.choice([0, 1]) :]
    return data


def assert_agree(rng, monkeypatch, outcome, without_bulk, data):
    """In bulk and by tiny blocks, against one row at a time in one block."""
    with monkeypatch.context() as patch:
        shrink_blocks(rng, patch)
        fast = outcome()
    with monkeypatch.context() as patch:
        patch.setattr(*without_bulk)
        slow = outcome()
    both_refuse = isinstance(fast, str) and isinstance(slow, str)
    if not (both_refuse and "encoding" in slow):  # Of two faults, the smaller block may hold only the earlier.
        assert fast == slow, data


@pytest.mark.parametrize("seed", SEEDS)
def test_csv_in_bulk_agrees_with_the_csv_module_on_any_bytes(read, monkeypatch, seed):
    rng = random.Random(seed)
    pieces = [b"", b",", b'"', b" ", b"\n", b"\r", b"\r\n", b"\0", b"\xff", b"\xed\xa0\x80", b"\xef\xbb\xbf", b'""']
    pieces += [b"\\", b"\n#", b"\nx,y\n", b"\nX, \xc3\x9c ,Z\n", b"\n,,\n", b"\n\n"]
    dialects = [{}] * 4 + [{"escapeChar": "\\"}, {"doubleQuote": False}, {"commentChar": "#"}, {"quoteChar": ""}]
    dialects.append({"skipInitialSpace": True})
    for _ in range(3 * ROUNDS):
        width, end = rng.randint(1, 3), rng.choice(["\n", "\r\n", "\r", ",\n"])
        quoted = ["a", '"b"', '""', '"c,""d"""', "", '" "']
        tall = ["1", "2", '"1\n2"', '"1,2\r\n1,2"', '"\n\n"']
        padded = ["a", ' "b"', ' "c, d" ', ' ""', " e", '"f "', ' " ""g"""']
        summed = ["1", "2", "2", "", "Total", "Sum of x"]
        values = rng.choice([["a", "é"], ["a", "", " "], quoted, tall, padded, summed])
        rows = [",".join(rng.choices(values, k=width)) for _ in range(rng.choice([1, 3, 60]))]
        names = list("xüz"[:width])
        columns = [Column(name, rng.choice(["VARCHAR", "BIGINT"])) for name in names]
        titles = rng.choices(["", "t", '"t",', ",,,,"], k=rng.choice([0, 0, 2]))
        notes = rng.choices(["", "", "Source: us", "Thanks"], k=rng.choice([0, 0, 3]))
        text = rng.choice(["", "\ufeff"]) + end.join([*titles, ",".join(names), *rows, *notes])
        text += end * rng.randint(0, 3)
        data, dialect = mutated(rng, text.encode(), pieces), rng.choice(dialects)
        reading = partial(outcome, read, data, *columns, dialect=dialect)
        assert_agree(rng, monkeypatch, reading, (bulk, "can_prove", lambda *_: False), (data, dialect))


def one_by_one(lines, keys):
    return json_bulk.Parsed(lines, np.zeros(len(lines), bool), {})


def like(rng, model):
    """A value with the same keys."""
    if isinstance(model, dict):
        return {key: like(rng, each) for key, each in model.items()}
    return [like(rng, None) for _ in range(rng.randrange(3))] if isinstance(model, list) else json_value(rng, depth=4)


def json_value(rng, depth=0):
    texts = [*PLAIN, ",", ", ", '"', ":", "}", "{", "[", "\\", "/", "\n", ',"b":', "\\u0041"]
    kind = rng.choice(["scalar"] * 3 + ["text"] * 3 + ["list", "object"] * (depth < 4))
    if kind == "list":
        return [json_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    if kind == "object":
        return {value(rng, texts): json_value(rng, depth + 1) for _ in range(rng.randrange(3))}
    return value(rng, texts) if kind == "text" else rng.choice([None, 7, -1.5e30, 0.25, True, False])


@pytest.mark.parametrize("seed", SEEDS)
def test_json_lines_in_bulk_agree_with_the_json_module(read, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(uniform, "_LEAST_SHARE", 0.3)
    monkeypatch.setattr(tokens, "_WORTH_A_PATTERN", 3)
    pieces = [b"", b",", b'"', b" ", b"\n", b"\r", b"\\", b"0", b"}", b":", b',"b":', b"\t", b"\\/", b"\\ud83d", b"[]"]
    pieces += [b"[", b"]", b"{", b",,", b"1 ", b"null"]
    contracts = [
        [],
        [Column("a", "VARCHAR"), Column("b", "BOOLEAN", true_values=("ja",))],
        [Column("a", "DECIMAL", decimal_char=","), Column("b", "VARCHAR[]", delimiter=";")],
        [Column("a", "DATE"), Column("é", "BIGINT", default=5, may_be_absent=True)],
    ]
    for _ in range(ROUNDS):
        spelling = {"separators": rng.choice([(",", ":"), (", ", ": "), (" , ", " : "), ("\t,", ":  ")])}
        spelling["ensure_ascii"] = rng.random() < 0.5
        keys = rng.choice([["a", "b", "é"], ["a", "A", "b", "é", "x y", "x_y", ""]])
        records = [
            {key: json_value(rng) for key in rng.sample(keys, rng.randint(1, 3))} for _ in range(rng.choice([1, 60]))
        ]
        if rng.random() < 0.5:
            records = [like(rng, records[0]) for _ in records]
        text = "".join(json.dumps(record, **spelling) + rng.choice(["\n", "\r\n"]) for record in records)
        data = b"".join(
            mutated(rng, line, pieces) if rng.random() < 0.3 else line for line in text.encode().splitlines(True)
        )
        data = data.decode(errors="ignore").encode()
        reading = partial(outcome, read, data, *rng.choice(contracts), file="data.jsonl")
        assert_agree(rng, monkeypatch, reading, (json_bulk, "parse", one_by_one), data)
