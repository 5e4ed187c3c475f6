"""Times each page and search of the console beside a long history, and beside a tenth of it.

    python bench/pages.py [--runs 100000] [--tasks 10000] [--reads 7] [--only sqlite]

The demo's data is made through the API. Then some of its runs are copied in SQL, with their
journals, keys, tags, cases, deadlines and tasks. A tenth of the tasks are waiting, and one run in a
hundred has failed. The two stores take turns, and are read over loopback HTTP, logged in.
"""

import argparse
import asyncio
import logging
import statistics
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from stores import KINDS, fresh_stores, sql

from casework import App, TokenScope
from casework.demo import history
from casework.http import asgi

from support import is_postgres
from support.browsing import Browser
from support.chromium import serving
from support.pages import addresses, furnished_app

SHARES = (10, 1)


def copy(db: str, table: str, where: str, copies: int, **changes: str) -> None:
    """`changes` are expressions, which can use the copy's number i."""
    catalogue = (
        "SELECT column_name FROM information_schema.columns WHERE table_name = ?"
        if is_postgres(db)
        else "SELECT name FROM pragma_table_info(?)"
    )
    columns = [name for (name,) in sql(db, catalogue, table) if name != "position"]
    sql(
        db,
        f"INSERT INTO {table} ({', '.join(columns)})"
        f" WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {copies})"
        f" SELECT {', '.join(changes.get(name, name) for name in columns)}"
        f" FROM n CROSS JOIN {table} WHERE tenant = 'default' AND {where}",
    )


async def multiply(app: App, db: str, key: str, copies: int) -> None:
    run = await app.runs.find(key=key)
    names = ("id", "run_id", "case_id", "task_id", "key", "value", "search", "external_id")
    changes = {name: f"{name} || '-' || i" for name in names}
    times = ("created_at", "updated_at", "rested_at", "opened_at", "at")
    changes |= {name: f"{name} - CAST(i AS BIGINT) * 10000000" for name in times}
    for tables, where in [
        ("runs", f"id = '{run.id}'"),
        ("run_keys run_tags external_ids journal watches tasks case_runs", f"run_id = '{run.id}'"),
        *(("task_log", f"task_id = '{task.id}'") for task in await app.tasks.list(run=run.id)),
        ("cases", f"id = '{run.case_id}'"),
        ("case_keys deadlines", f"case_id = '{run.case_id}'"),
    ]:
        for table in tables.split() if copies > 0 else ():
            copy(db, table, where, copies, **changes)


@asynccontextmanager
async def console(url: str, runs: int, tasks: int) -> AsyncIterator[tuple[Browser, dict[str, str]]]:
    """Somebody who is logged in to a store of this size, and the addresses of its pages."""
    db = url.removeprefix("sqlite:///")
    with tempfile.TemporaryDirectory() as folder:
        app = await furnished_app(Path(folder), db)
    async with app:
        async with app.worker():
            pages = await addresses(app)
        for key, copies in [
            ("INV-2035", tasks // 10),
            ("INV-2032", tasks - tasks // 10),
            ("INV-2037", runs // 100),
            ("Sale-0", runs - tasks - runs // 100),
        ]:
            await multiply(app, db, key, copies)
        # As PostgreSQL would have done by itself over time. Nothing analyzes a SQLite store.
        if is_postgres(db):
            sql(db, "VACUUM ANALYZE")
        async with app.worker(), serving(asgi(app)) as origin:
            browser = Browser(None, origin=origin)
            async with browser.client:
                token = await app.tokens.create(history.APPROVER, scopes=TokenScope)
                await browser.log_in(token.secret)
                yield browser, pages


async def read(browser: Browser, path: str) -> float:
    began = time.perf_counter()
    response = await browser.client.get(f"/console{path}", follow_redirects=False)
    took = time.perf_counter() - began
    response.raise_for_status()
    return took


async def medians(urls: list[str], options: argparse.Namespace) -> dict[str, list[float]]:
    small, large = (
        console(url, options.runs // share, options.tasks // share)
        for url, share in zip(urls, SHARES, strict=True)
    )
    async with small as one, large as other:
        found = {}
        for name in one[1]:
            rounds = [
                [await read(browser, pages[name]) for browser, pages in (one, other)]
                for _ in range(options.reads)
            ]
            found[name] = [statistics.median(times) for times in zip(*rounds, strict=True)]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=100_000, help="runs in the larger store")
    parser.add_argument("--tasks", type=int, default=10_000, help="tasks in it, fewer than runs")
    parser.add_argument("--reads", type=int, default=7, help="times that each page is read")
    parser.add_argument("--only", choices=KINDS, help="one database, in place of both")
    options = parser.parse_args()
    logging.getLogger("casework").addHandler(logging.NullHandler())  # a doubt is staged
    for kind in [options.only] if options.only else KINDS:
        with fresh_stores(kind) as new_store:
            found = asyncio.run(medians([new_store() for _ in SHARES], options))
        print(f"{kind}: median ms with {options.runs:,} runs and {options.tasks:,} tasks")
        print(f"{'':28}{'a tenth':>9}{'all':>9}{'ratio':>9}")
        for name, (few, many) in found.items():
            print(f"{name:28}{few * 1000:9.1f}{many * 1000:9.1f}{many / few:9.1f}")


if __name__ == "__main__":
    main()
