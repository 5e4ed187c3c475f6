"""What size costs: `scale.py [MEASURE ...]`. Linux only.

The measures are waiting, history, replay, workers, case, children and startup.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from compare import measure
from stores import KINDS, fresh_stores

from casework import App, Context

from support import connect, sql

WAITING = 100_000
FINISHED = 1_000_000
CALLS = (5_000, 50_000)
READERS = (200, 2_000)
CHILDREN, ENDINGS = (500, 5_000), 200
# Workers, runs, and calls in each.
LOADS = [(1, 3000, 10), (2, 3000, 10), (4, 3000, 10), (1, 1, 5000)]
SRC, FIRST_RELEASE = Path(__file__).parents[1] / "src", "e010ee1"
DEFINE = """
from casework import App, Context
app = App("never-opened.db")
@app.effect
async def pay(number: int) -> int: ...
@app.workflow
async def settle(ctx: Context, number: int) -> int: ...
"""


def define(url: str) -> App:
    app = App(url)

    @app.effect
    async def increment(number: int) -> int:
        return number + 1

    @app.workflow
    async def count(ctx: Context, target: int) -> None:
        for number in range(target):
            await increment(number)

    @app.workflow
    async def count_and_wait(ctx: Context, target: int) -> None:
        await count(ctx, target)
        await ctx.sleep(86_400)

    return app


async def work(url: str) -> None:
    async with define(url).worker():
        print(flush=True)
        await asyncio.Event().wait()


@contextmanager
def worker(url: str) -> Iterator[int]:
    with subprocess.Popen([sys.executable, __file__, "work", url], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            yield child.pid
        finally:
            child.kill()


async def until_idle(app: App) -> None:
    while any([await app.runs.list(status=s, limit=1) for s in ("queued", "running")]):
        await asyncio.sleep(0.05)


async def run_all(
    url: str, workflow: str, runs: int, calls: int, then: Callable[[], Any] = list
) -> Any:
    """Once workers elsewhere have done all that they can, calls `then` while still connected."""
    async with define(url) as app:
        for first in range(0, runs, 1000):
            await asyncio.gather(*(app.start(workflow, calls) for _ in range(runs)[first:][:1000]))
        await until_idle(app)
        return then()


def cpu_seconds(pid: int) -> float:
    try:
        times = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    except OSError:  # a session that was just closing
        return 0
    return sum(map(int, times)) / os.sysconf("SC_CLK_TCK")


def waiting(kind: str, url: str) -> None:
    with worker(url) as pid:
        asyncio.run(run_all(url, "count_and_wait", WAITING, 0))
        time.sleep(3)
        before = cpu_seconds(pid)
        time.sleep(15)
        share = (cpu_seconds(pid) - before) / 15
        megabytes = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6
    print(f"{kind:10}{WAITING:,} waiting runs: {megabytes:.0f} MB, {share:.1%} of a core")


def copy_run(url: str, times: int) -> None:
    """Multiplies the one finished run, with its records, under ids that are older than any new."""
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {times})"
    ids = {"runs": "id", "journal": "run_id"}
    for table, column in ids.items():
        with connect(url) as connection:
            names = [each[0] for each in connection.execute(f"SELECT * FROM {table}").description]
        values = ["'0' || (i + 100000000)" if name == column else name for name in names]
        copies = f"{numbers} SELECT {', '.join(values)} FROM n CROSS JOIN {table}"
        sql(url, f"INSERT INTO {table} ({', '.join(names)}) {copies}")
    sql(url, "CHECKPOINT" if url.startswith("postgres") else "PRAGMA wal_checkpoint(TRUNCATE)")


def history(kind: str, empty: str, full: str) -> None:
    with worker(full):
        asyncio.run(run_all(full, "count", 1, 1))
    copy_run(full.removeprefix("sqlite:///"), FINISHED)
    rates = [[measure("casework", url, "fanout") for url in (empty, full)] for _ in range(5)]
    before, after = map(median, zip(*rates, strict=True))
    print(f"{kind:10}fanout beside {FINISHED:,} finished runs: {after / before:.0%} of its speed")


def replay(kind: str, url: str, calls: int) -> None:
    async def seconds() -> float:
        async with define(url) as app:
            began = time.perf_counter()
            report = await app.check()
            if not report or report.checked != 1:
                sys.exit("the run did not replay")
            return time.perf_counter() - began

    with worker(url):
        asyncio.run(run_all(url, "count_and_wait", 1, calls))
    taken = median(asyncio.run(seconds()) for _ in range(3))
    print(f"{kind:10}{calls:,} calls are read, verified and replayed in {taken:.2f} s")


def server_totals(url: str) -> list[float]:
    """Bytes of log, and seconds of CPU in the server's processes."""
    [(log,)] = sql(url, "SELECT pg_current_wal_lsn() - '0/0'::pg_lsn")
    with connect(url) as connection:
        sessions = "SELECT pid FROM pg_stat_activity WHERE backend_type <> 'autovacuum worker'"
        pids = connection.execute(sessions).fetchall()
        return [float(log), sum(cpu_seconds(pid) for (pid,) in pids)]


