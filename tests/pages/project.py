import json
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

CHECKOUT = Path(__file__).parents[2]
ETL = str(Path(sys.executable).with_name("etl"))
# A file that is edited twice within a second must not be read from its old bytecode.
ENVIRONMENT = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}


class Project:
    """A user's project, worked on through the `etl` command."""

    def __init__(self, root, *catalogue):
        self.root = root
        self.write("pyproject.toml", f"[tool.etl]\ncatalogue = {json.dumps(catalogue)}\n")

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(dedent(text), encoding="utf-8")

    def edit(self, name, old, new):
        text = (self.root / name).read_text(encoding="utf-8")
        assert old in text
        (self.root / name).write_text(text.replace(old, new), encoding="utf-8")

    def etl(self, *arguments, code=0, **options):
        done = subprocess.run(
            [ETL, *arguments], cwd=self.root, env=ENVIRONMENT, capture_output=True, encoding="utf-8", **options
        )
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr if code else done.stdout

    def start(self, *arguments):
        return subprocess.Popen([ETL, *arguments], cwd=self.root, env=ENVIRONMENT, stdout=subprocess.DEVNULL)

    def url(self, name):
        return (self.root / "site" / f"{name}.html").as_uri()
