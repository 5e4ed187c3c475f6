import asyncio

from support.matters import kinds, new_case
from support.races import RACERS, ROUNDS, as_a_race

pytestmark = as_a_race


async def test_racers_on_overlapping_keys_in_any_order_open_one_case(db, race):
    async def open_case(app, racer, round_):
        keys = [("invoice", str(round_)), ("order", str(round_)), ("own", f"{round_}/{racer}")]
        return await app.cases.open("invoice", keys[::-1] if racer % 2 else keys)

    for openings in await race(db, open_case):
        assert len({opening.case.id for opening in openings}) == 1
        assert sum(opening.opened for opening in openings) == 1


async def test_of_racing_writes_to_one_version_one_stands(app, db, race):
    cases = [await new_case(app) for _ in range(ROUNDS)]

    async def write(app, racer, round_):
        return await app.cases.put_state(cases[round_], racer, version=0)

    for case, outcomes in zip(cases, await race(db, write), strict=True):
        assert kinds(outcomes) == {"int": 1, "Conflict": RACERS - 1}
        assert (await app.cases.get(case)).state == outcomes.index(1)


async def test_a_key_has_one_holder_when_reopening_races_opening(app, db, race):
    cases = [await new_case(app, invoice=str(round_)) for round_ in range(ROUNDS)]
    for case in cases:
        await app.cases.close(case)

    async def take(app, racer, round_):
        if racer % 2:
            await app.cases.set_status(cases[round_], "open")
        return await new_case(app, invoice=str(round_))

    for holders in await race(db, take):
        assert len(set(holders)) == 1


async def test_opening_never_gives_a_case_that_a_racer_has_closed(db, race):
    async def open_and_close(app, racer, round_):
        statuses = set()
        for _ in range(3):
            await asyncio.sleep(racer / 2000)  # spreads the openings over the time a close takes
            case = (await app.cases.open("invoice", {"invoice": "7"})).case
            statuses.add(case.status)
            await app.cases.close(case.id)
        return statuses

    for statuses in await race(db, open_and_close):
        assert statuses == [{"open"}] * RACERS


async def test_racing_starts_share_one_case(app, db, race):
    def register(app):
        @app.workflow(case=lambda number: ("invoice", {"invoice": number}))
        async def settle(ctx, number: str): ...

    async def start(app, racer, round_):
        return (await app.start("settle", str(round_))).id

    for round_, runs in enumerate(await race(db, start, register=register)):
        assert sorted((await app.cases.find({"invoice": str(round_)})).runs) == sorted(runs)
