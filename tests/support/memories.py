"""Shorthand for tests of memory and erasure."""

import subprocess
import sys
import zlib

from support import PATIENCE, is_postgres, reaches, sql

WHY = {"by": "dana", "reason": "audit"}

# In a process of its own: closing the files in this one would drop its POSIX locks on them.
_SEARCH = """
import pathlib, sys
path = pathlib.Path(sys.argv[1])
data = b"".join(each.read_bytes() for each in path.parent.glob(path.name + "*") if each.is_file())
print(*(line for line in sys.stdin.read().split() if bytes.fromhex(line) in data))
"""


def note(on, content="likes tea", **options):
    """Remembers something about Ada, on an app or a context."""
    return on.memory.remember(content, **{"subject": "ada", "purpose": "care", **options})


async def recalled(on, subject="ada", **options):
    return [memory.id for memory in await on.memory.recall(subject, **options)]


def embed(text):
    """Tea and coffee lie close together. The last number tells any two texts apart."""
    drink = any(word in text for word in ("tea", "coffee", "thirsty"))
    return [float(drink), float(not drink), zlib.crc32(text.encode()) / 2**36]


def register_reader(app):
    """A workflow that recalls Ada's memories, waits for "go" if told to, and returns them."""

    @app.workflow
    async def reader(ctx, wait=False):
        found = await ctx.memory.recall("ada")
        if wait:
            await ctx.wait_for("go")
        return [memory.content for memory in found]


async def waiting_reader(app, **options):
    run = await app.start("reader", True, **options)
    await reaches(app, run, "waiting", "go")
    return run


async def finished(app, workflow, given=None, **options):
    run = await app.start(workflow, given, **options)
    await run.result(timeout=PATIENCE)
    return run


def traces(db, needles):
    """Those of the texts or bytes that are anywhere in SQLite's files or PostgreSQL's tables."""
    spelt = {(each.encode() if isinstance(each, str) else each).hex(): each for each in needles}
    if is_postgres(db):
        tables = sql(db, "SELECT tablename FROM pg_tables WHERE schemaname = 'casework'")
        sources = [name for (name,) in tables] + ["(TABLE pg_stats)"]
        dump = sql(db, " UNION ALL ".join(f"SELECT t::text FROM {name} t" for name in sources))
        data = "".join(row for (row,) in dump).encode()
        return {
            each
            for digits, each in spelt.items()
            if digits.encode() in data or bytes.fromhex(digits) in data
        }
    search = [sys.executable, "-S", "-c", _SEARCH, db]
    found = subprocess.run(
        search, input=" ".join(spelt), text=True, capture_output=True, check=True
    )
    return {spelt[digits] for digits in found.stdout.split()}
