"""Real processes to signal, freeze and kill. None outlives its test."""

import os
import signal
import subprocess
import sys

from support import PATIENCE, PYTHONPATH, is_postgres, locked, sql, until


class Process:
    def __init__(self, arguments, db, log, environment):
        self._db, self._log = db, log
        with log.open("wb") as output:
            self._popen = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=log.parent,
                env=os.environ | {"CASEWORK_DB": db, "PYTHONPATH": PYTHONPATH} | environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.pid = self._popen.pid
        #: For LIKE: a worker's id holds its process id.
        self.worker_pattern = f"%:{self.pid}:%"

    @property
    def output(self):
        return self._log.read_text(encoding="utf-8")

    @property
    def alive(self):
        return self._popen.poll() is None

    async def exit_code(self, patience=PATIENCE):
        await until(lambda: not self.alive, patience)
        return self._popen.returncode

    async def says(self, text):
        await until(lambda: text in self.output)

    def signal(self, number):
        self._popen.send_signal(number)

    def kill(self):
        self._popen.kill()
        self._popen.wait()

    def crash(self):
        """Kills it, and spares the test the wait for its lease where no lock file proves death."""
        self.kill()
        if is_postgres(self._db):
            self.expire_lease()

    def expire_lease(self):
        sql(self._db, "UPDATE workers SET expires_at = 0 WHERE id LIKE ?", self.worker_pattern)

    def stop(self):
        """SIGSTOP, wherever it happens to be."""
        self.signal(signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def freeze(self):
        """SIGSTOP outside a write transaction, where it keeps no other writer waiting."""
        with locked(self._db, "ACCESS EXCLUSIVE"):
            self.stop()

    def thaw(self):
        self.signal(signal.SIGCONT)


class Processes:
    """Starts Python in a folder, with a database."""

    def __init__(self, folder, db):
        self._folder, self._db = folder, db
        self.started = []

    def python(self, *arguments, **environment):
        log = self._folder / f"process-{len(self.started)}.log"
        self.started.append(Process(arguments, self._db, log, environment))
        return self.started[-1]

    def casework(self, *arguments, **environment):
        return self.python("-m", "casework", *arguments, **environment)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.kill()
            if "Traceback" in process.output or "WARNING" in process.output:
                print(f"process {process.pid}: {process.output}")
