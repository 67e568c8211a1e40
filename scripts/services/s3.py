"""An S3-compatible server: SeaweedFS."""

import contextlib
import dataclasses
import datetime
import hashlib
import hmac
import http.client
import json
import os
import secrets
import shutil
import signal
import tempfile
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path

from services.processes import HOST, free_ports, install_folder, not_installed, running

_REGION = "us-east-1"
_PORT_FLAGS = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


@dataclasses.dataclass(frozen=True)
class S3Server:
    port: int
    access_key: str
    secret_key: str
    bucket: str = "incdt"

    @property
    def endpoint(self) -> str:
        return f"http://{HOST}:{self.port}"

    @property
    def flags(self) -> list[str]:
        """Beam's flags for this server."""
        return [
            f"--s3_endpoint_url={self.endpoint}",
            f"--s3_access_key_id={self.access_key}",
            f"--s3_secret_access_key={self.secret_key}",
            f"--s3_region_name={_REGION}",
        ]


@contextlib.contextmanager
def s3_server() -> Iterator[S3Server]:
    """Yields a server with throw-away keys and one empty bucket."""
    weed = shutil.which("weed", path=install_folder("s3") / "bin") or shutil.which("weed")
    if not weed:
        raise not_installed("s3")
    ports = dict(zip(_PORT_FLAGS, free_ports(len(_PORT_FLAGS)), strict=True))
    server = S3Server(ports["s3.port"], secrets.token_hex(10), secrets.token_hex(20))
    with tempfile.TemporaryDirectory(prefix="incdt-s3-") as temporary:
        folder = Path(temporary)
        keys = {"accessKey": server.access_key, "secretKey": server.secret_key}
        identity = {"name": "incdt", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [
            weed,
            f"-logdir={folder}",
            "server",
            f"-dir={folder}",
            f"-ip={HOST}",
            f"-ip.bind={HOST}",
            *(f"-{flag}={port}" for flag, port in ports.items()),
            "-master.telemetry=false",
            "-master.peers=none",
            "-master.volumeSizeLimitMB=1024",
            "-volume.max=100",
            "-volume.minFreeSpace=100MiB",
            f"-filer.localSocket={folder / 'filer.sock'}",
            "-s3",
            f"-s3.config={folder / 's3.json'}",
            f"-s3.localSocket={folder / 's3.sock'}",
            "-s3.port.iceberg=0",
        ]
        with running("s3", command, folder / "server.log", lambda: _takes_writes(server), folder) as pid:
            try:
                yield server
            finally:
                # An orderly shutdown takes many seconds, to save data that is about to be deleted.
                os.kill(pid, signal.SIGKILL)
                # These sockets have no setting.
                for flag, port in ports.items():
                    Path(f"/tmp/seaweedfs-{flag.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)


def _takes_writes(server: S3Server) -> bool:
    """Creates the bucket. A new server takes one write and then stalls for some 15 s, so this waits for a second."""
    bucket, probe = f"/{server.bucket}", f"/{server.bucket}/ready"
    try:
        return (
            _request(server, "PUT", bucket) in (HTTPStatus.OK, HTTPStatus.CONFLICT)
            and all(_request(server, "PUT", probe, b"ready") == HTTPStatus.OK for _ in range(2))
            and _request(server, "DELETE", probe) == HTTPStatus.NO_CONTENT
        )
    except (OSError, http.client.HTTPException):
        return False


def _request(server: S3Server, method: str, path: str, body: bytes = b"") -> int:
    """The status of a request that is signed with AWS Signature Version 4."""
    now = datetime.datetime.now(datetime.UTC).strftime("%Y%m%dT%H%M%SZ")
    body_hash = hashlib.sha256(body).hexdigest()
    headers = {"host": f"{HOST}:{server.port}", "x-amz-content-sha256": body_hash, "x-amz-date": now}
    names, lines = ";".join(headers), "".join(f"{name}:{value}\n" for name, value in headers.items())
    request = "\n".join([method, path, "", lines, names, body_hash])
    scope = f"{now[:8]}/{_REGION}/s3/aws4_request"
    statement = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(request.encode()).hexdigest()])
    signature = f"AWS4{server.secret_key}".encode()
    for part in [*scope.split("/"), statement]:
        signature = hmac.digest(signature, part.encode(), "sha256")
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={server.access_key}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
    )
    with contextlib.closing(http.client.HTTPConnection(HOST, server.port, timeout=60)) as connection:
        connection.request(method, path, body, headers)
        return connection.getresponse().status
