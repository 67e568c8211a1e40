"""Feeds streams, kills them, and checks what they leave. The tests run small cases, and benchmarks/ the full ones."""

import contextlib
import io
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from incdt_core.store.versions import ModelStore
from incdt_schemas.storage import files
from support.command import command_line

PATIENCE_SECONDS = 400
_MOST_ROWS_AHEAD = 10_000


def rows(first, count, numbers=3, names=1):
    """Rows with rising ids, whose label follows two numbers and a name under some noise."""
    chance = np.random.default_rng(first)
    columns = {f"x{at}": chance.normal(size=count).round(3) for at in range(numbers)}
    levels = {f"c{at}": chance.integers(0, 6, count) for at in range(names)}
    risk = 2 * columns["x0"] - 2 * np.abs(columns["x1"]) + 2 * (levels["c0"] % 3 == 0) + chance.logistic(size=count)
    words = pa.array(["north", "south", "east", "west", "islands", "abroad"])
    texts = {name: words.take(level) for name, level in levels.items()}
    label = pa.array(["no", "yes"]).take((risk > 0).astype(np.int8))
    return pa.table({"id": np.arange(first, first + count), **columns, **texts, "label": label})


def messages(table):
    return table.to_pandas().to_json(orient="records", lines=True, double_precision=6).encode().splitlines()


def content(table, suffix):
    if suffix == "jsonl":
        return b"\n".join(messages(table)) + b"\n"
    sink = io.BytesIO()
    (pq.write_table if suffix == "parquet" else pyarrow.csv.write_csv)(table, sink)
    return sink.getvalue()


def put(path, data):
    """A file that is whole and has long been, so that no test waits for it to settle."""
    path = os.fspath(path)
    files.write(path, data if isinstance(data, bytes) else content(data, path.rpartition(".")[2]))
    if not files.is_remote(path):
        os.utime(path, (time.time() - 3600,) * 2)


def predictions(folder):
    parts = [file.path for file in files.list_files(str(folder)) if file.path.endswith(".parquet")]
    return pa.concat_tables(
        [pq.read_table(pa.BufferReader(files.read(path))) for path in parts], promote_options="default"
    )


def dead_letters(model):
    parts = [file.path for file in files.list_files(f"{model}.private") if file.path.endswith(".jsonl")]
    return [json.loads(line) for path in parts for line in files.read(path).splitlines()]


def wait_for(condition, process=None):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert process is None or process.poll() is None, f"the stream ended with status {process.returncode}"
        assert time.monotonic() < deadline, "the stream did not get there"
        time.sleep(0.05)
    return found


def live_status(model):
    """What the merger of the model's latest run has last reported."""
    try:
        run = files.read(f"{model}/stream/owner").decode()
        return {"run": run, **json.loads(files.read(f"{model}/stream/runs/{run}/status.json"))}
    except FileNotFoundError:
        return {}


@contextlib.contextmanager
def started(*arguments, **options):
    """`incdt stream` in a process of its own, which is killed afterwards."""
    process = subprocess.Popen(command_line("stream", *arguments), **{"stdout": subprocess.DEVNULL, **options})
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


class Folder:
    def __init__(self, path, suffixes=("parquet", "csv", "jsonl")):
        self.source, self._suffixes, self._count = str(path), suffixes, 0
        files.write(f"{self.source}/_keep", b"")

    def send(self, table, with_bad_record=False):
        """Returns how many bad records it sent."""
        suffix = self._suffixes[self._count % len(self._suffixes)]
        bad = b"cut off\n" if with_bad_record and suffix != "parquet" else b""
        files.write(f"{self.source}/{self._count:06d}.{suffix}", content(table, suffix) + bad)
        self._count += 1
        return int(bool(bad))

    def grow(self):
        pass


