"""Beam's Flink job server, which runs each job on a Flink cluster inside its own JVM."""

import contextlib
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from services.processes import HOST, SCRIPTS, free_ports, is_listening, java_command, running

# Flink's serializers reach into these by reflection.
_OPENED_PACKAGES = ["io", "lang", "net", "nio", "text", "time", "util", "util.concurrent", "util.concurrent.atomic"]
_FLINK_SETTINGS = {
    "jobmanager.bind-host": HOST,
    "jobmanager.rpc.address": HOST,
    "taskmanager.bind-host": HOST,
    "taskmanager.host": HOST,
    "rest.address": HOST,
    "rest.bind-address": HOST,
    "rest.bind-port": "0",
}


@contextlib.contextmanager
def flink_job_server(parallelism: int = 2, heap: str = "2g", log: Path | None = None) -> Iterator[list[str]]:
    """Yields the Beam flags that run a pipeline on Flink. `log` keeps the server's log, which holds the workers'.

    Workers are processes of this interpreter, with the environment and working folder that it has now. Beam's
    LOOPBACK workers are not used, because their pool listens on every interface and has no setting for it.
    """
    java = java_command("flink", heap)
    with tempfile.TemporaryDirectory(prefix="incdt-flink-") as temporary:
        folder = Path(temporary)
        (folder / "config.yaml").write_text("".join(f"{key}: {value}\n" for key, value in _FLINK_SETTINGS.items()))
        worker = _write_worker_command(folder)
        (port,) = free_ports(1)
        command = [
            *java,
            *(f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES),
            f"-Djava.io.tmpdir={folder}",
            str(SCRIPTS / "flink" / "LoopbackJobServer.java"),
            f"--job-host={HOST}",
            f"--job-port={port}",
            "--artifact-port=0",
            "--expansion-port=0",
            f"--artifacts-dir={folder / 'artifacts'}",
            "--flink-master=[local]",
            f"--flink-conf-dir={folder}",
        ]
        with running("flink", command, log or folder / "server.log", lambda: is_listening(port)):
            yield [
                "--runner=PortableRunner",
                f"--job_endpoint={HOST}:{port}",
                f"--parallelism={parallelism}",
                "--environment_type=PROCESS",
                f"--environment_options=process_command={worker}",
                # Saves a `pip freeze` for each pipeline.
                "--experiments=disable_logging_submission_environment",
            ]


def _write_worker_command(folder: Path) -> Path:
    """Beam takes one executable without arguments."""
    command = shlex.join([sys.executable, str(SCRIPTS / "flink" / "boot_worker.py")])
    path = folder / "worker"
    path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    path.chmod(0o700)
    return path
