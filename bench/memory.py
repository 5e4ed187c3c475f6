"""Times recall and forgetting in a large store, and cascades down long chains, on both databases.

    python bench/memory.py [--memories 1000000] [--chains 10000 100000] [--reads 300] [--keys]

Each subject has 100 memories of 8 words, scattered through the store. A query has two words. The
aims are a recall in under 5 ms, and the long cascade in under 15 s and in proportion to the short.
On SQLite, forgetting includes rebuilding the file. With --keys the large store is encrypted first,
and it does not.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from itertools import islice
from typing import Any

from stores import KINDS, fresh_stores, sql

from casework import App, codec
from casework.memory import words

from support import connect, is_postgres

TENANT, PURPOSE = "default", "service"
PER_SUBJECT = 100
VOCABULARY = [f"word{number}" for number in range(200)]
WRITTEN_AT = 1_700_000_000_000_000  # microseconds
BATCH = 50_000
COLUMNS = {
    "memories": "position, tenant, id, version, subject, purpose, untrusted, sensitivity,"
    " created_at, stemmer",
    "memory_versions": "tenant, id, version, untrusted, sensitivity, created_at, digest,"
    " provenance, content",
    "memory_words": "{key}, tenant, words",
    "memory_lineage": "tenant, id, version, source_id, source_version",
}


def id_of(number: int) -> str:
    return f"{number:032x}"  # in order of writing, as casework's own ids are


def words_of(number: int) -> list[str]:
    return [VOCABULARY[byte % len(VOCABULARY)] for byte in sha256(b"%d" % number).digest()[:8]]


def rows_of(numbers: Iterator[int], subjects: int, chained: bool) -> dict[str, list[tuple]]:
    rows: dict[str, list[tuple]] = {table: [] for table in COLUMNS}
    provenance = codec.store(None, None, "the provenance")
    language = words.Language()
    stemmer = language.stemmer
    for number in numbers:
        subject, said = f"customer:{number % subjects}", words_of(number)
        content = f'"{" ".join(said)}"'.encode()
        key, marks = (TENANT, id_of(number), 1), (1, 1, WRITTEN_AT + number)
        tokens = " ".join(words.tokens(TENANT, subject, language.terms(" ".join(said))))
        rows["memories"].append((number + 1, *key, subject, PURPOSE, *marks, stemmer))
        stored = (sha256(content).hexdigest(), provenance, content)
        rows["memory_versions"].append((*key, *marks, *stored))
        rows["memory_words"].append((number + 1, TENANT, tokens))
        if chained and number:
            rows["memory_lineage"].append((*key, id_of(number - 1), 1))
    return rows


@contextmanager
def loading(db: str) -> Iterator[Any]:
    """One transaction. PostgreSQL builds its word index far faster at the end than row by row."""
    with connect(db) as connection:
        connection.execute("BEGIN")
        if is_postgres(db):
            named = "SELECT indexdef FROM pg_indexes WHERE indexname = 'memory_words_search'"
            [(index,)] = connection.execute(named)
            connection.execute("DROP INDEX memory_words_search")
            yield connection
            connection.execute(index)
        else:
            connection.execute("PRAGMA cache_size = -200000")
            yield connection
        connection.execute("COMMIT")


def insert(db: str, connection: Any, table: str, rows: list[tuple]) -> None:
    columns = COLUMNS[table].format(key="position" if is_postgres(db) else "rowid")
    if is_postgres(db):
        with connection.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    else:
        marks = ", ".join("?" for _ in columns.split(","))
        connection.executemany(f"INSERT INTO {table} ({columns}) VALUES ({marks})", rows)


async def fill(app: App, url: str, size: int, subjects: int, *, chained: bool = False) -> None:
    """Writes the rows in bulk, and checks a sample of them through the API."""
    await app.memory.ids("nobody")  # creates the tables
    db, numbers = url.removeprefix("sqlite:///"), iter(range(size))
    with loading(db) as connection:
        for _ in range(0, size, BATCH):
            for table, rows in rows_of(islice(numbers, BATCH), subjects, chained).items():
                insert(db, connection, table, rows)
    if is_postgres(db):
        sql(db, "VACUUM ANALYZE")  # as autovacuum would have by now
    for number in random.Random(0).sample(range(1, size), 20):
        memory = await app.memory.get(id_of(number))
        assert memory.content.split() == words_of(number)
        assert memory.derived_from == (((id_of(number - 1), 1),) if chained else ())
        if not chained:
            assert memory in await app.memory.recall(memory.subject, query=memory.content)


async def timed(work: Awaitable[Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = await work
    return time.perf_counter() - began, result


async def large_store(url: str, size: int, reads: int, keys: str | None) -> None:
    subjects, chance = size // PER_SUBJECT, random.Random(1)
    async with App(url) as app:
        seconds, _ = await timed(fill(app, url, size, subjects))
        report(f"filling with {size:,} memories", seconds, "s")
        if keys:
            report("encrypting them", (await timed(app.db.encrypt(keys=keys)))[0], "s")
    async with App(url, keys=keys) as app:
        for name, length in (("plain", 0), ("by words", 2)):
            times = []
            for number in chance.choices(range(size), k=reads):
                query = " ".join(words_of(number)[:length]) or None
                subject = f"customer:{number % subjects}"
                seconds, found = await timed(app.memory.recall(subject, query=query))
                assert found
                times.append(seconds)
            report(f"recall, {name}, median", statistics.median(times) * 1000, "ms")
        seconds, receipt = await timed(app.memory.forget(id_of(size // 2)))
        assert (receipt.count, receipt.scrubbed) == (1, True)
        report("forgetting one", seconds * 1000, "ms")


async def cascade(url: str, length: int) -> float:
    async with App(url) as app:
        await fill(app, url, length, 1, chained=True)
        seconds, receipt = await timed(app.memory.forget(id_of(0), cascade=True))
        assert (receipt.count, receipt.scrubbed) == (length, True)
        assert not await app.memory.ids("customer:0")
    report(f"cascade down a chain of {length:,}", seconds, "s")
    return seconds


def report(what: str, figure: float, unit: str) -> None:
    print(f"  {what:36}{figure:10,.2f} {unit}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--memories", type=int, default=1_000_000)
    parser.add_argument("--chains", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--reads", type=int, default=300, help="recalls of each kind")
    parser.add_argument("--keys", action="store_true", help="encrypt the large store")
    options = parser.parse_args()
    if min(options.memories, *options.chains) < PER_SUBJECT:
        parser.error(f"each size must be at least {PER_SUBJECT}")
    for kind in KINDS:
        print(kind)
        with fresh_stores(kind) as new_store, tempfile.TemporaryDirectory() as folder:
            keys = f"{folder}/keys.db" if options.keys else None
            asyncio.run(large_store(new_store(), options.memories, options.reads, keys))
            short, long = (asyncio.run(cascade(new_store(), n)) for n in options.chains)
        report("the long cascade against the short", long / short, "times")


if __name__ == "__main__":
    main()
