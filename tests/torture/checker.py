"""Reads the bank's ledger, the office's notes and the store, and prints all that is wrong.

python -m torture.checker FOLDER DATABASE
"""

import asyncio
import json
import sys
from collections import Counter
from pathlib import Path

from casework import App, CaseworkError

from support import sql
from torture import bank, shop

_MOST_DEATHS = 10


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


class Checker:
    def __init__(self, app, db, folder):
        self._app, self._db, self._folder = app, db, folder
        self.paid = Counter(line["reference"] for line in read(folder / "ledger"))
        self.notes = read(folder / "notes")
        self.statuses = Counter()

    def _noted(self, what):
        return [note for note in self.notes if note["what"] == what]

    async def problems(self):
        found = [f"paid {times} times: {each}" for each, times in self.paid.items() if times > 1]
        allowed = set()
        denied = {note["run"] for note in self._noted("decision") if not note["approved"]}
        for note in self._noted("run"):
            owed = {each.replace("N", note["order"]) for each in shop.OWED[note["workflow"]]}
            owed = set() if note["id"] in denied else {e for e in owed if not bank.declines(e)}
            allowed |= owed
            found += await self._guarded(self._run(note, owed))
        found += [f"paid, and never owed: {each}" for each in self.paid.keys() - allowed]
        for check in (
            self._acknowledged,
            self._journals,
            self._people,
            self._poisons,
            self._doctor,
        ):
            found += await self._guarded(check())
        log = (self._folder / "log").read_text()
        return found + [line for line in log.splitlines() if "casework itself failed" in line]

    async def _guarded(self, problems):
        try:
            return [problem async for problem in problems]
        except (CaseworkError, LookupError) as error:
            return [f"{type(error).__name__}: {error}"]

    async def _run(self, note, owed):
        run = await self._app.runs.get(note["id"])
        self.statuses[run.status] += 1
        if run.flag:
            yield f"run {run.id} is flagged: {run.flag}"
        if run.status == "completed":
            for reference in owed - self.paid.keys():
                yield f"run {run.id} has completed, and the bank never got: {reference}"
            if run.workflow == "on_delivery":
                result = await self._app.runs.result(run.id)
                if result != f"crate {note['order']}":
                    yield f"run {run.id} has not got its event, but {result!r}"
        elif run.status != "needs_repair" or not any(
            call.status == "in_doubt" and call.name == "wire"
            for call in await self._app.runs.history(run.id)
        ):
            yield f"run {run.id} is neither done nor in doubt: {run.status}, {run.reason}"

    async def _acknowledged(self):
        app = self._app
        for note in self._noted("decision"):
            decision = (await app.tasks.get(note["task"])).decision
            if decision is None or decision.approved != note["approved"]:
                yield f"the decision on task {note['task']} is lost"
        for note in self._noted("repair"):
            if note["call"] not in [
                each.call for each in await app.runs.interventions(note["run"])
            ]:
                yield f"the repair of run {note['run']} is lost"
        for note in self._noted("erasure"):
            if (
                await app.memory.ids(note["subject"])
                or not (await app.runs.get(note["run"])).erased
            ):
                yield f"the erasure of {note['subject']} is lost"

    async def _journals(self):
        """Whole chains, each with one author: nothing is said twice, or after the end."""
        for (run_id,) in sql(self._db, "SELECT id FROM runs"):
            await self._app.runs.verify(run_id)
        said, ended = set(), set()
        records = "SELECT run_id, kind, call, facts FROM journal ORDER BY run_id, seq"
        for run_id, kind, call, text in sql(self._db, records):
            facts = json.loads(text)
            if run_id in ended:
                yield f"run {run_id} has a record after its end"
            if kind == "ended":
                ended.add(run_id)
            elif kind in ("called", "began") or ("attempt" in facts and "presumed" not in facts):
                if (record := (run_id, call, facts.get("attempt"))) in said:
                    yield f"run {run_id} has two records {kind} for call {call}"
                said.add(record)

    async def _people(self):
        """Only a wire, which has neither a check nor a key, may ever have needed a person."""
        of_kind = "SELECT run_id, call, facts FROM journal WHERE kind = ?"
        restored = {
            run_id
            for kind in (["copied", "suspected"] if self._noted("restore") else [])
            for run_id, _, _ in sql(self._db, of_kind, kind)
        }
        for run_id, number, facts in sql(self._db, of_kind, "stuck"):
            [call] = [each for each in await self._app.runs.history(run_id) if each.id == number]
            if call.name != "wire" and run_id not in restored:
                yield f"{call.name} of run {run_id} needed a person: {json.loads(facts)['why']}"

    async def _poisons(self):
        log = (self._folder / "log").read_text()
        condemned = {note["id"] for note in self._noted("condemned")}
        for note in self._noted("poison"):
            deaths = log.count(f"{shop.POISON_STRIKES} {note['order']}\n")
            if note["id"] not in condemned or deaths > _MOST_DEATHS:
                yield f"run {note['id']} was not stopped in time, and killed {deaths} workers"

    async def _doctor(self):
        for finding in (await self._app.db.doctor()).findings:
            if finding.kind != "in_doubt":
                yield f"the doctor says: {finding.problem}"


async def main(folder, db):
    async with App(db) as app:
        checker = Checker(app, db, Path(folder))
        problems = await checker.problems()
    for problem in problems[:50]:
        print("WRONG:", problem)
    runs = ", ".join(f"{count:,} {status}" for status, count in sorted(checker.statuses.items()))
    print(f"{sum(checker.paid.values()):,} payments; runs: {runs}; {len(problems)} problems")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
