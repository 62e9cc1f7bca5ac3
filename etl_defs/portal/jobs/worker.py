"""The process that does one job: `python -m etl_defs.portal.jobs.worker JOB TOKEN`."""

import os
import sys
import tempfile
import threading
import time
from contextlib import suppress

from etl_defs.portal.store import open_store


def main(job_id: str, token: str) -> None:
    open_store()
    from django.db import Error, close_old_connections

    from etl_defs.portal.jobs import queue, tasks
    from etl_defs.portal.store.models import Job
    from etl_defs.portal.store.storage import scratch

    def keep_lease(job: Job) -> None:
        while True:
            with suppress(Error):
                close_old_connections()
                if not queue.renew(job):
                    os._exit(0)  # Nothing that this process does can commit any more.
            time.sleep(queue.LEASE.total_seconds() / 5)

    if job := Job.objects.filter(pk=job_id, token=token).first():
        threading.Thread(target=keep_lease, args=[Job(pk=job.pk, token=token)], daemon=True).start()
        with scratch() as folder:
            tempfile.tempdir = str(folder)  # So that what a killed run leaves behind is swept up.
            tasks.perform(job)


if __name__ == "__main__":
    main(*sys.argv[1:])
