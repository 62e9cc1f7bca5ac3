"""Fills the demo's workspace, by doing what its people would do."""

import io
import secrets
from contextlib import redirect_stderr
from pathlib import Path

from django.conf import settings
from django.utils import timezone

from etl_defs.deliveries import DeliveredFile, Period
from etl_defs.portal import workflow, workspace
from etl_defs.portal.demo.balances import Balances, balances_file
from etl_defs.portal.jobs import queue, tasks
from etl_defs.portal.store.models import Delivery, Job, Person, Provider

_CONTRACT, _BALANCES = "monthly-ledger", "monthly-balances"
_RENTS = {"A-01": "1250.00", "A-02": "840.50", "A-03": "975.00", "B-01": "1420.00", "B-02": "690.00"}


def seed(project: Path) -> str:
    """Returns what to tell the visitor, with the link that opens the demo."""
    month = Period.around(timezone.localdate(), "month").previous
    owner = workspace.create_first_owner("controller@example.org", "Controller")
    workspace.configure(owner, name="Example Property Fund")
    first, second = (
        workspace.invite(owner, f"{n}@example.org", f"{n.title()} approver", "approver") for n in ("first", "second")
    )
    samples = _write_samples(project / "samples", month)

    def provider(name: str, since: Period = month) -> Provider:
        made = workspace.add_provider(owner, name)
        workspace.assign_contract(owner, made, _CONTRACT, since, {})
        return made

    def deliver(name: str, *folders: str, by: Person = owner) -> Delivery:
        delivery = workflow.create(by, by.provider or provider(name), _CONTRACT, month, {})
        for folder in folders:
            workflow.upload(by, delivery, [DeliveredFile(None, path) for path in sorted(samples.glob(folder))])
            _work(delivery)
        return delivery

    def sign(delivery: Delivery, *approvers: Person) -> Delivery:
        workflow.confirm(owner, delivery, 1)
        for approver in approvers:
            workflow.approve(approver, delivery, 1)
        return delivery

    northgate = provider("Northgate Lettings", since=month.previous)
    bookkeeper = workspace.invite(owner, "books@example.com", "Northgate bookkeeper", "provider", northgate)
    wrong = deliver(northgate.name, "bad-format/*", "wrong-figures/*", by=bookkeeper)
    workflow.comment(bookkeeper, wrong, "The dates are corrected. Account 0630 is new: we use it for garden upkeep.")
    workflow.comment(owner, wrong, "Thank you. Please book it on 0620 for now, and have a look at entry E4.")
    workflow.comment(owner, wrong, "Ask the auditors whether 0630 should get its own category.", internal=True)

    deliver("Harbour Estates", "bad-format/*")
    deliver("Linden Residential", "warning/*")
    deliver("Millbrook Homes", "clean/journal*")
    sign(deliver("Oakfield Management", "clean/*"), first)
    sign(deliver("Parkside Living", "clean/*"), first, second)
    returned = sign(deliver("Quayside Rentals", "warning/*"))
    workflow.send_back(first, returned, 1, "Unit B-02 was let all month. Please book its rent, or tell us why not.")
    done = sign(deliver("Riverside Holdings", "clean/[jr]*"), first, second)
    workflow.export(owner, done, 1)
    _work(done)
    provider("Stonebridge Agency")

    _close_two_months(samples, month, owner, first, bookkeeper)

    away = (project / "accounts.csv").rename(project / "accounts.away")
    with redirect_stderr(io.StringIO()):  # The run logs its failure, which is staged here.
        deliver("Westfield Properties", "clean/*")
    away.rename(project / "accounts.csv")

    settings.PORTAL_DEMO_KEY = secrets.token_urlsafe(16)
    return (
        f"Open the demo at {settings.PORTAL_URL}/demo/{settings.PORTAL_DEMO_KEY}/\nFiles to try are in {samples}\n"
        f"To load a closed month, run this in {project}: etl run load-balances -p period={month.previous}"
    )


