"""The world outside the database, kept in files so that processes share it and it outlives them."""

import asyncio
import json
import os
import time
from datetime import datetime, timedelta
from types import SimpleNamespace

from support import Clock, until


class SharedClock:
    """Stands still, for every process, until it is moved."""

    _is_simulated = True

    def __init__(self, path):
        self._path = path
        if not path.exists():
            path.write_text(Clock()().isoformat())

    def __call__(self):
        return datetime.fromisoformat(self._path.read_text())

    def advance(self, **duration):
        draft = self._path.with_suffix(".next")
        draft.write_text((self() + timedelta(**duration)).isoformat())
        draft.replace(self._path)


class World:
    """Notes of what has happened, and gates at which a test holds code up."""

    def __init__(self, folder):
        self.folder = folder
        self.clock = SharedClock(folder / "clock")
        self._notes = folder / "notes"
        self._notes.touch()

    def note(self, what, about=None, key=None):
        with self._notes.open("a") as file:
            file.write(
                json.dumps({"what": what, "about": about, "key": key, "pid": os.getpid()}) + "\n"
            )

    def notes(self, what, about=None):
        whole_lines = self._notes.read_text().split("\n")[:-1]
        notes = (SimpleNamespace(**json.loads(line)) for line in whole_lines)
        return [note for note in notes if note.what == what and about in (None, note.about)]

    def count(self, what, about=None):
        return len(self.notes(what, about))

    async def sees(self, what, times=1):
        await until(lambda: self.count(what) >= times)

    def hold(self, gate):
        (self.folder / gate).touch()

    def release(self, gate):
        (self.folder / gate).unlink()

    async def pass_gate(self, gate, about=None, key=None):
        self.note(gate, about, key)
        while (self.folder / gate).exists():
            await asyncio.sleep(0.01)

    def block_at_gate(self, gate):
        self.note(gate)
        while (self.folder / gate).exists():
            time.sleep(0.01)
