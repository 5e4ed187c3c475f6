"""Times a page of due deadlines in a small store and in a large one, on both databases.

    python bench/deadlines.py [--sizes 10000 1000000] [--reads 200]

A third of the deadlines are met, a third lie ahead, and a third are due. The stores are read in
turn, so that a change in the machine's load falls on both. The aim is a ratio of at most 2.
"""

import argparse
import asyncio
import statistics
import time
from contextlib import AsyncExitStack
from datetime import timedelta

from stores import KINDS, fresh_stores, sql

from casework import App

PAGE = 100
STATES = 3


async def fill(app: App, url: str, size: int) -> None:
    """Makes one case through the API and copies it in SQL, which takes seconds and not hours."""
    case = (await app.cases.open("claim")).case
    await app.deadlines.add(case.id, "due", case.opened_at - timedelta(days=1))
    await app.deadlines.add(case.id, "ahead", timedelta(days=30))
    await app.deadlines.add(case.id, "met", timedelta(days=30))
    await app.deadlines.meet(case.id, "met")
    db, copies = url.removeprefix("sqlite:///"), -(-size // STATES) - 1
    numbers = f"WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {copies})"
    # Scattered, so that the rows of a page do not lie side by side in the table.
    shift = "CAST(i AS BIGINT) * 2654435761 % 86400000000"
    sql(
        db,
        "INSERT INTO cases (tenant, id, kind, status, state, version, opened_at, recorded_at)"
        f" {numbers} SELECT tenant, id || i, kind, status, state, version, opened_at, recorded_at"
        " FROM cases, n",
    )
    sql(
        db,
        "INSERT INTO deadlines"
        " (tenant, case_id, name, state, ended_at, recorded_at, due, attention_at, sweep_at)"
        f" {numbers} SELECT tenant, case_id || i, name, state, ended_at, recorded_at,"
        f" due - {shift}, attention_at - {shift}, sweep_at - {shift} FROM deadlines, n",
    )
    sql(db, "ANALYZE")


async def read_page(app: App) -> float:
    began = time.perf_counter()
    page = await app.deadlines.due(limit=PAGE)
    elapsed = time.perf_counter() - began
    if len(page) != PAGE:
        raise SystemExit(f"a page needs a store of at least {PAGE * STATES} deadlines")
    return elapsed


async def medians(urls: list[str], sizes: list[int], reads: int) -> list[float]:
    async with AsyncExitStack() as stack:
        apps = [await stack.enter_async_context(App(url)) for url in urls]
        for app, url, size in zip(apps, urls, sizes, strict=True):
            await fill(app, url, size)
        rounds = [[await read_page(app) for app in apps] for _ in range(reads)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sizes", type=int, nargs=2, default=[10_000, 1_000_000])
    parser.add_argument("--reads", type=int, default=200, help="pages read from each store")
    options = parser.parse_args()
    print(f"Median time for a page of {PAGE} due deadlines")
    print(f"{'stored':10}{options.sizes[0]:>12,}{options.sizes[1]:>12,}{'ratio':>8}")
    for kind in KINDS:
        with fresh_stores(kind) as new_store:
            urls = [new_store() for _ in options.sizes]
            small, large = asyncio.run(medians(urls, options.sizes, options.reads))
        print(f"{kind:10}{small * 1000:9.2f} ms{large * 1000:9.2f} ms{large / small:8.2f}")


if __name__ == "__main__":
    main()
