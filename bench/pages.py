"""Times each page of the console beside a long history, on both databases.

    python bench/pages.py [--runs 100000] [--reads 30]

The demo's data is made through the API. Then one of its finished invoices is copied in SQL, with
its journal, case, deadline and task, and one run in a hundred is left waiting for a person. Pages
are read over loopback HTTP, logged in. The aim is a median under 100 ms.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from stores import KINDS, fresh_stores, sql

from casework import App
from casework.demo import history
from casework.http import asgi

from support import is_postgres
from support.browsing import Browser
from support.chromium import serving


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
    [task] = await app.tasks.list(run=run.id)
    names = ("id", "run_id", "case_id", "task_id", "key", "value", "search")
    changes = {name: f"{name} || '-' || i" for name in names}
    changes |= {name: f"{name} - i" for name in ("created_at", "updated_at", "opened_at")}
    for tables, where in [
        ("runs", f"id = '{run.id}'"),
        ("run_keys journal watches tasks case_runs", f"run_id = '{run.id}'"),
        ("task_log", f"task_id = '{task.id}'"),
        ("cases", f"id = '{run.case_id}'"),
        ("case_keys deadlines", f"case_id = '{run.case_id}'"),
    ]:
        for table in tables.split():
            copy(db, table, where, copies, **changes)


async def addresses(app: App) -> dict[str, str]:
    async def run(search: str) -> str:
        return f"/runs/{(await app.runs.list(search=search))[0].id}"

    waiting = await app.runs.find(key="INV-2036")
    [task] = await app.tasks.list(run=waiting.id)
    return {
        "overview": "/",
        "runs": "/runs",
        "runs that need attention": "/runs?status=needs_attention",
        "search by id or key": "/runs?search=INV-2038",
        "search for common text": "/runs?search=timber",
        "search for rare text": "/runs?search=meridian",
        "a run in doubt": await run("INV-2038"),
        "an agent's run": await run("lamp"),
        "a graph's run": await run("A-5502"),
        "task queue": "/tasks",
        "a task": f"/tasks/{task.id}",
        "cases": "/cases",
        "a case": f"/cases/{waiting.case_id}",
        "breaches": "/deadlines",
        "dead letters": "/dead-letters",
        "holds and erasures": "/memory",
        "a subject": f"/memory?subject={history.SUBJECT}",
        "a memory": "/memory/item?id=contact",
        "preview of an erasure": f"/memory/erase?subject={history.SUBJECT}",
        "graphs": "/graphs",
        "a graph": "/graphs?name=refund",
    }


async def medians(url: str, runs: int, reads: int) -> dict[str, float]:
    db, waiting = url.removeprefix("sqlite:///"), max(runs // 100, 1)
    with tempfile.TemporaryDirectory() as folder:
        app = await history.populated_app(Path(folder), db)
    async with app:
        pages = await addresses(app)
        await multiply(app, db, "INV-2032", runs - waiting)
        await multiply(app, db, "INV-2035", waiting)
        sql(db, "ANALYZE")
        async with app.worker(), serving(asgi(app)) as origin:
            found = {}
            for name, path in pages.items():
                browser = Browser(None, origin=origin)
                async with browser.client as client:
                    await browser.log_in((await app.tokens.create(history.APPROVER)).secret)
                    times = []
                    for _ in range(reads):
                        began = time.perf_counter()
                        response = await client.get(f"/console{path}", follow_redirects=False)
                        times.append(time.perf_counter() - began)
                        response.raise_for_status()
                found[name] = statistics.median(times)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=100_000, help="runs stored, 2 or more")
    parser.add_argument("--reads", type=int, default=30, help="times that each page is read")
    options = parser.parse_args()
    columns = []
    for kind in KINDS:
        with fresh_stores(kind) as new_store:
            columns.append(asyncio.run(medians(new_store(), options.runs, options.reads)))
    print(f"Median time for a page with {options.runs:,} runs stored")
    print(f"{'':28}" + "".join(f"{kind:>12}" for kind in KINDS))
    for name in columns[0]:
        print(f"{name:28}" + "".join(f"{column[name] * 1000:9.1f} ms" for column in columns))


if __name__ == "__main__":
    main()
