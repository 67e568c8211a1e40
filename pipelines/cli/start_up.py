"""Makes the command's imports cheaper. This module must itself import nothing that is slow to load."""

import contextlib
import gc
import importlib.util
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

# Beam imports these for its connectors and for clusters, which takes a tenth of a small training.
_SELDOM_USED = ("boto3", "httplib2", "apache_beam.io.mongodbio")


class _Deferred(ModuleType):
    """Stands in for a module, and imports it when one of its members is first used."""

    def __getattr__(self, name: str) -> Any:
        # `import *` and `inspect` ask any module for these. Of the deferred ones, only those at the top are packages.
        if name in ("__all__", "__file__") or (name == "__path__" and "." in self.__name__):
            raise AttributeError(name)
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Modules stay to the end, so the search for cycles passes over them, now and later."""
    absent = (name for name in _SELDOM_USED if name not in sys.modules)
    deferred = {name: _Deferred(name) for name in absent if importlib.util.find_spec(name.partition(".")[0])}
    sys.modules.update(deferred)
    was_enabled, modules_before = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules_before:
            gc.freeze()
        if was_enabled:
            gc.enable()
        for module in deferred.values():
            module.withdraw()
