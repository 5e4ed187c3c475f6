"""A throwaway PostgreSQL server, for tests and benchmarks."""

import os
import random
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path


def programs():
    """The folder with the server's programs, or None if they are not installed."""
    if not shutil.which("pg_config"):
        return None
    found = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True)
    folder = Path(found.stdout.strip())
    return folder if found.returncode == 0 and (folder / "initdb").exists() else None


@contextmanager
def reserved_port():
    """A port that stays free for a program which starts later, or stops and starts again.

    It lies below those that the system hands out, and other tests keep off it for as long as a
    UDP socket holds the same number.
    """
    for port in random.sample(range(20_000, 32_768), 100):
        with socket.socket(type=socket.SOCK_DGRAM) as claim:
            try:
                claim.bind(("127.0.0.1", port))
                socket.create_server(("127.0.0.1", port)).close()
            except OSError:
                continue
            yield port
            return
    raise OSError("no port is free")


def unprivileged():
    """Options for `subprocess`: PostgreSQL refuses to run as root."""
    return {"user": "nobody"} if os.geteuid() == 0 else {}


class Server:
    def __init__(self, standby_of=None, **settings):
        self._primary = standby_of
        self._settings = {"max_connections": 300, **settings}
        self.folder = Path(tempfile.mkdtemp(prefix="casework-postgres-"))
        self._reservation = ExitStack()
        self.port = self._reservation.enter_context(reserved_port())
        self._programs = programs()
        if user := unprivileged():
            shutil.chown(self.folder, **user)

    def url(self, database="postgres"):
        return f"postgresql://casework@127.0.0.1:{self.port}/{database}"

    def __enter__(self):
        if self._primary:
            self._run("pg_basebackup", "-d", self._primary.url(), "-R", "-c", "fast", "--no-sync")
        else:
            self._run("initdb", "-U", "casework", "--auth=trust", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.folder)
        self._reservation.close()

    def start(self):
        settings = " ".join(f"-c {name}={value}" for name, value in self._settings.items())
        options = f"-p {self.port} -h 127.0.0.1 -k '' {settings}"
        self._run("pg_ctl", "start", "--wait", "-l", str(self.folder / "log"), "-o", options)

    def crash(self):
        """Stops the server without a checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def _run(self, program, *arguments):
        done = subprocess.run(
            [self._programs / program, *arguments, "-D", self.folder / "data"],
            cwd=self.folder,
            capture_output=True,
            text=True,
            **unprivileged(),
        )
        assert done.returncode == 0, done.stdout + done.stderr
