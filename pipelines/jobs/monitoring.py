"""What a running stream tells programs: one flat reading, as a line of JSON or as Prometheus metrics."""

import contextlib
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from incdt_core.store.measures import MEASURES
from incdt_core.training.streams.job import Status
from incdt_schemas.errors import InputError, quoted

_COUNTERS = {
    "scored_rows": "Rows that have been scored.",
    "dead_letters": "Records that could not be read.",
    "holds": "Versions that the gate has held back.",
    "joined_rows": "Rows that have met their late label.",
    "repeated_rows": "Unlabelled rows whose id had come before.",
    "repeated_labels": "Labels whose id had come before.",
    "expired_rows": "Rows whose label did not come in time.",
    "unmatched_labels": "Labels whose row did not come in time.",
}
_GAUGES = {
    "rows": "Rows that the newest version has learnt. A rollback lowers it.",
    "version": "The newest version.",
    "current_version": "The current version.",
    "is_held": "1 while the gate holds new versions back.",
    "lag_files": "Files that wait to be read.",
    "lag_messages": "Messages that wait to be read.",
    "lag_seconds": "From the arrival of the last rows to their predictions.",
    "measured_rows": "The latest labelled rows, which the measures cover.",
    "waiting_rows": "Rows that wait for their label.",
    "waiting_labels": "Labels that wait for their row.",
    **{measure: f"The {measure} of the latest predictions." for measure in MEASURES},
}


def reading_of(status: Status) -> dict[str, Any]:
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        **status.model_dump(include={"version", "rows", "scored_rows", "dead_letters", "holds", "is_held"}),
        "current_version": status.current,
        "lag_files": status.backlog.files,
        "lag_messages": status.backlog.messages,
        "lag_seconds": status.window["delay_seconds"],
        "measured_rows": status.window["rows"],
        **{measure: status.window[measure] for measure in MEASURES if measure in status.window},
        **(status.joins.model_dump(exclude={"expired_before"}) if status.joins else {}),
    }


@contextlib.contextmanager
def serving_metrics(address: str, latest: Callable[[], Status | None]) -> Iterator[str]:
    """Gives the page's URL. `address` is a port, or a host and a port."""
    host, _, port = address.rpartition(":")
    if not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65_535:
        raise InputError(f"--prometheus {quoted(address)} cannot be read. Write a port, or HOST:PORT.")
    try:
        from prometheus_client import CollectorRegistry, start_http_server
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
    except ImportError as error:
        raise InputError("--prometheus needs a package. Install it with `pip install prometheus-client`.") from error

    class Readings:
        def collect(self) -> Iterator[Any]:
            reading = reading_of(status) if (status := latest()) else {}
            for family, meanings in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
                for name, meaning in meanings.items():
                    if reading.get(name) is not None:
                        yield family(f"incdt_{name}", meaning, value=float(reading[name]))

    registry, host = CollectorRegistry(), host or "127.0.0.1"
    registry.register(Readings())
    try:
        server, _ = start_http_server(int(port), host.strip("[]"), registry)
    except OSError as error:
        raise InputError(f"--prometheus cannot listen on {host}:{port} ({error.strerror}). Choose another.") from error
    try:
        yield f"http://{host}:{server.server_port}/metrics"
    finally:
        server.shutdown()
        server.server_close()
