"""A Kafka topic of JSON or Avro messages. Positions live in the model's folder, and none is committed to the broker."""

import bisect
import contextlib
import functools
import logging
import operator
import os
import re
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from incdt_core.store.stream_units import Offsets, Position, Unit
from incdt_core.training.streams.job import KAFKA, Backlog, StreamJob
from incdt_core.training.streams.sources.interface import GivenUpError, Records, Source, named_sources
from incdt_schemas.arrays import Array
from incdt_schemas.errors import InputError, quoted, suggestion
from incdt_schemas.records.manifest import LedgerEntry
from incdt_schemas.storage import files

try:
    import confluent_kafka
    from confluent_kafka import KafkaError, KafkaException, Message, TopicCollection, TopicPartition
    from confluent_kafka.admin import AdminClient
except ImportError as error:
    raise InputError("Kafka needs confluent-kafka. Install it with `pip install confluent-kafka`.") from error

_ADDRESS = re.compile(r"([\w.\-\[\]:,]+)/([a-zA-Z0-9._-]{1,249})/?")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET_KEY = re.compile(r"password|secret|key|token|jaas|oauthbearer\.config|username|user\.info")
_REGISTRY = "schema.registry."
_DEFAULTS = {
    "group.id": "incdt",
    "fetch.wait.max.ms": 100,
    # By default a full queue stops fetching for a whole second.
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 32_768,
    "reconnect.backoff.max.ms": 2000,
}
_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
    "allow.auto.create.topics": False,
}
_OFFSET = operator.methodcaller("offset")
_REQUEST_SECONDS = 3.0
_SECONDS_BETWEEN_PARTITION_CHECKS = 2.0
_MOST_UNIT_MESSAGES = 50_000
_MOST_UNIT_BYTES = 32_000_000
# A partition that runs this many units ahead of the others is paused.
_MOST_UNITS_AHEAD = 3


def address_of(source: str) -> tuple[str, str]:
    """The brokers and the topic."""
    if not (match := _ADDRESS.fullmatch(source.removeprefix(KAFKA))):
        # Without the text, which may hold a password.
        raise InputError("Write a Kafka source as kafka://HOST:PORT/TOPIC. Passwords go in --kafka-config's file.")
    return match[1], match[2]


def read_client_settings(path: str | None) -> dict[str, str]:
    """Each worker reads them itself, so that they are in no job graph."""
    if path is None:
        return {}
    if not files.exists(path):
        raise InputError(f"There is no file {path}. Check --kafka-config; on a cluster, every worker must reach it.")

    def expanded(variable: re.Match[str]) -> str:
        if variable[1] not in os.environ:
            raise InputError(f"{path} names the environment variable {variable[1]}, which is not set.")
        return os.environ[variable[1]]

    settings = {}
    for number, line in enumerate(files.read(path).decode("utf-8-sig", errors="replace").splitlines(), start=1):
        key, sign, value = (part.strip() for part in line.partition("="))
        if line.strip() and not key.startswith(("#", "!")):
            if not (sign and re.fullmatch(r"[\w.]+", key)):
                raise InputError(f"Line {number} of {path} cannot be read. Write a setting's name, `=` and a value.")
            settings[key] = _VARIABLE.sub(expanded, value)
    return settings


@dataclass
class _Fetched:
    """One partition's messages from `start` up to `stop`, which no unit has taken yet."""

    start: int
    stop: int
    messages: list[Any] = field(default_factory=list)
    is_paused: bool = False


