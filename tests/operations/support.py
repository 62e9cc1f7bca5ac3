"""A project in a folder of its own, and the real commands that run in it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import dagster as dg
import duckdb

from etl_defs import GraphRunReport
from etl_defs.definitions import pipeline_definitions
from etl_defs.orchestration.asset_map import map_assets
from etl_defs.orchestration.history import logged_reports

CHECKOUT = Path(__file__).parents[2]
PATIENCE = 600
"""In seconds. Only a test that fails ever waits so long."""


def until(look, *watched):
    """The first true value of `look`. It gives up at once if a watched command has ended."""
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        hopeless = waited > PATIENCE or any(command.process.poll() is not None for command in watched)
        if value := look():
            return value
        assert not hopeless, "\n".join(["It never happened.", *(c.stdout + c.stderr[-5000:] for c in watched)])
        time.sleep(min(0.5, 0.005 + waited / 200))


def as_json(report):
    return report.model_dump(mode="json")


def logged_report(instance, run_id):
    [report] = logged_reports(instance, run_id).values()
    return report


def rows_of(path):
    with duckdb.connect() as db:
        return db.execute(f"FROM '{path}' ORDER BY ALL").fetchall()


class Command:
    """A process in a group of its own, with its output in files."""

    def __init__(self, arguments, folder, environment):
        self._out, self._err = (folder / f"{uuid4().hex}.log" for _ in range(2))
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                list(map(str, arguments)), cwd=folder, env=environment, stdout=out, stderr=err, start_new_session=True
            )

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def succeeds(self):
        assert self.process.wait(PATIENCE) == 0, self.stdout + self.stderr
        return self

    def report(self):
        """All of standard output is one report, and the exit code agrees with it."""
        code = self.process.wait(PATIENCE)
        assert self.stdout, self.stderr
        report = GraphRunReport.model_validate_json(self.stdout)
        assert (code == 0) == report.ok, self.stderr
        return report

    def kill(self):
        """With all its children, as when a machine dies."""
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def stop(self):
        """Lets it end the children that have left its group."""
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(60)
        self.kill()


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {"PYTHONPATH": str(CHECKOUT), "TMPDIR": str(folder / "tmp")}
        self._commands = []
        (folder / "tmp").mkdir()
        for name in ("dagster.yaml", "workspace.yaml"):
            (folder / name).write_text((CHECKOUT / name).read_text())
        self.lists("tests.operations.sample")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for command in reversed(self._commands):
            command.stop()

    def lists(self, *modules):
        (self.folder / "pyproject.toml").write_text(f"[tool.etl]\ncatalogue = {json.dumps(modules)}\n")

    def instance(self):
        """From now on the project's commands record their runs here."""
        self.environment["DAGSTER_HOME"] = str(self.folder)
        return dg.DagsterInstance.from_config(str(self.folder))

    def start(self, *arguments, **variables):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        command = Command(arguments, self.folder, {**os.environ, "PATH": path, **self.environment, **variables})
        self._commands.append(command)
        return command

    def run(self, name, *options, within=(), **params):
        return self.start(*within, "etl", "run", name, *options, *(f"-p{key}={value}" for key, value in params.items()))

    def execute(self, job, *options, **params):
        (self.folder / "run.yaml").write_text(json.dumps({"resources": {"params": {"config": params}}}))
        return self.start("dagster", "job", "execute", "-m", "etl_defs.definitions", "-j", job, "-crun.yaml", *options)

    def staged(self):
        return [path.name for path in (self.folder / "tmp").glob("etl-staging-*/*")]


def definitions_of(pipeline):
    return pipeline_definitions(map_assets(pipeline, pipeline.plan()), {})
