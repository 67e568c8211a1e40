"""Lets a person choose the current version while a stream holds the store's lock.

An object store has no locks. There a choice that meets one of the stream's promotions in the same moment may be lost.
"""

import contextlib
import fcntl
from collections.abc import Iterator

from incdt_core.store.versions import ModelStore
from incdt_schemas.storage import files

_STREAMING = ".streaming"


@contextlib.contextmanager
def _locked(store: ModelStore, name: str, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    if files.is_remote(store.folder):
        yield
        return
    with open(files.join(store.folder, name), "w") as lock:
        fcntl.flock(lock, how)
        yield


def streaming(store: ModelStore) -> contextlib.AbstractContextManager[None]:
    """Held by a stream's launcher, inside `writing`."""
    return _locked(store, _STREAMING)


def choosing(store: ModelStore) -> contextlib.AbstractContextManager[None]:
    """Held for a moment by whoever moves the pointer, or removes versions, beside a stream."""
    return _locked(store, ".choosing")


@contextlib.contextmanager
def choosing_by_hand(store: ModelStore) -> Iterator[None]:
    """Stands in for `writing`, for a change that a running stream can follow."""
    with choosing(store) if _has_stream(store) else store.writing():
        yield


def _has_stream(store: ModelStore) -> bool:
    if files.is_remote(store.folder) or not files.exists(files.join(store.folder, _STREAMING)):
        return False
    try:
        with _locked(store, _STREAMING, fcntl.LOCK_SH | fcntl.LOCK_NB):
            return False
    except BlockingIOError:
        return True
