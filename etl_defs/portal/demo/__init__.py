"""A throwaway workspace for looking around."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

PYPROJECT = '[tool.etl]\ncatalogue = ["balances.yaml", "ledger.yaml", "load_balances"]\n'


@contextmanager
def throwaway_project() -> Iterator[Path]:
    """Moves this process into a copy of the demo's project, out of reach of any real store or mail server."""
    with tempfile.TemporaryDirectory(prefix="etl-demo-") as folder, chdir(folder):
        shutil.copytree(Path(__file__).with_name("project"), folder, dirs_exist_ok=True)
        Path("pyproject.toml").write_text(PYPROJECT)
        for name in [name for name in os.environ if name.startswith("ETL_PORTAL_")]:
            del os.environ[name]
        yield Path(folder)
