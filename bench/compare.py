"""casework's effects beside DBOS's steps, taking turns, each in a new process and database."""

import argparse
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from stores import KINDS, fresh_stores

# Runs, calls in each, and runs in flight.
WORKLOADS = {"chain": (1, 500, 1), "fanout": (300, 10, 100)}
ENGINES = ("casework", "dbos")


def measure(engine: str, url: str, workload: str) -> float:
    script = Path(__file__).with_name(f"with_{engine}.py")
    command = [sys.executable, script, url, *map(str, WORKLOADS[workload])]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def disk_commits_a_second(commits: int = 2000) -> float:
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(sqlite3.connect(f"{folder}/disk.db", isolation_level=None)) as connection,
    ):
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (n)"
        )
        began = time.perf_counter()
        for number in range(commits):
            connection.execute("INSERT INTO t VALUES (?)", [number])
        return commits / (time.perf_counter() - began)


def spread(rates: list[float]) -> str:
    return f"{median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=KINDS)
    options = parser.parse_args()
    print(f"The disk takes {disk_commits_a_second():,.0f} one-row SQLite commits a second.")
    print(f"Calls a second, as the median (and range) of {options.rounds} rounds:\n")
    print(f"{'':18}{'casework':26}{'DBOS':22}ratio")
    for kind in [options.only] if options.only else KINDS:
        with fresh_stores(kind) as new_store:
            for workload in WORKLOADS:
                rates: dict[str, list[float]] = {engine: [] for engine in ENGINES}
                for turn in range(options.rounds):
                    for engine in reversed(ENGINES) if turn % 2 else ENGINES:
                        rates[engine].append(measure(engine, new_store(), workload))
                ours, theirs = rates.values()
                ratio = median(ours) / median(theirs)
                print(f"{kind:10}{workload:8}{spread(ours):26}{spread(theirs):22}{ratio:.1f}")


if __name__ == "__main__":
    main()
