"""A stream's three stages in one worker, driven by the files that it is handed."""

from typing import cast

from incdt_core.training.streams.job import StreamJob
from incdt_core.training.streams.merger import Merger
from incdt_core.training.streams.planner import Planner
from incdt_core.training.streams.shard import Shard
from incdt_core.training.streams.sources.inbox import InboxSource


class InboxLearner:
    """A new one starts from the last commit, and learns the units that were logged after it."""

    def __init__(self, job: StreamJob) -> None:
        self.merger, self._planner, self._shard = Merger(job), Planner(job), Shard(job)
        self.incarnation = self.merger.incarnation

    def learn(self, name: str | None) -> None:
        """When it returns, the file's units are in the log, and so cannot be lost."""
        source = None
        # A planner that meets another's unit in the log starts again with a new source.
        while source is not self._planner.source:
            source = cast(InboxSource, self._planner.source)
            if name:
                source.offer(name)
            while assignment := self._planner.assign(self.merger.status):
                self.merger.receive(self._shard.work(assignment))

    def close(self) -> None:
        self._planner.close()
        self._shard.close()
