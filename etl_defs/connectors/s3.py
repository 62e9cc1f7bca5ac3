"""Objects on S3, or on whatever `AWS_ENDPOINT_URL` names. They are read and written as local files, and moved whole."""

import glob
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

from etl_defs.connectors.drivers import driver
from etl_defs.errors import EtlError, ExtractError, LoadError

_SCHEME = "s3://"
_CHUNK_BYTES = 16 << 20
_TRIES = 5
_TRANSIENT_STATUSES = (429, 500, 502, 503, 504)


def is_s3(url: str) -> bool:
    return url.startswith(_SCHEME)


def filesystem() -> Any:
    """An s3fs file system that caches no listing. It tries a request five times."""
    return _filesystem(os.getpid(), frozenset(item for item in os.environ.items() if item[0].startswith("AWS_")))


@lru_cache(maxsize=1)
def _filesystem(_process: int, _variables: frozenset[tuple[str, str]]) -> Any:
    s3fs = driver("s3fs", "S3", "s3fs>=2025.9")
    session = driver("aiobotocore.session", "S3", "s3fs>=2025.9").AioSession()
    session.register("needs-retry.s3", _pause_after_server_error)
    return s3fs.S3FileSystem(
        session=session,
        skip_instance_cache=True,
        use_listings_cache=False,
        max_concurrency=4,
        config_kwargs={"connect_timeout": 10, "read_timeout": 60, "retries": {"total_max_attempts": 1}},
    )


def _pause_after_server_error(attempts: int, response: Any = None, **_: Any) -> float | None:
    """The seconds until the next try, if there is to be one. s3fs itself retries only timeouts and lost connections."""
    if response and response[0].status_code in _TRANSIENT_STATUSES and attempts < _TRIES:
        return float(0.1 * 2**attempts)
    return None


def matching(pattern: str) -> list[str]:
    """The object of exactly this name, or else all that match it, in the order of their names."""
    with translating_errors(ExtractError, f"Cannot read {pattern}"):
        try:
            if filesystem().info(pattern)["type"] == "file":
                return [pattern]
            raise ExtractError(f"{pattern} is a folder. Name an object in it, or a pattern such as *.csv.")
        except OSError:
            if not glob.has_magic(pattern):
                raise
    if urls := sorted(listing(pattern)):
        return urls
    raise ExtractError(f"No object matches {pattern}.")


def listing(pattern: str) -> dict[str, Any]:
    """What S3 knows of each object that matches, by its URL. It passes over the same names as on a disk."""
    bucket, *parts = pattern.removeprefix(_SCHEME).split("/")
    dotted = [part for part in parts if part.startswith(".")]

    def is_hidden(key: str) -> bool:
        hidden = (name for name in key.split("/") if name.startswith("."))
        is_lock = key.rpartition("/")[2].startswith("~$")
        return is_lock or not all(any(fnmatchcase(name, part) for part in dotted) for name in hidden)

    # fsspec's `glob` would pass over a folder that it cannot list. One listing of keys fails or is complete.
    keys = "/".join(parts)
    prefix = re.split(r"[*?\[]", keys)[0]
    request = {"Bucket": bucket, "Prefix": prefix}
    if not re.search(r"/|\*\*", keys.removeprefix(prefix)):
        request["Delimiter"] = "/"
    matches = re.compile(driver("fsspec.utils", "S3", "s3fs>=2025.9").glob_translate(keys)).match
    found = {}
    with translating_errors(ExtractError, f"Cannot read {pattern}"):
        while True:
            page = filesystem().call_s3("list_objects_v2", **request)
            for info in page.get("Contents", ()):
                if matches(key := info["Key"]) and not key.endswith("/") and not is_hidden(key):
                    found[f"{_SCHEME}{bucket}/{key}"] = info | {"size": info["Size"]}
            if not page.get("IsTruncated"):
                return found
            request["ContinuationToken"] = page["NextContinuationToken"]


def download(url: str, path: Path) -> None:
    """It fails if the object is replaced meanwhile, where `get_file` would mix the two."""
    with (
        translating_errors(ExtractError, f"Cannot read {url}"),
        filesystem().open(url, cache_type="none") as source,
        path.open("wb") as target,
    ):
        shutil.copyfileobj(source, target, _CHUNK_BYTES)


def upload(path: Path, url: str, shown: str | None = None) -> None:
    """The object appears whole or not at all. `shown` is what an error calls it."""
    with translating_errors(LoadError, f"Cannot write {shown or url}"):
        filesystem().put_file(str(path), url, chunksize=max(_CHUNK_BYTES, path.stat().st_size // 9000))


def move(url: str, target: str) -> None:
    """The original stays if it cannot be deleted, since many accounts may write but not delete."""
    with translating_errors(LoadError, f"Cannot write {target}"):
        filesystem().cp_file(url, target)
    with suppress(LoadError), translating_errors(LoadError, f"Cannot delete {url}"):
        filesystem().rm_file(url)


@contextmanager
def translating_errors(kind: type[EtlError], failure: str) -> Iterator[None]:
    """These errors know nothing of what an object holds, so they are told in full."""
    errors = driver("botocore.exceptions", "S3", "s3fs>=2025.9")
    try:
        yield
    except FileNotFoundError:
        raise kind(f"{failure}: there is no such bucket or object.") from None
    except (OSError, errors.BotoCoreError, errors.ClientError) as error:
        raise kind(f"{failure}: {error}") from None