class Topic:
    def __init__(self, broker, partitions=4):
        from confluent_kafka import Producer
        from confluent_kafka.admin import AdminClient, NewTopic

        self.name, self.partitions, self._next = uuid.uuid4().hex, partitions, 0
        self.source = f"kafka://{broker.bootstrap}/{self.name}"
        settings = self._settings = {"bootstrap.servers": broker.bootstrap, "log_level": 0}
        self._admin = AdminClient(settings)
        self._admin.create_topics([NewTopic(self.name, partitions)])[self.name].result(60)
        self._producer = Producer(settings | {"enable.idempotence": True})

    def send(self, table, with_bad_record=False):
        self.send_messages([*messages(table), *[b"cut off"] * with_bad_record])
        return int(with_bad_record)

    def send_messages(self, values):
        failures = []
        for start in range(0, len(values), 50_000):
            for value in values[start : start + 50_000]:
                self._next = (self._next + 1) % self.partitions
                self._producer.produce(
                    self.name, value, partition=self._next, on_delivery=lambda e, _: e and failures.append(e)
                )
            assert not self._producer.flush(PATIENCE_SECONDS) and not failures, failures[:1]

    def make_again(self):
        from confluent_kafka import Producer
        from confluent_kafka.admin import NewTopic

        self._admin.delete_topics([self.name])[self.name].result(60)
        self._admin.create_topics([NewTopic(self.name, self.partitions)])[self.name].result(60)
        self._producer = Producer(self._settings | {"enable.idempotence": True})

    def grow(self):
        from confluent_kafka.admin import NewPartitions

        self.partitions += 2
        self._admin.create_partitions([NewPartitions(self.name, self.partitions)])[self.name].result(60)
        wait_for(lambda: len(self._producer.list_topics(self.name, 10).topics[self.name].partitions) == self.partitions)


