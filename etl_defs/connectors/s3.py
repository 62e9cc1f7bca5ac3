"""Objects on S3, or on whatever `AWS_ENDPOINT_URL` names. They are read and written as local files, and moved whole."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from etl_defs.connectors.drivers import driver
from etl_defs.errors import EtlError, ExtractError, LoadError

_SCHEME = "s3://"
_CHUNK_BYTES = 16 << 20


def is_s3(url: str) -> bool:
    return url.startswith(_SCHEME)


def filesystem() -> Any:
    """An s3fs file system that caches no listing. It retries passing faults by itself."""
    return _filesystem(os.getpid(), frozenset(item for item in os.environ.items() if item[0].startswith("AWS_")))


@lru_cache(maxsize=1)
def _filesystem(_process: int, _variables: frozenset[tuple[str, str]]) -> Any:
    return driver("s3fs", "S3", "s3fs>=2025.9").S3FileSystem(
        skip_instance_cache=True,
        use_listings_cache=False,
        max_concurrency=4,
        config_kwargs={"connect_timeout": 10, "read_timeout": 60, "retries": {"total_max_attempts": 1}},
    )


def matching(pattern: str) -> list[str]:
    """The object of exactly this name, or else all that match it, in the order of their names."""
    with telling(ExtractError, f"Cannot read {pattern}"):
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

    with telling(ExtractError, f"Cannot read {pattern}"):
        if not (found := filesystem().glob(pattern, detail=True)):
            # To `glob`, a missing bucket is an empty one. The prefix keeps within a policy that allows only a folder.
            folder = "".join(f"{part}/" for part in takewhile(lambda part: not glob.has_magic(part), parts[:-1]))
            filesystem().call_s3("list_objects_v2", Bucket=bucket, Prefix=folder, MaxKeys=1)
    files = {key: info for key, info in found.items() if info["type"] == "file" and not key.endswith("/")}
    return {_SCHEME + key: info for key, info in files.items() if not is_hidden(key)}


def download(url: str, path: Path) -> None:
    """It fails if the object is replaced meanwhile, where `get_file` would mix the two."""
    with (
        telling(ExtractError, f"Cannot read {url}"),
        filesystem().open(url, cache_type="none") as source,
        path.open("wb") as target,
    ):
        shutil.copyfileobj(source, target, _CHUNK_BYTES)


def upload(path: Path, url: str) -> None:
    """The object appears whole or not at all."""
    with telling(LoadError, f"Cannot write {url}"):
        filesystem().put_file(str(path), url, chunksize=max(_CHUNK_BYTES, path.stat().st_size // 9000))


@contextmanager
def telling(kind: type[EtlError], failure: str) -> Iterator[None]:
    """These errors know nothing of what an object holds, so they are told in full."""
    errors = driver("botocore.exceptions", "S3", "s3fs>=2025.9")
    try:
        yield
    except FileNotFoundError:
        raise kind(f"{failure}: there is no such bucket or object.") from None
    except (OSError, errors.BotoCoreError, errors.ClientError) as error:
        raise kind(f"{failure}: {error}") from None
