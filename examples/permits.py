"""Enters each row of a permit log in a register exactly once, however often it is killed.

    python examples/permits.py LOG.csv

Each application is a run, and each of its rows reaches it as an event. The register is a plain
file that the database knows nothing about. Kill the program whenever you like and run it again.
To leave the work to other processes, add --no-worker and start any number of these:

    casework worker examples/permits.py:app

Written for the log of environmental permit applications at a Dutch municipality by
J.C.A.M. Buijs, Eindhoven University of Technology, 2014,
doi:10.4121/uuid:a07386a5-7be3-4367-9535-70bc9e77dbe6 (4TU General Terms of Use).
"""

import argparse
import asyncio
import csv
import json
import os
import sys
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

from casework import App, CaseworkError, Context, Landed, NotLanded, current_call

COLUMNS = ("case:concept:name", "concept:instance", "concept:name", "time:timestamp")

app = App()  # $CASEWORK_DB, else ./casework.db


@dataclass
class Row:
    application: str
    task: str
    activity: str
    time: str


@dataclass
class Application:
    id: str
    rows: int
    register: str


def find_entry(register: str, row: Row) -> Landed[None] | NotLanded:
    """Asked when a worker died during `enter`, and nobody knows whether it wrote its line."""
    written = current_call().key in Path(register).read_text(encoding="utf-8")
    return Landed(None) if written else NotLanded()


# A write to a local file cannot land long after its sender is gone, so the waits are short.
@app.effect(check=find_entry, settle=1, timeout=10)
def enter(register: str, row: Row) -> None:
    with open(register, "a", encoding="utf-8") as file:
        file.write(json.dumps({"key": current_call().key, **asdict(row)}) + "\n")
        file.flush()
        os.fsync(file.fileno())


@app.workflow
async def permit(ctx: Context, application: Application) -> None:
    for _ in range(application.rows):
        event = await ctx.wait_for("permit.activity", {"application": application.id}, payload=Row)
        await enter(application.register, event.payload)


async def submit(id: str, rows: list[Row], register: Path) -> str:
    """The run's key and the events' ids make it safe to submit an application again."""
    run = await app.start(permit, Application(id, len(rows), str(register)), key=id)
    for number, row in enumerate(rows):
        await app.events.send(
            "permit.activity", {"application": id}, asdict(row), id=f"{id}/{number}"
        )
    return run.id


def read_log(log: Path) -> dict[str, list[Row]]:
    applications = defaultdict(list)
    with log.open(encoding="utf-8-sig", newline="") as file:
        lines = csv.DictReader(file)
        if missing := [name for name in COLUMNS if name not in (lines.fieldnames or ())]:
            sys.exit(f"{log} has no column named {', '.join(missing)}")
        for line in lines:
            if blank := [name for name in COLUMNS if not (line[name] or "").strip()]:
                sys.exit(f"line {lines.line_num} of {log} has no value for {', '.join(blank)}")
            row = Row(*(line[name] for name in COLUMNS))
            applications[row.application].append(row)
    return applications


async def main(log: Path, register: Path, *, with_worker: bool) -> None:
    applications = read_log(log)
    register.touch()
    async with app, app.worker() if with_worker else nullcontext():
        submissions = (submit(id, rows, register) for id, rows in applications.items())
        for run_id in await asyncio.gather(*submissions):
            await app.runs.result(run_id)

    entries = [json.loads(line) for line in register.read_text(encoding="utf-8").splitlines()]
    repeats = len(entries) - len({(entry["application"], entry["task"]) for entry in entries})
    entered = len({entry["application"] for entry in entries})
    print(f"{register}: {len(entries):,} rows of {entered:,} applications, {repeats:,} repeated")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("log", type=Path, help="a CSV file with one activity a row")
    parser.add_argument("--register", type=Path, default="permits.jsonl", help="the file to write")
    parser.add_argument("--no-worker", action="store_true", help="wait for workers elsewhere")
    options = parser.parse_args()
    try:
        asyncio.run(
            main(options.log, options.register.resolve(), with_worker=not options.no_worker)
        )
    except (UnicodeError, csv.Error) as error:
        sys.exit(f"{options.log} is not a CSV file in UTF-8: {error}")
    except (OSError, CaseworkError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped. Run it again to go on.")