@dataclass
class Feeder:
    """Sends rows at a steady rate on a thread. Every tenth has no label, and some records are broken."""

    target: Folder | Topic
    model: str
    rows_a_batch: int = 500
    seconds_a_batch: float = 0.25
    sent: int = 0
    bad_records: int = 0
    should_grow: bool = False
    _stopping: threading.Event = field(default_factory=threading.Event)

    @contextlib.contextmanager
    def running(self):
        with ThreadPoolExecutor(1) as pool:
            feeding = pool.submit(self._feed)
            try:
                yield
            finally:
                self._stopping.set()
            feeding.result()

    def _feed(self):
        scored = 0
        while not self._stopping.wait(self.seconds_a_batch):
            # So that a slow machine takes longer, and does not fall behind for good.
            scored = max(scored, live_status(self.model).get("scored_rows", 0))
            if self.sent - scored > _MOST_ROWS_AHEAD:
                continue
            if self.should_grow:
                self.should_grow = False
                self.target.grow()
            table = rows(self.sent, self.rows_a_batch)
            label = pa.array(table["label"].to_pylist(), mask=table["id"].to_numpy() % 10 == 9)
            table = table.set_column(table.num_columns - 1, "label", label)
            self.bad_records += self.target.send(table, self.sent // self.rows_a_batch % 4 == 1)
            self.sent += self.rows_a_batch

    def check(self, output):
        """Every row was learnt once and predicted once, and every bad record set aside once."""
        store = ModelStore(self.model)
        manifest, labelled = store.manifest(), self.sent - self.sent // 10
        assert (manifest.training.rows, manifest.training.skipped_rows) == (labelled, self.sent // 10)
        assert store.model(manifest).tree.counts[0].sum() == labelled
        assert np.array_equal(np.sort(predictions(output)["id"]), np.arange(self.sent))
        assert len(dead_letters(self.model)) == self.bad_records
        return {
            "rows sent": self.sent,
            "labelled": labelled,
            "learnt": manifest.training.rows,
            "predictions": predictions(output).num_rows,
            "bad records": self.bad_records,
            "dead letters": len(dead_letters(self.model)),
        }


def stream_arguments(target, folder, shards):
    names = ["--label", "label", "--id", "id", "--model", f"{folder}/model", "--output", f"{folder}/output"]
    return [target.source, *names, "--publish-every", "0.5", "--shards", shards]


def survive_kills(target, folder, kills, shards=1, seed=0):
    """SIGKILLs a local stream at random moments while rows arrive, and then lets it finish."""
    chance, feeder = random.Random(seed), Feeder(target, f"{folder}/model")
    arguments, model = stream_arguments(target, folder, shards), f"{folder}/model"
    forker = [sys.executable, "-P", Path(__file__).with_name("stream_forker.py"), "stream", *map(str, arguments)]
    with subprocess.Popen(forker, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as parent, feeder.running():
        for kill in range(kills):
            feeder.should_grow |= kill == kills // 2
            is_new = partial(_has_a_unit, model, live_status(model).get("run"))
            parent.stdin.write(b"\n")
            child = int(parent.stdout.readline())
            try:
                # Timed from its first unit, so that it is killed at work.
                wait_for(is_new)
                time.sleep(chance.uniform(0, 2.5))
            finally:
                os.kill(child, signal.SIGKILL)
            assert int(parent.stdout.readline()) == -signal.SIGKILL
    with started(*arguments, "--stop-after-idle", 1) as process:
        assert process.wait(PATIENCE_SECONDS) == 0
    return feeder.check(f"{folder}/output")


def _has_a_unit(model, earlier_run):
    status = live_status(model)
    return status.get("record_bytes") and status["run"] != earlier_run


def survive_worker_kills(target, folder, beam_flags, kills, shards=2):
    """SIGKILLs a Python worker of a stream on Flink, which must recover by itself."""
    feeder, model = Feeder(target, f"{folder}/model"), f"{folder}/model"
    flags = [*beam_flags, "--checkpointing_interval=2000", "--sdk_worker_parallelism=2"]

    def learn_more():
        goal = max(feeder.sent, 10_000)
        return wait_for(lambda: (now := live_status(model)).get("scored_rows", 0) >= goal and now, process)

    with started(*stream_arguments(target, folder, shards), "--", *flags) as process:
        with feeder.running():
            for kill in range(kills):
                incarnation = learn_more()["incarnation"]
                feeder.should_grow = kill == 0
                os.kill(random.Random(kill).choice(_own_flink_workers()), signal.SIGKILL)
                wait_for(lambda: live_status(model)["incarnation"] != incarnation, process)  # noqa: B023
            learn_more()
        learn_more()
        process.terminate()
        assert process.wait(PATIENCE_SECONDS) == 0
    return feeder.check(f"{folder}/output")


def _own_flink_workers():
    """Workers below this process, which started the job server."""
    parents, workers = {}, []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parents[int(entry.name)] = int((entry / "stat").read_text().rpartition(")")[2].split()[1])
            workers += [int(entry.name)] * (b"boot_worker.py" in (entry / "cmdline").read_bytes())

    def is_below(pid):
        return pid == os.getpid() or (pid in parents and is_below(parents[pid]))

    return sorted(filter(is_below, workers))


def late_rows(target, labels, count, first=0, rows_a_batch=100_000):
    """Sends rows without their labels. Returns what then sends the labels, shuffled."""
    answers = []
    for start in range(first, first + count, rows_a_batch):
        table = rows(start, min(rows_a_batch, first + count - start))
        target.send(table.drop_columns(["label"]))
        answers.append(table.select(["id", "label"]))

    def send_labels():
        shuffled = pa.concat_tables(answers).take(np.random.default_rng(first).permutation(count))
        for start in range(0, count, rows_a_batch):
            labels.send(shuffled[start : start + rows_a_batch])
        return int((shuffled["label"].to_numpy() == "yes").sum())

    return send_labels


def survive_kills_with_late_labels(target, labels, folder, count, kills):
    """Every label comes after all `count` rows. Half of the SIGKILLs meet rows, and half meet labels."""
    model, peaks = f"{folder}/model", []
    arguments = [*stream_arguments(target, folder, 1), "--labels", labels.source]
    forker = [sys.executable, "-P", Path(__file__).with_name("stream_forker.py"), "stream", *map(str, arguments)]
    send_labels = late_rows(target, labels, count, rows_a_batch=max(count // 10, 1))

    def has_reached(goal, earlier_run):
        status = live_status(model)
        return status.get("run") != earlier_run and status and status["scored_rows"] + status["rows"] >= goal and status

    with subprocess.Popen(forker, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as parent:
        for kill in range(kills):
            earlier_run, goal = live_status(model).get("run"), 2 * count * (kill + 0.5) / kills
            parent.stdin.write(b"\n")
            child = int(parent.stdout.readline())
            try:
                if kill == kills // 2:
                    wait_for(partial(has_reached, count, earlier_run))
                    positives = send_labels()
                status = wait_for(partial(has_reached, goal, earlier_run))
                memory = dict(line.split(":") for line in Path(f"/proc/{child}/status").read_text().splitlines())
                peaks.append((status["joins"]["waiting_rows"], status["rows"], int(memory["VmHWM"].split()[0]) // 1000))
            finally:
                os.kill(child, signal.SIGKILL)
            assert int(parent.stdout.readline()) == -signal.SIGKILL
    with started(*arguments, "--stop-after-idle", 1, "--json", stdout=subprocess.PIPE) as process:
        facts = json.loads(process.communicate(timeout=PATIENCE_SECONDS)[0])
    assert {name: number for name, number in facts["joins"].items() if number} == {"joined_rows": count}
    assert (facts["rows"], facts["class_rows"], facts["is_held"]) == (count, [count - positives, positives], False)
    assert np.array_equal(np.sort(predictions(f"{folder}/output")["id"]), np.arange(count))
    return peaks
