"""One measurement of DBOS: `with_dbos.py URL RUNS CALLS IN_FLIGHT` prints steps a second.

DBOS gets the fastest fully durable settings found for it on two cores, not its defaults: the
synchronous API, a small pool, and SQLite in WAL mode. Set-up and one warm-up run are not timed.
"""

import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from dbos import DBOS

url, runs, calls, in_flight = sys.argv[1], *map(int, sys.argv[2:])


@DBOS.step()
def increment(number: int) -> int:
    return number + 1


@DBOS.workflow()
def count_to(target: int) -> int:
    number = 0
    for _ in range(target):
        number = increment(number)
    return number


scheme, _, path = url.partition(":///")
if scheme == "sqlite":
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
DBOS(
    config={
        "name": "peer",
        "system_database_url": url,
        "sys_db_pool_size": 1 if scheme == "sqlite" else 4,
        "log_level": "ERROR",
        "enable_otlp": False,
        "run_admin_server": False,
    }
)
DBOS.launch()
count_to(5)
with ThreadPoolExecutor(in_flight) as threads:
    began = time.perf_counter()
    results = list(threads.map(count_to, [calls] * runs))
    seconds = time.perf_counter() - began
DBOS.destroy()
if results != [calls] * runs:
    sys.exit("DBOS gave wrong results")
print(runs * calls / seconds)
