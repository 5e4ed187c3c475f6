"""The permit example, on a made-up log and on the real one while its workers are killed."""

import asyncio
import csv
import json
import random
from collections import Counter

import pytest

from support import ROOT, sql, until

EXAMPLE = ROOT / "examples" / "permits.py"
HEADER = "case:concept:name,concept:instance,concept:name,time:timestamp\n"
LOG = f"""{HEADER}shed,task-1,Received,2030-01-07 09:00:00+01:00
café,task-2,"Received, by post",2030-01-07 10:00:00+01:00
shed,task-3,Checked,2030-01-08 09:00:00+01:00
shed,task-4,Granted,2030-01-09 09:00:00+01:00
"""
DIED = "its worker died or lost its lease"
BYTES_BETWEEN_KILLS = 40_000  # about 200 rows

only_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


def tasks_by_application(pairs):
    found = {}
    for application, task in pairs:
        found.setdefault(application, []).append(task)
    return found


def entered(folder):
    lines = (folder / "permits.jsonl").read_text(encoding="utf-8").splitlines()
    return tasks_by_application((row["application"], row["task"]) for row in map(json.loads, lines))


@only_sqlite
async def test_it_enters_each_row_once_and_running_it_again_adds_nothing(processes, tmp_path):
    (tmp_path / "log.csv").write_text(LOG, encoding="utf-8-sig", newline="\r\n")
    for _ in range(2):
        example = processes.python(EXAMPLE, "log.csv")
        assert await example.exit_code() == 0
        assert example.output.endswith("permits.jsonl: 4 rows of 2 applications, 0 repeated\n")
        assert entered(tmp_path) == {"shed": ["task-1", "task-3", "task-4"], "café": ["task-2"]}


@only_sqlite
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file or directory: 'log.csv'"),
        (LOG.replace("concept:name,time", "name,time"), "has no column named concept:name"),
        (LOG + "shed,task-5\n", "line 6 of log.csv has no value for concept:name"),
    ],
    ids=["no file", "no column", "short row"],
)
async def test_a_bad_log_is_refused_in_one_line_before_anything_is_stored(
    processes, tmp_path, content, message
):
    if content:
        (tmp_path / "log.csv").write_text(content, encoding="utf-8")
    example = processes.python(EXAMPLE, "log.csv")
    assert await example.exit_code() == 1
    (line,) = example.output.splitlines()
    assert message in line
    assert not [*tmp_path.glob("*.db"), *tmp_path.glob("*.jsonl")]


def has_an_effect_in_flight(db, worker):
    """One of its own making, and not a dead worker's that it is checking on."""
    return sql(
        db,
        "SELECT 1 FROM runs r JOIN journal j"
        " ON j.tenant = r.tenant AND j.run_id = r.id AND j.seq = r.length"
        " WHERE r.owner IS NOT NULL AND r.owner LIKE ? AND j.kind = 'called'"
        " AND j.facts LIKE ? AND j.facts LIKE ?",
        worker.worker_pattern,
        worker.worker_pattern,
        '%"effect"%',
    )


async def all_runs(app):
    page = await app.runs.list(limit=1000)
    runs = list(page)
    while page.next:
        page = await app.runs.list(limit=1000, after=page.next)
        runs += page
    return runs


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_the_real_log_is_entered_exactly_once_while_two_workers_keep_being_killed(
    app, db, processes, public_data, tmp_path
):
    def start_worker():
        return processes.casework("worker", f"{EXAMPLE}:app", "--lease", "3")

    def size():
        return register.stat().st_size if register.exists() else 0

    log, register = public_data / "receipt.csv", tmp_path / "permits.jsonl"
    example = processes.python(EXAMPLE, log, "--no-worker")
    workers, killed, chance = [start_worker(), start_worker()], [], random.Random(0)
    timely = 0  # a kill can come just after the effects have ended, and is then made up for
    while example.alive and timely < 30:
        await asyncio.sleep(0.02)
        worker = chance.choice(workers)
        if size() >= BYTES_BETWEEN_KILLS * (timely + 1) and has_an_effect_in_flight(db, worker):
            worker.kill()
            timely += bool(has_an_effect_in_flight(db, worker))
            killed.append(worker.pid)
            workers[workers.index(worker)] = start_worker()
    while example.alive:  # a minute without a new row is a hang, however busy the machine
        before = size()
        await until(lambda before=before: size() > before or not example.alive, 60)
    assert example.output.endswith("8,577 rows of 1,434 applications, 0 repeated\n")

    with log.open(encoding="utf-8", newline="") as file:
        rows = [(row["case:concept:name"], row["concept:instance"]) for row in csv.DictReader(file)]
    assert len(set(rows)) == 8577
    assert entered(tmp_path) == tasks_by_application(rows)
    runs = await all_runs(app)
    assert Counter(run.status for run in runs) == {"completed": 1434}

    interrupted, made_again = Counter(), 0
    for run in runs:
        await app.runs.verify(run.id)
        for call in await app.runs.history(run.id):
            for attempt in call.attempts:
                if attempt.error == DIED:
                    interrupted[int(attempt.worker.split(":")[-2])] += 1
                    made_again += attempt is not call.attempts[-1]
    hits = len(interrupted.keys() & killed)
    print(
        f"{len(runs):,} runs completed and {len(rows):,} rows entered, each once."
        f" {hits} of {len(killed)} kills interrupted {interrupted.total()} effects:"
        f" {interrupted.total() - made_again} had landed, and {made_again} were made again."
    )
    assert hits >= 20
    assert not any("Traceback" in process.output for process in processes.started)
