"""The catalogue inside somebody's own Dagster project."""

import os
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest

import etl_defs as etl
from tests.orchestration import shop

CHECKOUT = Path(__file__).parents[2]
CATALOGUE = '[tool.etl]\ncatalogue = ["tests.orchestration.shop"]\n'
DG_PROJECT = """
[project]
name = "mine"
version = "1"
[tool.dg]
directory_type = "project"
[tool.dg.project]
root_module = "mine"
"""
DEFINITIONS = """
from pathlib import Path
import dagster as dg

@dg.definitions
def defs():
    return dg.load_from_defs_folder(path_within_project=Path(__file__).parent)
"""
COMPONENT = """
type: etl_defs.CatalogueComponent
attributes:
  keys: {clean: {orders: shop/orders}}
  deps: {clean: {export: raw_orders}, totals: {orders: shop/orders}}
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(CATALOGUE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def test_the_catalogue_merges_with_a_projects_own_names_and_resources(root):
    @dg.asset(required_resource_keys={"report", "params"})
    def clean():
        """It has a pipeline's name."""

    own = dg.Definitions(assets=[shop.raw_orders, clean], resources={"report": "theirs", "params": "theirs"})
    pipelines = etl.dagster_definitions(
        keys={"clean": {"orders": "shop/orders"}}, deps={"clean": {"export": "raw_orders"}}
    )
    defs = dg.Definitions.merge(own, pipelines)
    dg.Definitions.validate_loadable(defs)

    shop.raw_orders()
    with dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}) as instance:
        result = defs.resolve_job_def("clean").execute_in_process(instance=instance)
    assert etl.dagster_reports(result)["clean"].status == "partial"
    written = {event.asset_key.to_user_string() for event in result.get_asset_materialization_events()}
    assert written == {"shop/orders", "clean/rejects"}
    assert result.dagster_run.tags["dagster/retry_strategy"] == "ALL_STEPS"


def test_a_pipeline_that_the_catalogue_lacks_is_refused(root):
    with pytest.raises(etl.ConfigError, match='Did you mean "clean"'):
        etl.dagster_definitions(keys={"cleen": {}})


@pytest.mark.slow
def test_the_component_passes_dg_check_and_launches(root):
    pytest.importorskip("dagster_dg_cli")
    files = {
        "pyproject.toml": DG_PROJECT + CATALOGUE,
        "dagster.yaml": (CHECKOUT / "dagster.yaml").read_text(),
        "mine/__init__.py": "",
        "mine/definitions.py": DEFINITIONS,
        "mine/defs/__init__.py": "",
        "mine/defs/assets.py": "from tests.orchestration.shop import dashboard, raw_orders",
        "mine/defs/pipelines/defs.yaml": COMPONENT,
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    bin = Path(sys.executable).parent
    env = {
        **os.environ,
        "DAGSTER_HOME": str(root),
        "PATH": f"{bin}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join([str(CHECKOUT), str(root)]),
    }
    for arguments in (["check", "yaml"], ["launch", "--assets", "raw_orders,shop/orders"]):
        done = subprocess.run([bin / "dg", *arguments], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert '"status": "partial"' in done.stdout
