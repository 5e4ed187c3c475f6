"""A throwaway PostgreSQL server, for tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def programs():
    """The folder with the server's programs, or None if they are not installed."""
    if not shutil.which("pg_config"):
        return None
    found = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True)
    folder = Path(found.stdout.strip())
    return folder if found.returncode == 0 and (folder / "initdb").exists() else None


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def unprivileged():
    """Options for `subprocess`: PostgreSQL refuses to run as root."""
    return {"user": "nobody"} if os.geteuid() == 0 else {}


class Server:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="casework-postgres-"))
        self.port = free_port()
        self._programs = programs()
        if user := unprivileged():
            shutil.chown(self.folder, **user)

    def url(self, database="postgres"):
        return f"postgresql://casework@127.0.0.1:{self.port}/{database}"

    def __enter__(self):
        self._run("initdb", "--username=casework", "--auth=trust", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c max_connections=300"
        self._run("pg_ctl", "start", "--wait", "-l", str(self.folder / "log"), "-o", options)

    def crash(self):
        """Stops the server without a checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _run(self, program, *arguments):
        done = subprocess.run(
            [self._programs / program, *arguments, "-D", self.folder / "data"],
            cwd=self.folder,
            capture_output=True,
            text=True,
            **unprivileged(),
        )
        assert done.returncode == 0, done.stdout + done.stderr
