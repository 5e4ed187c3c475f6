"""Cases: keys, state, closing, runs, attachments and moving them whole."""

from dataclasses import replace
from datetime import timedelta
from hashlib import sha256

from casework.engine.context import Context
from casework.errors import (
    Conflict,
    Corrupt,
    NotFound,
    Outstanding,
)
from casework.testing.conformance.checks import Subject, refused, require, same
from casework.testing.conformance.environment import ROUNDS, Environment, day, race, together

checks = Subject("cases")


@checks.add("a second message about a matter opens a second case")
async def opening_finds_the_first_key_that_has_a_case(env: Environment) -> None:
    _, second = await env.case(claim="1"), await env.case(policy="2")
    again = await env.app.cases.open("other", [("new", "0"), ("policy", "2"), ("claim", "1")])
    same((again.case.id, again.opened), (second, False), "the case, and whether it is new")
    case = again.case
    same((case.kind, case.keys), ("claim", (("policy", "2"),)), "its kind and keys")
    same((case.status, case.state, case.version, case.runs), ("open", None, 0, ()), "a new case")


@checks.add("one matter is split over two cases, and is handled twice")
async def racers_on_a_key_get_one_case(env: Environment) -> None:
    racers = await env.racers()
    for number in range(ROUNDS):
        keys = [("claim", str(number)), ("policy", str(number))]
        openings = await together(
            *(app.cases.open("claim", keys[:: (-1) ** at]) for at, app in enumerate(racers))
        )
        same(len({each.case.id for each in openings}), 1, "cases for one key")
        same(sum(each.opened for each in openings), 1, "racers told that they opened it")


@checks.add("a look-up creates a case, or files a message under a closed one")
async def finding_only_looks(env: Environment) -> None:
    cases = env.app.cases
    same([await cases.find({"claim": "1"}), await cases.find({})], [None, None], "found")
    same(len(await cases.list()), 0, "cases after looking")
    await cases.close(await env.case(claim="1"))
    same(await cases.find({"claim": "1"}), None, "found after closing")
    require(await env.case() != await env.case(), "two openings without keys gave one case")


@checks.add("a writer retries for ever, or overwrites what it never saw")
async def a_stale_state_write_is_refused(env: Environment) -> None:
    cases, case = env.app.cases, await env.case()
    same(await cases.put_state(case, {"n": 1}, version=0), 1, "the new version")
    stale = await refused(Conflict, cases.put_state(case, {}, version=0), "a stale write")
    same([getattr(stale, name, None) for name in ("expected", "actual")], [0, 1], "its versions")
    same((await cases.get(case)).state, {"n": 1}, "the state")
    await refused(NotFound, cases.put_state("missing", {}, version=0), "a write to no case")


@checks.add("one person's change to a case silently overwrites another's")
async def one_of_racing_state_writes_wins(env: Environment) -> None:
    racers, case = await env.racers(), await env.case()
    for version in range(ROUNDS):
        writes = (app.cases.put_state(case, at, version=version) for at, app in enumerate(racers))
        winners = [at for at, won in enumerate(await race(writes, Conflict)) if won]
        stored = await env.app.cases.get(case)
        same((winners, stored.version), ([stored.state], version + 1), "winners and version")


@checks.add("a case is closed with an obligation that nobody will see again")
async def closing_waits_for_deadlines(env: Environment) -> None:
    app, case = env.app, await env.case()
    await app.deadlines.add(case, "answer", day(1))
    same((await refused(Outstanding, app.cases.close(case), "closing")).count, 1, "the count")
    await refused(Outstanding, app.cases.set_status(case, "closed"), "setting it to closed")
    await app.deadlines.meet(case, "answer")
    for _ in range(2):
        same((await app.cases.close(case)).status, "closed", "the status")


@checks.add("closing an old case takes a key from a live one")
async def closing_frees_only_the_keys_it_holds(env: Environment) -> None:
    cases, old = env.app.cases, await env.case(claim="1")
    await cases.close(old)
    new = await env.case(claim="1")
    await cases.set_status(old, "open")
    same((await cases.close(old)).keys, (("claim", "1"),), "the keys that it lists")
    same(await cases.find({"claim": "1"}), await cases.get(new), "the key's case")
    require(new != old, "closing did not free the key")