class KafkaSource(Source):
    def __init__(self, job: StreamJob) -> None:
        super().__init__(job)
        self._brokers, self._topic = address_of(job.source)
        settings = read_client_settings(job.kafka_config)
        self._secrets = [value for key, value in settings.items() if value and _SECRET_KEY.search(key)]
        self._avro = None
        if registry := {
            key[len(_REGISTRY) :]: settings.pop(key) for key in list(settings) if key.startswith(_REGISTRY)
        }:
            # Its packages are an optional extra.
            from incdt_core.training.streams.sources.avro import AvroMessages

            self._avro = AvroMessages(registry, self._wait_for_registry)
        self._last_error: KafkaError | None = None
        self._refusal: KafkaError | None = None
        self._has_connected = self._is_down = False
        self._partitions: list[int] = []
        self._leaderless: set[int] = set()
        self._next_partition_check = 0.0
        self._fetched: dict[int, _Fetched] = {}
        # The client's own log can show its settings.
        silent = logging.Logger("incdt.kafka", logging.CRITICAL + 1)
        own = {"bootstrap.servers": self._brokers, "error_cb": self._on_error, "logger": silent}
        self._admin_settings: dict[str, Any] = {**settings, "bootstrap.servers": self._brokers, "logger": silent}
        try:
            self._consumer = confluent_kafka.Consumer({**_DEFAULTS, **settings, **_FIXED, **own})
        except KafkaException as error:
            reason = self._redacted(error.args[0])
            raise InputError(f"Kafka's client refuses its settings ({reason}). Check {job.kafka_config}.") from None

    def know(self, ledger: Sequence[LedgerEntry], position: Position) -> None:
        # Logged units are sent again before any cut.
        with contextlib.suppress(KafkaException):
            if known := position.topic_ids.get(self._topic):
                self._topic_id(known)

    def cut(self, position: Position, most_rows: int) -> Unit | None:
        try:
            self._consumer.poll(0)
            is_first = not self._has_connected
            waiting = self._waiting(position, is_first)
            # After the offsets, so that they are of this very topic.
            topic_id = self._topic_id(position.topic_ids.get(self._topic)) if waiting else None
        except KafkaException as error:
            self._report_outage(error.args[0])
            self.is_expecting = True
            return None
        self._report_recovery()
        number, shards = position.unit + 1, self.job.shards
        behind = sum(map(len, waiting.values()))
        self.backlog = Backlog()
        if not waiting:
            return None
        # A partition stays with one shard, whose client then never has to seek.
        busy = sorted({partition % shards for partition in waiting})
        shard = busy[number % len(busy)]
        own = sorted((partition for partition in waiting if partition % shards == shard), key=lambda p: len(waiting[p]))
        room, offsets = min(most_rows, _MOST_UNIT_MESSAGES), []
        for at, partition in enumerate(own):
            taken = waiting[partition][: max(room // (len(own) - at), 1)]
            part = Offsets(
                topic=self._topic, partition=partition, start=taken.start, stop=taken.stop, topic_id=topic_id
            )
            offsets.append(self._widened(part, waiting[partition].stop) if self.is_sparse else part)
            room, behind = room - len(taken), behind - (offsets[-1].stop - taken.start)
        self.backlog = Backlog(messages=behind)
        return Unit(number=number, shard=shard, offsets=tuple(sorted(offsets, key=lambda part: part.partition)))

    def read(self, unit: Unit, columns: Collection[str] | None) -> Records:
        self._assign(unit.offsets)
        last_heard = time.monotonic()
        while any(self._fetched[part.partition].stop < part.stop for part in unit.offsets):
            if self._fetch():
                last_heard = time.monotonic()
                self._report_recovery()
            elif time.monotonic() - last_heard > _REQUEST_SECONDS:
                self._report_outage(None)
                if self.job.is_asked_to_stop():
                    raise GivenUpError
                self.job.require_ownership()
                with contextlib.suppress(KafkaException):
                    self._topic_id(unit.offsets[0].topic_id)
                last_heard = time.monotonic()
            self._pause_all_ahead(unit.offsets)
        parts = [self._take(part) for part in unit.offsets]
        messages = [message for part in parts for message in part]
        records = self._records(
            list(map(Message.value, messages)),
            named_sources([part.key for part in unit.offsets], list(map(len, parts))),
            np.fromiter(map(Message.offset, messages), np.int64, len(messages)),
        )
        stamps = [stamp for part in parts if part and (stamp := part[0].timestamp()[1]) > 0]
        records.arrived = min(stamps) / 1000 if stamps else None
        return records

    def close(self) -> None:
        self._consumer.close()

    def _records(self, values: list[bytes | None], sources: pa.Array, positions: Array) -> Records:
        if self._avro:
            return self._avro.records(values, sources, positions)
        if values and (values[0] or b"")[:2] == b"\0\0":
            self.notes.once("The messages look like Avro. Name the registry as schema.registry.url in --kafka-config.")
        return Records.of_json(pa.array(values, pa.binary()), sources, positions)

    def _wait_for_registry(self, cause: str) -> None:
        self.notes.now_and_then(f"The schema registry cannot be reached ({cause}). Trying again.", "registry")
        if self.job.is_asked_to_stop():
            raise GivenUpError
        self.job.require_ownership()
        time.sleep(1)

    def _waiting(self, position: Position, is_first: bool) -> dict[int, range]:
        """The offsets that no unit has yet, for each partition that has some."""
        if time.monotonic() >= self._next_partition_check:
            self._find_partitions()
        ends = self._offsets(self._partitions, confluent_kafka.OFFSET_END)
        nexts = {partition: position.offsets.get(f"{self._topic}/{partition}") for partition in ends}
        self._has_connected = True
        for partition, end in ends.items():
            if end < (nexts[partition] or 0):
                self._topic_id(position.topic_ids.get(self._topic))
                if is_first:
                    raise self._made_again()
                text = (
                    f"Partition {partition} of {quoted(self._topic)} ends before the offset that the model has reached."
                )
                self.notes.now_and_then(text, "truncated")
        moved = [partition for partition, end in ends.items() if end > (nexts[partition] or 0)]
        waiting, firsts = {}, self._offsets(moved, confluent_kafka.OFFSET_BEGINNING)
        # Such a partition may hold messages, so the stream is not idle.
        silent = sorted({*self._partitions} - ends.keys() | {*moved} - firsts.keys())
        self.is_expecting = bool(silent)
        if silent:
            self.notes.now_and_then(f"Partition {silent[0]} has no leader that answers. Waiting for it.", "leader")
        for partition, first in firsts.items():
            if (start := nexts[partition]) is not None and start < first:
                self.notes.once(f"Kafka deleted offsets {start} to {first - 1} of partition {partition} unread.")
            if offsets := range(max(first, start or 0), ends[partition]):
                waiting[partition] = offsets
        return waiting

    @functools.cached_property
    def _admin(self) -> AdminClient:
        return AdminClient(self._admin_settings)

    def _topic_id(self, known: str | None) -> str | None:
        """Refuses another topic than the known one, since its offsets count other messages."""
        described = self._admin.describe_topics(TopicCollection([self._topic]), request_timeout=_REQUEST_SECONDS)
        found = described[self._topic].result().topic_id
        if not (found and (found.get_most_significant_bits() or found.get_least_significant_bits())):
            return None
        if known not in (None, str(found)):
            raise self._made_again()
        return str(found)

    def _made_again(self) -> InputError:
        return InputError(
            f"{quoted(self._topic)} is another topic of the same name as the one that the model has read. Stream into "
            f"a new --model; or, to learn on from its start, delete {self.job.path()} and the dead letters, and pass "
            "a new --output."
        )

    def _widened(self, part: Offsets, end: int) -> Offsets:
        """To as many messages as it has offsets. Only reading them shows where the gaps are."""
        wanted, heard_at = part.stop - part.start, time.monotonic()
        if part.stop == end:
            return part
        self._assign([part])
        fetched = self._fetched[part.partition]
        while len(fetched.messages) < wanted and fetched.stop < end and time.monotonic() - heard_at < _REQUEST_SECONDS:
            heard_at = time.monotonic() if self._fetch() else heard_at
        self._consumer.incremental_unassign([TopicPartition(self._topic, part.partition)])
        del self._fetched[part.partition]
        stop = fetched.messages[wanted].offset() if len(fetched.messages) > wanted else fetched.stop
        return part.replace(stop=max(part.stop, min(stop, end)))

    def _find_partitions(self) -> None:
        topic = self._consumer.list_topics(self._topic, timeout=_REQUEST_SECONDS).topics[self._topic]
        if topic.error is None:
            self._partitions = sorted(topic.partitions)
            # A request that names one of these would wait for it, and hold up the others.
            self._leaderless = {number for number, partition in topic.partitions.items() if partition.leader < 0}
            self._next_partition_check = time.monotonic() + _SECONDS_BETWEEN_PARTITION_CHECKS
        elif self._has_connected or topic.error.code() == KafkaError.LEADER_NOT_AVAILABLE:
            raise KafkaException(topic.error)
        elif topic.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            known = [name for name in self._consumer.list_topics(timeout=_REQUEST_SECONDS).topics if name[:2] != "__"]
            remedy = suggestion(self._topic, known) if known else "Create it first."
            raise InputError(f"Kafka at {self._brokers} has no topic {quoted(self._topic)}. {remedy}")
        else:
            raise InputError(f"Kafka refuses the topic {quoted(self._topic)} ({self._redacted(topic.error)}).")

    def _offsets(self, partitions: list[int], which: int) -> dict[int, int]:
        """One request for each broker. A partition whose leader does not answer is left out."""
        led = [partition for partition in partitions if partition not in self._leaderless]
        asked = [TopicPartition(self._topic, partition, which) for partition in led]
        answers = self._consumer.offsets_for_times(asked, timeout=_REQUEST_SECONDS) if asked else []
        return {answer.partition: answer.offset for answer in answers if answer.error is None and answer.offset >= 0}

    def _assign(self, offsets: Sequence[Offsets]) -> None:
        if any(part.partition not in self._fetched for part in offsets):
            # By itself the client would hear of an added partition only minutes later.
            with contextlib.suppress(KafkaException):
                self._consumer.list_topics(self._topic, timeout=_REQUEST_SECONDS)
        for part in offsets:
            fetched, place = (
                self._fetched.get(part.partition),
                [TopicPartition(self._topic, part.partition, part.start)],
            )
            if fetched and fetched.start <= part.start <= fetched.stop:
                continue
            if fetched:
                self._consumer.resume(place)
                self._consumer.incremental_unassign(place)
            self._consumer.incremental_assign(place)
            self._fetched[part.partition] = _Fetched(part.start, part.start)

    def _fetch(self) -> bool:
        # `consume` waits until it has as many messages as it asks for, so it is only asked for what is there.
        first = self._consumer.poll(0.1)
        if first is None:
            return False
        has_news = False
        messages: list[Any] = [first, *self._consumer.consume(10_000, 0)]
        for message in messages:
            error = message.error()
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                self._last_error = error
                continue
            has_news, fetched, offset = True, self._fetched[message.partition()], message.offset()
            if error is not None:
                # Transaction markers and compaction leave offsets that no message has.
                fetched.stop = max(fetched.stop, offset)
            elif offset >= fetched.stop:
                fetched.messages.append(message)
                fetched.stop = offset + 1
        return has_news

    def _pause_all_ahead(self, offsets: Iterable[Offsets]) -> None:
        needed = {part.partition: part.stop for part in offsets}
        most = _MOST_UNITS_AHEAD * _MOST_UNIT_MESSAGES // len(self._fetched)
        for partition, fetched in self._fetched.items():
            is_far = len(fetched.messages) > most or (
                bool(fetched.messages) and len(fetched.messages) * len(fetched.messages[-1]) > _MOST_UNIT_BYTES
            )
            should_pause = is_far and fetched.stop >= needed.get(partition, 0)
            if should_pause != fetched.is_paused:
                (self._consumer.pause if should_pause else self._consumer.resume)(
                    [TopicPartition(self._topic, partition)]
                )
                fetched.is_paused = should_pause

    def _take(self, part: Offsets) -> list[Message]:
        fetched = self._fetched[part.partition]
        first, last = (bisect.bisect_left(fetched.messages, at, key=_OFFSET) for at in (part.start, part.stop))
        taken, fetched.messages, fetched.start = fetched.messages[first:last], fetched.messages[last:], part.stop
        return taken

    def _on_error(self, error: KafkaError) -> None:
        if error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL):
            self._refusal = error
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error

    def _report_outage(self, error: KafkaError | None) -> None:
        if error is not None:
            self._consumer.poll(0)
            if self._refusal and not self._has_connected:
                reason = self._redacted(self._refusal)
                raise InputError(f"Kafka at {self._brokers} refused the connection ({reason}). Check --kafka-config.")
        cause = self._last_error or error
        reason = self._redacted(cause) if cause else "it sends nothing"
        self._is_down = True
        self.notes.now_and_then(f"Kafka at {self._brokers} cannot be reached ({reason}). Trying again.", "down")

    def _report_recovery(self) -> None:
        if self._is_down:
            self._is_down, self._last_error = False, None
            self.notes.now_and_then(f"Kafka at {self._brokers} answers again.", "up")

    def _redacted(self, error: KafkaError) -> str:
        text = error.str()
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return " ".join(text.split())[:300]
