"""Stored content under a running check, and disks that fill up."""

import errno
import io
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from django.conf import settings
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import override_settings
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart

from etl_defs.errors import ConfigError
from etl_defs.files import reader
from etl_defs.portal.store import storage
from etl_defs.portal.store.snapshots import take_snapshot
from etl_defs.portal.workflow.files import files_of
from tests.portal.forms import form_on
from tests.portal.team import CONTRACT, JOURNAL, RENT_ROLL, file, run_jobs, signed_in

LARGE = JOURNAL + JOURNAL.partition("\n")[2] * 20_000


def stored(text):
    return Path(settings.PORTAL_FILES, "content", file("any", text).sha256)


def test_identical_files_and_catalogues_that_arrive_during_a_check_do_not_disturb_it(team, fresh_checks, monkeypatch):
    delivery, fingerprint_of, looks = team.uploaded(), reader.fingerprint_of, []

    def after_the_same_has_arrived(path):
        looks.append((file("journal.csv", JOURNAL), file("rent_roll.csv", RENT_ROLL), take_snapshot(CONTRACT)))
        return fingerprint_of(path)

    monkeypatch.setattr(reader, "fingerprint_of", after_the_same_has_arrived)
    assert (run_jobs(delivery).status, bool(looks)) == ("to_confirm", True)


def test_of_two_identical_files_that_arrive_together_the_first_stays(store, monkeypatch):
    move, first = shutil.move, []

    def overtaken(*paths):
        monkeypatch.setattr(shutil, "move", move)
        first.append(stored(JOURNAL).stat())
        return move(*paths)

    monkeypatch.setattr(shutil, "move", overtaken)
    path = stored(JOURNAL)
    assert (path.stat().st_ino, list(path.parent.iterdir())) == (first[0].st_ino, [path])


def test_uploading_a_file_again_mends_its_damaged_copy(store):
    stored(JOURNAL).write_text(JOURNAL.upper())
    assert stored(JOURNAL).read_text() == JOURNAL


@pytest.fixture
def arriving(tmp_path):
    """The folder to which uploads stream."""
    (tmp_path / "arriving").mkdir()
    with override_settings(FILE_UPLOAD_TEMP_DIR=tmp_path / "arriving"):
        yield tmp_path / "arriving"


@contextmanager
def full_while_receiving(monkeypatch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(LARGE) // 2, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def full_beforehand(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=len(LARGE) // 2)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: usage)
        yield


@contextmanager
def full_while_storing(monkeypatch):
    def copy_half(source, target):
        Path(target).write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(storage.shutil, "move", copy_half)
        yield


@pytest.mark.parametrize("disk", [full_beforehand, full_while_receiving, full_while_storing])
def test_an_upload_that_does_not_fit_is_refused_whole_and_leaves_nothing(team, arriving, monkeypatch, disk):
    delivery = team.created()
    form = form_on(signed_in(team.provider), f"/deliveries/{delivery.pk}/", "upload/")

    def upload():
        texts = {"rent_roll.csv": RENT_ROLL, "journal.csv": LARGE}
        answer = form.post(files=[SimpleUploadedFile(name, text.encode()) for name, text in texts.items()])
        delivery.refresh_from_db()
        return answer

    with disk(monkeypatch):
        answer = upload()
    assert (answer.status_code, "has no room left" in answer.text, files_of(delivery)) == (200, True, [])
    assert not [*arriving.iterdir(), *Path(settings.PORTAL_FILES).rglob(".*")]
    upload()
    assert len(files_of(delivery)) == 2


def test_each_start_proves_the_storage_writable_anew(store, monkeypatch):
    storage.Storage().check_writable()
    with full_while_storing(monkeypatch), pytest.raises(ConfigError, match="No space left"):
        storage.Storage().check_writable()


def test_an_upload_that_breaks_off_leaves_nothing(team, arriving):
    class BreaksOff(io.BytesIO):
        def read(self, size=-1):
            if self.tell() > len(LARGE) // 2:
                assert list(arriving.iterdir())
                raise ConnectionResetError
            return super().read(size)

    body = encode_multipart(BOUNDARY, {"files": SimpleUploadedFile("journal.csv", LARGE.encode())})
    url, client = f"/deliveries/{team.created().pk}/upload/", signed_in(team.provider)
    answer = client.generic("POST", url, body, MULTIPART_CONTENT, **{"wsgi.input": BreaksOff(body)})
    assert (answer.status_code, list(arriving.iterdir())) == (400, [])
