"""Avro from a real broker, written by confluent-kafka's own serializer. The registry is a stand-in on loopback."""

import base64
import datetime
import decimal
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyarrow as pa
import pytest

from support import command, streams
from support.service_fixtures import require_extra

_LOGIN = "incdt:very-secret"


class Registry(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.schemas.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["schema"])
        self._answer(200, {"id": len(self.server.schemas)})

    def do_GET(self):
        number = self.path.partition("?")[0].removeprefix("/schemas/ids/")
        if self.headers["Authorization"] != f"Basic {base64.b64encode(_LOGIN.encode()).decode()}":
            self._answer(401, {"error_code": 401, "message": "Unauthorized"})
        elif self.server.outages:
            self.server.outages -= 1
            self._answer(503, {"error_code": 50301, "message": "Busy"})
        elif number.isdecimal() and int(number) <= len(self.server.schemas):
            self._answer(200, {"schema": self.server.schemas[int(number) - 1]})
        else:
            self._answer(404, {"error_code": 40403, "message": "Schema not found"})

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    require_extra("confluent_kafka.schema_registry.avro", "avro")
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.schemas, server.outages, server.url = [], 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def serialized(registry, rows, types):
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.avro import AvroSerializer
    from confluent_kafka.serialization import MessageField, SerializationContext

    schema = {"type": "record", "name": "Row", "fields": [{"name": name, "type": each} for name, each in types.items()]}
    client = SchemaRegistryClient({"url": registry.url, "basic.auth.user.info": _LOGIN})
    serializer = AvroSerializer(client, json.dumps(schema))
    return [serializer(row, SerializationContext("rows", MessageField.VALUE)) for row in rows]


@pytest.mark.kafka
def test_two_schemas_an_outage_and_broken_messages(kafka, registry, tmp_path):
    types = {"id": "long", "x0": ["null", "double"], "c0": "string", "label": "string"}
    types |= {"joined": {"type": "int", "logicalType": "date"}}
    rows = [row | {"joined": datetime.date(2024, 1, 1 + row["id"] % 28)} for row in streams.rows(0, 1000).to_pylist()]
    messages = serialized(registry, rows[:500], types) + serialized(registry, rows[500:], types | {"x1": "double"})
    topic = streams.Topic(kafka, partitions=1)
    topic.send_messages([*messages, messages[0][:8], b"\0\0\0\0\x63abc"])
    config = tmp_path / "client.properties"
    arguments = ["stream", topic.source, "--label", "label", "--id", "id", "--model", tmp_path / "model"]
    arguments += ["--kafka-config", config, "--stop-after-idle", 0]
    config.write_text(f"schema.registry.url={registry.url}\nschema.registry.basic.auth.user.info=incdt:wrong-secret")
    message = command.refuse(*arguments)
    assert "status 401" in message and "secret" not in message
    config.write_text(f"schema.registry.url={registry.url}\nschema.registry.basic.auth.user.info={_LOGIN}")
    registry.outages = 2
    facts = command.succeed(*arguments)
    assert (facts["rows"], registry.outages) == (1000, 0)
    assert facts["columns"] == {"x0": "number", "c0": "category", "joined": "date", "x1": "number"}
    cut_off, unknown = (letter["reason"] for letter in streams.dead_letters(tmp_path / "model"))
    assert "does not fit its Avro schema" in cut_off and "no schema 99" in unknown


def test_values_come_in_the_types_that_parquet_gives_them(registry):
    from incdt_core.training.streams.sources.avro import AvroMessages

    cases = {
        "double": ("double", pa.array([1.0, np.inf, None])),
        "float": ("float", pa.array([0.1, 0.7, None], pa.float32())),
        "bytes": ("bytes", pa.array([b"\xff\x01", b"ab", None])),
        "code": ("string", pa.array(["007", "1e3", None])),
        "nanos": (
            {"type": "long", "logicalType": "timestamp-nanos"},
            pa.array([10**18, 1, None], pa.timestamp("ns", "UTC")),
        ),
        "time": ({"type": "long", "logicalType": "time-micros"}, pa.array([1, 10**9, None], pa.time64("us"))),
        "price": (
            {"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 2},
            pa.array([decimal.Decimal("1.10"), decimal.Decimal("-0.07"), None]),
        ),
    }
    expected = pa.table({name: cells for name, (_, cells) in cases.items()})
    rows = expected.set_column(4, "nanos", expected["nanos"].cast(pa.int64())).to_pylist()
    messages = serialized(registry, rows, {name: ["null", each] for name, (each, _) in cases.items()})
    avro = AvroMessages({"url": registry.url, "basic.auth.user.info": _LOGIN}, wait=pytest.fail)
    records = avro.records([*messages, None, messages[0][:7]], pa.array(["topic"] * 5), np.arange(5))
    assert (records.table, records.is_text, list(records.faults)) == (expected, False, [4])
    mixed = avro.records([messages[0], b'{"double": 2.5}', messages[1]], pa.array(["topic"] * 3), np.arange(3))
    assert mixed.table["double"].to_pylist() == [1.0, 2.5, np.inf]
