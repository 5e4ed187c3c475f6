"""People, cases and listings for the tests of cases, deadlines and tasks."""

from collections import Counter
from datetime import timedelta

from casework import Actor

from support import until

TICK = timedelta(microseconds=1)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)

ALICE = Actor("alice", roles=["finance"])
BOB = Actor("bob", roles=["finance"])
BOSS = Actor("boss", roles=["director"])


async def new_case(app, **keys):
    return (await app.cases.open("invoice", keys)).case.id


async def pages(listing, *args, limit=2, between=None, **options):
    """Every item of a listing. `between` runs after each page."""
    items, after = [], None
    while True:
        page = await listing(*args, limit=limit, after=after, **options)
        assert len(page) <= limit
        items += page
        if (after := page.next) is None:
            return items
        if between:
            await between()


async def task_of(app, run):
    """The first task of a run, once it has one."""
    return (await until(lambda: app.tasks.list(run=run.id)))[0]


def kinds(outcomes):
    """How many racers got each class of value or error."""
    return Counter(type(outcome).__name__ for outcome in outcomes)
