"""Takes the files of one inbox folder, `PROVIDER/CONTRACT/PERIOD/`, into that period's open delivery."""

from collections.abc import Sequence
from pathlib import Path

from etl_defs.deliveries import DeliveredFile, Period
from etl_defs.errors import EtlError
from etl_defs.portal import mail, workflow
from etl_defs.portal.errors import Refused
from etl_defs.portal.jobs import queue
from etl_defs.portal.store.models import CLOSED, Delivery, Person, Provider, Role

NOTE = ".refused.txt"


def take(folder: Path, files: Sequence[Path]) -> Delivery:
    """The files leave the inbox once the store has them. If they are refused they stay, beside a note of why."""
    (folder / NOTE).unlink(missing_ok=True)
    seen = {file: file.stat().st_mtime_ns for file in files}
    try:
        delivery = _deliver(*folder.parts[-3:], files=files)
    except EtlError as error:
        with (folder / NOTE).open("x") as note:
            note.write(f"{error.message}\n")
        raise
    for file, modified in seen.items():
        if file.stat().st_mtime_ns == modified:
            file.unlink()
    queue.wait_for(delivery)
    mail.send_queued()
    return delivery


def _deliver(slug: str, contract: str, label: str, *, files: Sequence[Path]) -> Delivery:
    provider, period = Provider.objects.filter(slug=slug).first(), Period.parse(label)
    if provider is None:
        raise Refused(f'There is no provider "{slug}".')
    inbox = Person(name="Inbox", role=Role.PROVIDER, provider=provider)
    of_period = provider.deliveries.filter(contract=contract, period_start=period.start, period_end=period.end)
    open_ones = list(of_period.exclude(status__in=CLOSED))
    if len(open_ones) > 1:
        raise Refused(f"Several deliveries are open for {period}. Upload the files in the portal.")
    delivery = open_ones[0] if open_ones else workflow.create(inbox, provider, contract, period, {})
    workflow.upload(inbox, delivery, [DeliveredFile(None, file) for file in files])
    return delivery