def workers(url: str, count: int, runs: int, calls: int) -> None:
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(worker(url))
        before, began = server_totals(url), time.perf_counter()
        seconds, after = asyncio.run(
            run_all(
                url, "count", runs, calls, lambda: (time.perf_counter() - began, server_totals(url))
            )
        )
    time.sleep(1)  # a session reports its counts as it ends
    [(commits,)] = sql(
        url, "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()"
    )
    log, cpu = ((end - start) / runs / calls for start, end in zip(before, after, strict=True))
    print(
        f"{count} workers, {runs:,} runs of {calls:,}: {runs * calls / seconds:,.0f} calls"
        f" a second; each {commits / runs / calls:.2f} transactions, {log:,.0f} bytes of log"
        f" and {cpu * 1e6:.0f} microseconds of the server's CPU"
    )


def shared_case(kind: str, new_store: Callable[[], str]) -> None:
    async def stored(runs: int) -> int:
        """The bytes of the runs' records, which is where a run keeps what it has read."""
        async with App(url := new_store()) as app:

            @app.workflow(case=lambda _: ("account", {"account": "A-1"}))
            async def look(ctx: Context, number: int) -> str:
                return (await ctx.cases.get(ctx.case_id)).status

            async with app.worker():
                await app.batches.run(look, range(runs), id="bench", key=str)
        total = "SELECT sum(length(facts) + coalesce(length(body), 0)) FROM journal"
        return sql(url.removeprefix("sqlite:///"), total)[0][0]

    few, many = (asyncio.run(stored(runs)) for runs in READERS)
    print(
        f"{kind:10}{READERS[1]:,} runs that read one case store {many / few:.1f} times the bytes"
        f" of {READERS[0]:,} ({many:,} and {few:,})"
    )


async def cpu_for_a_childs_end(url: str, children: int) -> float:
    """The worker's seconds, when children end one at a time and each wakes their parent."""
    app, heard = App(url), asyncio.Queue[None]()

    @app.workflow
    async def child(ctx: Context, number: int) -> None:
        await ctx.wait_for("go", {"child": str(number)})

    @app.step
    async def note() -> None:
        heard.put_nowait(None)

    @app.workflow
    async def parent(ctx: Context) -> None:
        async def follow(number: int) -> None:
            await ctx.child(child, number)
            await note()

        await asyncio.gather(*map(follow, range(children)))

    async with app, app.worker():
        await app.start(parent)
        await until_idle(app)
        await asyncio.sleep(3)  # for the worker to drop the waiting children from its memory
        began = time.process_time()
        for number in range(ENDINGS):
            await app.events.send("go", {"child": str(number)})
            await heard.get()
            await asyncio.sleep(0.01)  # so that the parent is parked again
        return (time.process_time() - began) / ENDINGS


def family(kind: str, new_store: Callable[[], str]) -> None:
    few, many = (asyncio.run(cpu_for_a_childs_end(new_store(), size)) for size in CHILDREN)
    print(
        f"{kind:10}a child's end among {CHILDREN[1]:,} takes {many / few:.1f} times the CPU of one"
        f" among {CHILDREN[0]:,} ({many * 1000:.1f} and {few * 1000:.1f} ms)"
    )


@contextmanager
def first_release() -> Iterator[Path]:
    """Its source, from the repository's history."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "src"], cwd=SRC.parent)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder, "src")


def startup(compiled: str) -> None:
    """Whole processes, with their .pyc files in the folder `compiled`."""

    def milliseconds(*arguments: str, src: Path = SRC) -> float:
        paths = {"PYTHONPATH": str(src), "PYTHONPYCACHEPREFIX": compiled}
        env = os.environ | paths | {"PYTHONDONTWRITEBYTECODE": ""}
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True, env=env)
        return (time.perf_counter() - began) * 1000

    imports = ["pass", "import casework", "from casework import App"]
    for arguments in [*(("-c", each) for each in imports), ("-m", "casework", "--help")]:
        taken = median(milliseconds(*arguments) for _ in range(11))
        print(f"python {' '.join(arguments)}: {taken:.0f} ms")
    with first_release() as earlier:
        for what, code in [("from casework import App", imports[-1]), ("with a workflow", DEFINE)]:
            pairs = [
                [milliseconds("-c", code, src=src) for src in (SRC, earlier)] for _ in range(21)
            ]
            now, then = map(median, zip(*pairs, strict=True))
            print(f"{what}: {now:.0f} ms, which is {now / then:.0%} of release 0.1.0's {then:.0f}")


def main(wanted: list[str]) -> None:
    if "startup" in wanted:
        with tempfile.TemporaryDirectory() as compiled:
            startup(compiled)
    for kind in KINDS:
        with fresh_stores(kind) as new_store:
            if "waiting" in wanted:
                waiting(kind, new_store())
            if "history" in wanted:
                history(kind, new_store(), new_store())
            if "case" in wanted:
                shared_case(kind, new_store)
            if "children" in wanted:
                family(kind, new_store)
            for calls in CALLS if "replay" in wanted else ():
                replay(kind, new_store(), calls)
            for load in LOADS if "workers" in wanted and kind == "postgres" else ():
                workers(new_store(), *load)


if __name__ == "__main__":
    if sys.argv[1:2] == ["work"]:
        asyncio.run(work(sys.argv[2]))
    main(sys.argv[1:] or ["waiting", "history", "replay", "workers", "case", "children", "startup"])
