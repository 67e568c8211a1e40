from incdt_core.training.streams.job import Backlog, Status
from incdt_pipelines.jobs.monitoring import reading_of


def test_the_lag_counts_what_waits_in_both_sources():
    backlog = Backlog(files=1200) + Backlog(files=1, messages=7)
    status = Status.model_construct(backlog=backlog, window={"delay_seconds": None, "rows": 0})
    reading = reading_of(status)
    assert (reading["lag_files"], reading["lag_messages"]) == (1201, 7)
