"""A PostgreSQL server."""

import contextlib
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from services.processes import HOST, ServiceError, free_ports, install_folder, not_installed, running

_USER = "incdt"


def _programs() -> Path:
    """Debian keeps the server off PATH."""
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [*map(str, debians), *os.get_exec_path(), str(install_folder("postgresql") / "bin")]
    initdb = shutil.which("initdb", path=os.pathsep.join(folders))
    if not initdb:
        raise not_installed("postgresql")
    return Path(initdb).resolve().parent


@contextlib.contextmanager
def postgresql_server() -> Iterator[str]:
    """Yields the connection string of an empty database with a throw-away password."""
    programs, password, (port,) = _programs(), secrets.token_hex(16), free_ports(1)
    with tempfile.TemporaryDirectory(prefix="incdt-postgresql-") as temporary:
        folder, as_owner = Path(temporary), []
        (folder / "password").write_text(password)
        if os.geteuid() == 0:
            # PostgreSQL does not run as root.
            nobody = pwd.getpwnam("nobody")
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
            as_owner = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
        options = [f"--username={_USER}", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        initdb = [*as_owner, str(programs / "initdb"), "--pgdata=data", "--no-sync", *options]
        made = subprocess.run(initdb, cwd=folder, capture_output=True, text=True)
        if made.returncode:
            raise ServiceError(f"The postgresql server's folder could not be made:\n{made.stderr}")
        settings = [f"--listen_addresses={HOST}", f"--port={port}", "--unix_socket_directories=", "--fsync=off"]
        command = [*as_owner, str(programs / "postgres"), "-D", "data", *settings]
        probe = [str(programs / "pg_isready"), "--quiet", f"--host={HOST}", f"--port={port}"]
        log = folder / "server.log"
        with running("postgresql", command, log, lambda: not subprocess.run(probe).returncode, folder) as pid:
            try:
                yield f"host={HOST} port={port} user={_USER} password={password} dbname=postgres"
            finally:
                # On SIGTERM alone it would wait for its clients.
                os.kill(pid, signal.SIGINT)