@checks.add("a reopened case cannot be found, or steals another's messages")
async def reopening_takes_back_free_keys(env: Environment) -> None:
    cases, old = env.app.cases, await env.case(claim="1", policy="2")
    await cases.close(old)
    new = await env.case(claim="1")
    await cases.set_status(old, "awaiting_human")
    same([await env.case(claim="1"), await env.case(policy="2")], [new, old], "the keys' cases")


@checks.add("a case's record of its runs is out of order or has doubles")
async def runs_keep_their_first_place(env: Environment) -> None:
    @env.workflow
    async def idle(ctx: Context) -> None: ...

    cases, case = env.app.cases, await env.case()
    first, second = [(await env.app.start(idle, case=case)).id for _ in range(2)]
    same(await cases.attach_run(case, first), False, "attaching again")
    same((await cases.get(case)).runs, (first, second), "the runs")
    same([await cases.detach_run(case, first) for _ in range(2)], [True, False], "detaching twice")
    await cases.attach_run(case, first)
    same((await cases.get(case)).runs, (second, first), "the runs after attaching anew")


@checks.add("evidence is altered unnoticed, or erased from the wrong case")
async def attachments_stay_whole(env: Environment) -> None:
    cases, data = env.app.cases, bytes(range(256)) * 64
    one, two, digest = await env.case(), await env.case(), sha256(data).hexdigest()
    for case in (one, one, two):
        same(await cases.attach(case, data), digest, "the digest")
    same(await cases.attachments(one), [digest], "the attachments")
    await cases.erase_attachment(one, digest)
    same(await cases.attachment(two, digest), data, "the other case's copy")
    await env.damage("case_attachments", "data = ?", "1 = 1", b"forged")
    await refused(Corrupt, cases.attachment(two, digest), "reading altered bytes")


@checks.add("moving a case loses part of it, or merges two matters")
async def a_restored_case_is_whole(env: Environment) -> None:
    app, other, case = env.app, env.neighbour, await env.case(claim="1")
    await app.cases.put_state(case, {"sum": 7}, version=0)
    await app.cases.attach(case, b"letter")
    for name, due in (("missed", day(1)), ("ahead", day(5))):
        await app.deadlines.add(case, name, due)
    await app.deadlines.sweep(at=day(2))
    await app.deadlines.acknowledge(case, "missed", by="ann")
    await other.cases.restore(file := await app.cases.export(case))
    same(await other.cases.export(case), file, "the restored case")
    same(await other.cases.census(at=day(6)), await app.cases.census(at=day(6)), "the census")
    await refused(Conflict, other.cases.restore(file), "restoring it again")
    twin = replace(file, case=replace(file.case, id="twin"), deadlines=())
    await refused(Conflict, other.cases.restore(twin), "restoring onto a held key")


@checks.add("a work list hides cases, or an export cannot be resumed")
async def cases_list_in_order(env: Environment) -> None:
    cases = env.app.cases
    ids = [(await cases.open("claim", at=day(n))).case.id for n in (2, 0, 1, 3)]
    await cases.close(ids[3])
    listed = [case.id for case in await cases.list(status="open")]
    same(listed, [ids[0], ids[2], ids[1]], "open cases, newest first")
    same([case.id for case in await cases.list(order="id")], sorted(ids), "in id order")


@checks.add("a dashboard shows calm while work is overdue")
async def the_census_counts_what_needs_attention(env: Environment) -> None:
    app = env.app
    await app.cases.close((await app.cases.open("claim", at=day(0))).case.id)
    case = (await app.cases.open("claim", at=day(1))).case.id
    for name, due in (("breached", 2), ("overdue", 4), ("warned", 9)):
        await app.deadlines.add(case, name, day(due), warn_at=day(1))
    await app.deadlines.sweep(at=day(3))
    found = await app.cases.census(at=day(5))
    counts = (found.open, found.oldest_age, found.due, found.breached)
    same(counts, (1, timedelta(days=4), 1, 1), "open, oldest, due and breached")
