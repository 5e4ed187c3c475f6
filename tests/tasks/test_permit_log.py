"""The permit log of J.C.A.M. Buijs, doi:10.4121/uuid:a07386a5-7be3-4367-9535-70bc9e77dbe6.

That the check is meant for a second person is read from the activities' names.
"""

import asyncio
import csv
from collections import defaultdict

import pytest

from casework import Actor, Excluded

from support.matters import new_case


@pytest.mark.slow
async def test_four_eyes_refuses_a_checker_in_most_cases_of_the_permit_log(app, public_data):
    people = defaultdict(lambda: defaultdict(list))
    with (public_data / "receipt.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            people[row["concept:name"]][row["case:concept:name"]].append(row["org:resource"])
    makers = people["Confirmation of receipt"]
    checkers = people["T02 Check confirmation of receipt"]

    async def refusals(permit):
        case, refused = await new_case(app, permit=permit), 0
        for checker in checkers[permit]:
            task = await app.tasks.open("Check the confirmation", exclude=makers[permit], case=case)
            try:
                await app.tasks.decide(task.id, Actor(checker), approved=True)
            except Excluded:
                refused += 1
        return refused

    permits, counts = list(checkers), []
    for start in range(0, len(permits), 50):
        counts += await asyncio.gather(*map(refusals, permits[start : start + 50]))
    assert (sum(map(bool, counts)), len(counts)) == (1099, 1316)
    assert await app.tasks.backlog() == sum(counts)
