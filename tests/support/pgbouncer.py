"""A throwaway PgBouncer in transaction mode, in front of the tests' own server."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from support import PATIENCE, postgres

# Fewer server connections than racers, so that clients really do share them.
_SETTINGS = """
[databases]
postgres = host=127.0.0.1 port={server} user=casework
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 6
server_round_robin = 1
max_client_conn = 200
"""


def program():
    """Its path, or None. Debian puts it where only root's PATH looks."""
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


@contextmanager
def pooling(server):
    """Yields the URL that leads through the pooler."""
    with (
        postgres.reserved_port() as port,
        tempfile.TemporaryDirectory(prefix="casework-pgbouncer-") as name,
    ):
        settings, log = Path(name, "pgbouncer.ini"), Path(name, "log")
        settings.write_text(_SETTINGS.format(server=server.port, port=port))
        os.chmod(name, 0o755)
        with log.open("w") as output:
            process = subprocess.Popen(
                [program(), settings], stderr=output, cwd=name, **postgres.unprivileged()
            )
        try:
            _wait_until_it_listens(process, port, log)
            yield f"postgresql://casework@127.0.0.1:{port}/postgres"
        finally:
            process.kill()
            process.wait()


def _wait_until_it_listens(process, port, log):
    deadline = time.monotonic() + PATIENCE
    while True:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        assert process.poll() is None, log.read_text()
        assert time.monotonic() < deadline, log.read_text()
        time.sleep(0.02)
