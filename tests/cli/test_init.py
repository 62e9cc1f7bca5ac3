import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from click.testing import CliRunner

from etl_defs.cli.main import main

ROOT = Path(__file__).parents[2]


def test_a_project_from_the_wheel_runs_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.partition("/")[0].partition("-")[0] for name in wheel.namelist()} == {"etl_defs"}
        wheel.extractall(tmp_path / "site")

    def etl(*arguments, cwd):
        code = f"import etl_defs.cli.main as cli; assert cli.__file__.startswith({str(tmp_path)!r}); cli.main()"
        env = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run(
            [sys.executable, "-c", code, *arguments], cwd=cwd, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    etl("init", "p", cwd=tmp_path)
    assert "-p orders" in etl("list", cwd=tmp_path / "p")
    assert json.loads(etl("run", "orders-enriched-daily", cwd=tmp_path / "p"))["status"] == "partial"


def test_a_new_project_has_the_tests_that_its_pipelines_name(tmp_path):
    CliRunner().invoke(main, ["init", str(tmp_path)])
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "tests/test_reference_pipelines.py"], cwd=tmp_path, check=True
    )


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "dagster.yaml").write_text("mine")
    result = CliRunner().invoke(main, ["init", str(tmp_path)])
    assert result.exit_code == 1 and "already has dagster.yaml" in result.output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
