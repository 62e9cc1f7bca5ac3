import subprocess
import sys
from pathlib import Path

import pytest

from etl_defs.cli.starter import lay_out

BIN = Path(sys.executable).parent


class Project:
    def __init__(self, root):
        self.root = root
        lay_out(root)

    def add(self, module, code):
        (self.root / f"{module}.py").write_text(code)
        settings = self.root / "pyproject.toml"
        settings.write_text(settings.read_text().replace("catalogue = [", f'catalogue = ["{module}",'))

    def run(self, program, *arguments, **options):
        return subprocess.run([BIN / program, *arguments], cwd=self.root, capture_output=True, text=True, **options)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
