"""casework beside DBOS, taking turns, each in a new process and database."""

import argparse
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from network import at_a_distance
from stores import KINDS, fresh_stores
from workloads import WORKLOADS

ENGINES = ("casework", "dbos")
FAR, FAR_SECONDS = "orders, 2 ms away", 0.002


def measure(engine: str, url: str, workload: str) -> float:
    if workload == FAR:
        with at_a_distance(url, FAR_SECONDS) as relay:
            return measure(engine, relay.url, "orders")
    command = [sys.executable, Path(__file__).with_name(f"with_{engine}.py"), url, workload]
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
    parser.add_argument("--workloads", nargs="+", choices=[*WORKLOADS, FAR])
    options = parser.parse_args()
    print(f"The disk takes {disk_commits_a_second():,.0f} one-row SQLite commits a second.")
    print(f"Calls or orders a second, as the median (and range) of {options.rounds} rounds:\n")
    print(f"{'':29}{'casework':26}{'DBOS':22}ratio")
    for kind in [options.only] if options.only else KINDS:
        with fresh_stores(kind) as new_store:
            for workload in options.workloads or [*WORKLOADS, FAR]:
                if workload == FAR and kind == "sqlite":
                    continue
                rates: dict[str, list[float]] = {engine: [] for engine in ENGINES}
                for turn in range(options.rounds):
                    for engine in reversed(ENGINES) if turn % 2 else ENGINES:
                        rates[engine].append(measure(engine, new_store(), workload))
                ours, theirs = rates.values()
                ratio = median(ours) / median(theirs)
                print(f"{kind:10}{workload:19}{spread(ours):26}{spread(theirs):22}{ratio:.1f}")


if __name__ == "__main__":
    main()
