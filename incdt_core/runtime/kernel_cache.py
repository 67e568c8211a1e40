"""numba's cache on disk, made quick to read, and safe to fill from several processes at once.

This rests on numba's private `FunctionCache`. The tests fail when that changes, and pyproject.toml caps its version.
"""

import atexit
import contextlib
import fcntl
import functools
import logging
import os
import pickle
import shutil
import tempfile
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llvmlite import binding as llvm
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from incdt_core.runtime.collector import collector_paused

# Lasts for as long as this process waits for a kernel that another one compiles.
WAITING_EVENT = "incdt:waiting_for_kernel"
# The other process may have been suspended.
_MOST_WAITING_SECONDS = 120
_CHECKSUM_MARK = b"incdt crc32"
_POLL_SECONDS = 0.02
_SECONDS_WORTH_A_NOTICE = 1.0
_NOTICE = (
    "Compiling the inner loops that this command needs, which can take a minute. They are kept for later runs. "
    "`incdt compile` does this ahead of time."
)


class _Notice(event.Listener):
    """Tells the logger `incdt.compiling`, once, when this process has waited long enough for compiled code."""

    def __init__(self) -> None:
        self._depth, self._left, self._started = 0, _SECONDS_WORTH_A_NOTICE, 0.0
        self._timer: threading.Timer | None = None
        self._is_given = False

    def on_start(self, _: event.Event) -> None:
        self._depth += 1
        if self._depth == 1 and not self._is_given:
            self._timer, self._started = threading.Timer(self._left, self._give), time.monotonic()
            self._timer.daemon = True
            self._timer.start()

    def on_end(self, _: event.Event) -> None:
        self._depth -= 1
        if not self._depth and self._timer:
            self._timer.cancel()
            self._timer.join()
            self._timer, self._left = None, self._left - (time.monotonic() - self._started)

    def _give(self) -> None:
        self._is_given = True
        logging.getLogger("incdt.compiling").info(_NOTICE)


# Both happen under numba's one lock.
_notice = _Notice()
event.register("numba:compile", _notice)
event.register(WAITING_EVENT, _notice)


def cache_folder() -> Path:
    return _folder()[0]


def is_cache_shared() -> bool:
    """Whether other processes find what this one compiles."""
    return _folder()[1]


@functools.cache
def _folder() -> tuple[Path, bool]:
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache, "incdt")
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError:
        # A private folder: numba unpickles its cache, so a shared name under /tmp would be unsafe.
        private = tempfile.mkdtemp(prefix="incdt-kernels-")
        atexit.register(shutil.rmtree, private, ignore_errors=True)
        return Path(private), False
    return root, True


class _CheckedFiles(IndexDataCacheFile):
    """A file that a full disk or a crash has damaged counts as absent, and so is written again."""

    def _dump(self, obj: Any) -> bytes:
        # pickle passes over what follows its end.
        content = super()._dump(obj)
        return content + _CHECKSUM_MARK + zlib.crc32(content).to_bytes(4)

    def _load_index(self) -> dict[Any, str]:
        try:
            return super()._load_index()
        except Exception:
            # Unpickling raises errors of many classes.
            return {}

    def _load_data(self, name: str) -> Any:
        """Damaged machine code would unpickle, and then end the process."""
        content = Path(self._data_path(name)).read_bytes()
        pickled, mark, checksum = content.rpartition(_CHECKSUM_MARK)
        if mark and checksum != zlib.crc32(pickled).to_bytes(4):
            return None
        try:
            return pickle.loads(content)
        except Exception:
            return None


class _Cache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all of its compiler, which takes longer than training on a small table."""
        rtsys.initialize(context)
        if (stored := self._cache_file.load(self._index_key(signature, context.codegen()))) is None:
            return None
        (name, kind, (machine_code, bitcode)), description, *others = stored
        # The bitcode is needed only to compile a caller. Until then numba gets a module that just names the entry.
        entry = llvm.parse_assembly(f'@"{description.llvm_cpython_wrapper_name}" = global i8 0').as_bitcode()
        loaded = self._impl.rebuild(context, ((name, kind, (machine_code, entry)), description, *others))
        loaded.library._get_module_for_linking = functools.cache(functools.partial(llvm.parse_bitcode, bitcode))
        return loaded

    def holds(self, signature: Any, context: Any) -> bool:
        return self._index_key(signature, context.codegen()) in self._cache_file._load_index()

    @contextlib.contextmanager
    def claimed(self, *, waits: bool) -> Iterator[bool]:
        """Whether no other process works on this kernel. On a file system without locks, none is taken to."""
        with contextlib.ExitStack() as stack:
            try:
                os.makedirs(self.cache_path, exist_ok=True)
                lock = stack.enter_context(open(f"{self._cache_file._index_path}.lock", "ab"))
                is_own = _try_lock(lock) or (waits and _wait_for(lock))
            except OSError:
                is_own = True
            yield is_own


def attach_cache(kernel: Any) -> None:
    """One process at a time compiles the kernel, and the others then read its work.

    Left alone, two processes that compile it for different types may also give their results one file name.
    """
    kernel._cache, compile_alone = _Cache(kernel.py_func), kernel.compile

    def compile_in_turn(signature: Any, waits: bool = True) -> Any:
        with global_compiler_lock:
            if kernel.is_compiling or signature in kernel.overloads:
                return compile_alone(signature)
            with kernel._cache.claimed(waits=waits) as is_own, collector_paused():
                return compile_alone(signature) if is_own or waits else None

    kernel.compile = compile_in_turn


def is_compiled(kernel: Any, signature: tuple[Any, ...]) -> bool:
    return signature in kernel.overloads or kernel._cache.holds(signature, kernel.targetctx)


def compile_unless_taken(kernel: Any, signature: tuple[Any, ...]) -> None:
    """Passes over a kernel that another process is compiling."""
    if not is_compiled(kernel, signature):
        kernel.compile(signature, waits=False)


def _try_lock(file: Any) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _wait_for(file: Any) -> bool:
    deadline = time.monotonic() + _MOST_WAITING_SECONDS
    with event.trigger_event(WAITING_EVENT):
        while time.monotonic() < deadline:
            if _try_lock(file):
                return True
            time.sleep(_POLL_SECONDS)
    return False
