"""Which file system serves a URL."""

import functools
import os
import re
import threading

from incdt_schemas.errors import InputError
from incdt_schemas.storage.file_system import FileSystem
from incdt_schemas.storage.remote import gcs
from incdt_schemas.storage.remote.beam_systems import BeamFileSystem, StoreFlags, current_flags, no_claims
from incdt_schemas.storage.remote.buckets import Bucket

_PACKAGES = {"s3": "boto3", "gs": "apache-beam[gcp]"}
_BUCKET = re.compile(r"[\w.-]+", re.ASCII)
# obstore cannot name a key that has an empty, `.` or `..` folder, or a control character.
_UNUSUAL_KEY = re.compile(r"//|/\.\.?(/|$)|[\x00-\x1f\x7f]")
_lock = threading.Lock()


def file_system_of(path: str) -> FileSystem:
    scheme, _, location = path.partition("://")
    if scheme not in _PACKAGES:
        return BeamFileSystem(path)
    bucket = location.partition("/")[0]
    if not _BUCKET.fullmatch(bucket):
        raise InputError(f"{path} names no valid bucket. Write it as {scheme}://BUCKET/KEY.")
    # obstore's threads do not survive a fork, and a request would wait for them for ever.
    if _UNUSUAL_KEY.search(location) or _obstore_process() != os.getpid():
        return BeamFileSystem(path)
    with _lock:
        return _bucket(scheme, bucket, current_flags())


def require_claims(folder: str) -> None:
    if isinstance(file_system_of(folder), BeamFileSystem):
        raise no_claims(folder)


@functools.cache
def _obstore_process() -> int:
    """The process that used obstore first."""
    return os.getpid()


@functools.lru_cache(maxsize=64)
def _bucket(scheme: str, bucket: str, flags: StoreFlags) -> Bucket:
    try:
        if scheme == "gs":
            return Bucket(*gcs.connect(bucket, flags))
        from incdt_schemas.storage.remote import s3

        return Bucket(*s3.connect(bucket, flags))
    except ImportError as error:
        package = _PACKAGES[scheme]
        raise InputError(f"{scheme}:// paths need {package}. Install it with `pip install '{package}'`.") from error