def _close_two_months(samples: Path, month: Period, clerk: Person, approver: Person, bookkeeper: Person) -> None:
    """Three layouts, a waiver, a request for another, a wrong control total, and a correction that flags a month."""
    earlier = month.previous
    start = {"1200": 18_400, "1400": 2_150, "1600": -3_900}
    middle = {"1200": 21_730, "1400": 1_480, "1600": -4_260}
    end = {"1200": 24_915, "1400": 2_020, "1600": -3_775}
    layouts = {"Harbour Estates": "british", "Linden Residential": "german", "Northgate Lettings": "trailer"}
    (samples / "balances").mkdir()

    def upload(delivery: Delivery, name: str, opening: Balances, closing: Balances, off_by: int = 0) -> Delivery:
        path = samples / "balances" / f"{delivery.provider.slug}-{name}.csv"
        path.write_bytes(balances_file(delivery.revision.layout, opening, closing, total_off_by=off_by))
        workflow.upload(clerk, delivery, [DeliveredFile("balances", path)])
        _work(delivery)
        return delivery

    def deliver(name: str, period: Period, opening: Balances, closing: Balances, off_by: int = 0) -> Delivery:
        delivery = workflow.create(clerk, workspace.provider_named(name), _BALANCES, period, {})
        return upload(delivery, period.label, opening, closing, off_by)

    def close(delivery: Delivery) -> Delivery:
        revision = delivery.revision.number
        workflow.confirm(clerk, delivery, revision)
        workflow.approve(approver, delivery, revision)
        workflow.export(clerk, delivery, revision)
        _work(delivery)
        return delivery

    for name, layout in layouts.items():
        workspace.assign_contract(clerk, workspace.provider_named(name), _BALANCES, earlier, {}, layout)
    harbour, _, _ = (close(deliver(name, earlier, start, middle)) for name in layouts)

    close(deliver("Harbour Estates", month, middle, end))
    correction = workflow.correct(clerk, harbour)
    corrected = middle | {"1400": 1_840}
    close(upload(correction, "correction", start, corrected))
    (samples / "balances/harbour-estates-to-clear-the-flag.csv").write_bytes(balances_file("british", corrected, end))

    restated = deliver("Linden Residential", month, middle | {"1600": -4_200}, end)
    workflow.waive(approver, restated, 1, "opening-balance", "A supplier's credit note of 60.00 was dated back.")
    _work(restated)
    workflow.confirm(clerk, restated, 1)

    asking = deliver("Northgate Lettings", month, middle, end, off_by=90)
    upload(asking, "second-try", middle | {"1200": 21_705, "1400": 1_505}, end)
    reason = "A tenant's payment of 25.00 bounced after we had closed the month."
    workflow.request_waiver(bookkeeper, asking, 2, "opening-balance", reason)
    workspace.assign_contract(clerk, workspace.provider_named("Stonebridge Agency"), _BALANCES, month, {})


def _work(delivery: Delivery) -> None:
    while job := queue.claim(Job.objects.all()):
        tasks.perform(job)
    delivery.refresh_from_db()


def _write_samples(folder: Path, month: Period) -> Path:
    lines = ["entry,booked_on,account,amount,unit,text"]
    for number, (unit, rent) in enumerate(_RENTS.items(), 1):
        booked = f"E{number},{month}-0{number + 1}"
        lines += [f"{booked},1200,{rent},{unit},Rent received", f"{booked},4100,-{rent},{unit},Rent for {unit}"]
    lines += [f"E6,{month}-17,0620,238.00,,Garden upkeep", f"E6,{month}-17,1200,-238.00,,Paid to the gardener"]
    clean = "\n".join(lines) + "\n"
    journals = {
        "clean": clean,
        "warning": "".join(line for line in clean.splitlines(keepends=True) if "B-02" not in line),
        "wrong-figures": clean.replace(",0620,", ",0630,").replace("-1420.00", "-1240.00"),
        "bad-format": clean.replace(f"{month}-03,1200", f"{month.start:03.%m.%Y},1200").replace(",975.00", ",tbc"),
    }
    rent_roll = "unit,rent\n" + "".join(f"{unit},{rent}\n" for unit, rent in _RENTS.items())
    for name, journal in journals.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "journal.csv").write_text(journal)
        (folder / name / "rent_roll.csv").write_text(rent_roll)
        if name != "warning":
            (folder / name / "deposits.csv").write_text("unit,held\nA-01,2500.00\nB-01,2840.00\n")
    return folder
