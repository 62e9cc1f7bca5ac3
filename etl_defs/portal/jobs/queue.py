"""Hands checks and exports to worker processes, and hands them out again when a worker is lost."""

import logging
import subprocess
import sys
import time
from contextlib import AbstractContextManager
from datetime import timedelta
from uuid import uuid4

from django.conf import settings
from django.db.models import F, QuerySet
from django.utils import timezone

from etl_defs.portal.store.exports import series
from etl_defs.portal.store.models import Delivery, Job

LEASE = timedelta(seconds=20)
_log = logging.getLogger(__name__)


def claim(jobs: QuerySet) -> Job | None:
    """Takes the oldest of these jobs that no live worker holds."""
    for job in jobs.filter(lease_ends__lte=timezone.now()).order_by("id")[:10]:
        token = uuid4().hex
        unchanged = held(job).filter(lease_ends=job.lease_ends)
        if unchanged.update(token=token, lease_ends=timezone.now() + LEASE, attempts=F("attempts") + 1):
            job.token, job.attempts = token, job.attempts + 1
            return job
    return None


def held(job: Job) -> QuerySet:
    """The job's row, unless the job is done, called off or someone else's."""
    return Job.objects.filter(pk=job.pk, token=job.token)


def renew(job: Job) -> bool:
    """Extends a job's lease, and says whether the job is still this worker's."""
    return bool(held(job).update(lease_ends=timezone.now() + LEASE))


class Workers(AbstractContextManager["Workers"]):
    """The worker processes that this process has started. Leaving the `with` block gives their jobs back."""

    def __init__(self, jobs: QuerySet) -> None:
        self._jobs = jobs
        self.running: dict[subprocess.Popen[bytes], Job] = {}

    def __exit__(self, *_: object) -> None:
        for process, job in self.running.items():
            process.kill()
            process.wait()
            held(job).update(token="", lease_ends=timezone.now(), attempts=F("attempts") - 1)

    def supervise(self) -> None:
        """Frees the jobs of workers that have died, and starts workers for the jobs that are free."""
        for process, ended in list(self.running.items()):
            if process.poll() is not None:
                if held(ended).update(token="", lease_ends=timezone.now() + timedelta(seconds=ended.attempts)):
                    _log.warning("A worker ended with code %s before its %s was done.", process.returncode, ended.kind)
                del self.running[process]
        # A worker that is slow to start has not renewed its lease, but is not lost.
        free = self._jobs.exclude(token__in=[job.token for job in self.running.values()])
        while len(self.running) < settings.PORTAL_WORKERS and (job := claim(free)):
            command = [sys.executable, "-P", "-m", "etl_defs.portal.jobs.worker", str(job.pk), job.token]
            # In a session of its own, a worker does not get the terminal's Ctrl-C.
            self.running[subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)] = job


def wait_for(delivery: Delivery) -> None:
    """Waits until a delivery's check or export is done. Without a running server, it starts the worker itself.

    Args:
        delivery: The delivery, which is read again afterwards.

    Example:
        wait_for(delivery)
        print(delivery.health)
    """
    jobs = Job.objects.filter(revision__delivery__in=series(delivery))  # An export can start the next period's check.
    with Workers(jobs) as workers:
        while jobs.exists() or workers.running:
            workers.supervise()
            time.sleep(0.1)
    delivery.refresh_from_db()
