"""The demo's contract of monthly balances, with short ways to deliver and close a month."""

import tempfile
from pathlib import Path

from etl_defs.deliveries import DeliveredFile, Period
from etl_defs.portal import workflow, workspace
from etl_defs.portal.demo import PYPROJECT
from etl_defs.portal.demo.balances import balances_file
from tests.portal.team import run_jobs

BALANCES, RULE = "monthly-balances", "opening-balance"
JANUARY, FEBRUARY, MARCH = (Period.parse(f"2026-0{month}") for month in (1, 2, 3))
START, MIDDLE, END = ({"1200": 1000 * n, "1600": -100 * n} for n in (1, 2, 3))


class Books:
    """North delivers in the German layout since January."""

    def __init__(self, team):
        self.team = team
        Path("pyproject.toml").write_text(PYPROJECT)
        workspace.assign_contract(team.owner, team.north, BALANCES, JANUARY, {}, "german")

    def deliver(self, period, opening, closing, provider=None, **context):
        delivery = workflow.create(self.team.member, provider or self.team.north, BALANCES, period, context)
        return self.upload(delivery, opening, closing)

    def upload(self, delivery, opening, closing, by=None):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "balances.csv")
            path.write_bytes(balances_file(delivery.revision.layout, opening, closing))
            workflow.upload(by or self.team.member, delivery, [DeliveredFile(None, path)])
        return run_jobs(delivery)

    def close(self, delivery):
        revision = delivery.revision.number
        workflow.confirm(self.team.member, delivery, revision)
        workflow.approve(self.team.approver, delivery, revision)
        workflow.export(self.team.member, delivery, revision)
        assert run_jobs(delivery).status == "exported"
        return delivery

    def closed(self, *given, **options):
        return self.close(self.deliver(*given, **options))

    def corrected(self, export, opening, closing):
        return self.close(self.upload(workflow.correct(self.team.member, export), opening, closing))
