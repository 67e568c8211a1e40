"""A `map` on threads, in bounded memory."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from incdt_schemas.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Results and errors come in the items' order. Unlike `Executor.map`, it takes only a few items ahead."""
    pending: collections.deque[Future[Result]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) >= 2 * threads:
                    yield pending.popleft().result()
        except InputError:
            # A fault in an earlier item is the one to report.
            yield from (each.result() for each in pending)
            raise
        yield from (each.result() for each in pending)
