"""Records the current format's stores afresh, plain and encrypted. From the repository's root:

    PYTHONPATH=tests python tests/upkeep/record_format.py

Do so only until that format is released. From then on its store stands for users' stores: if it
no longer opens and finishes, the fault is in the code or in a migration.
"""

import asyncio
import lzma
import os
import tempfile
from pathlib import Path
from unittest import mock

from casework.db import schema

from support import ROOT, Clock, sql
from support.firm import Firm
from support.upkeep import FORMATS


def keep(db, name):
    sql(db, "VACUUM")
    stored = Path(db).read_bytes()
    assert str(ROOT).encode() not in stored
    assert str(Path(db).parent).encode() not in stored
    (FORMATS / f"{schema.FORMAT:04}.{name}.xz").write_bytes(lzma.compress(stored))


async def record(db, name):
    async with Firm(db, Clock()) as firm:
        await firm.fill()
    sql(db, "DELETE FROM casework_home")  # or it would open as a copy, with its runs paused
    keep(db, name)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("socket.gethostname", return_value="recorder"),
        mock.patch("getpass.getuser", return_value="recorder"),
        # Tracebacks would name this machine's paths.
        mock.patch("traceback.format_exception", return_value=["(not recorded)\n"]),
    ):
        asyncio.run(record(f"{folder}/casework.db", "sqlite"))
        os.environ["CASEWORK_KEYS"] = f"{folder}/keys.db"
        asyncio.run(record(f"{folder}/encrypted.db", "encrypted.sqlite"))
        keep(f"{folder}/keys.db", "encrypted.keys")
