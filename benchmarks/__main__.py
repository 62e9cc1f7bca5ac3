"""Runs the benchmarks, or those that are named, and writes each one's tables into docs/benchmarks.md."""

import re
import subprocess
import sys
from itertools import takewhile

from benchmarks.harness import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"

names = list(takewhile(lambda argument: not argument.startswith("-"), sys.argv[1:]))
options = sys.argv[1 + len(names) :]

for name in names or re.findall(r"<!-- (\w+) -->", PAGE.read_text()):
    print(f"benchmarks.{name}", file=sys.stderr)
    command = [sys.executable, "-m", f"benchmarks.{name}", *options]
    tables = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(tables)
    before, start, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
    _, end, after = rest.partition(f"<!-- /{name} -->")
    PAGE.write_text(f"{before}{start}\n{tables}\n{end}{after}")
