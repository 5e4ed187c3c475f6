"""Memory: versions, sources, recall, expiry, forgetting and holds."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from typing import Any

from casework.api.app import App
from casework.engine.context import Context
from casework.errors import Conflict, Corrupt, Forgotten, Invalid, NotFound, OnHold, Outstanding
from casework.memory.records import Memory
from casework.testing.conformance.checks import Subject, refused, require, same
from casework.testing.conformance.environment import ROUNDS, TICK, Environment, day, race, together

checks = Subject("memory")

_WRITES_A_RACER = 50


async def _write(app: App, id: str | None, *sources: Memory, **options: Any) -> Memory:
    options = {"content": "a fact", "subject": "ann", "purpose": "care", **options}
    return await app.memory.remember(id=id, derived_from=sources, **options)


def _ids(memories: Iterable[Memory]) -> list[str]:
    return [memory.id for memory in memories]


@checks.add("nobody can tell what an agent knew when it decided")
async def a_revision_keeps_the_earlier_version(env: Environment) -> None:
    await _write(env.app, "a", content={"town": "Porto"}, at=day(0))
    second = await _write(env.app, "a", content={"town": "Lisbon"}, at=day(1))
    first = await env.app.memory.get("a", version=1)
    same((first.content, first.superseded_at), ({"town": "Porto"}, day(1)), "the first version")
    same(await env.app.memory.recall("ann"), [second], "recalled")
    await refused(Conflict, _write(env.app, "a", subject="bob"), "another subject")
    await refused(Conflict, _write(env.app, "a", purpose="sales"), "another purpose")


@checks.add("one of two revisions is lost, or two share a number")
async def racing_writes_number_their_versions_without_gaps(env: Environment) -> None:
    racers = await env.racers()
    for id in map(str, range(ROUNDS)):
        written = await together(*(_write(app, id, content=at) for at, app in enumerate(racers)))
        written.sort(key=lambda memory: memory.version)
        same([each.version for each in written], [*range(1, len(racers) + 1)], "the versions")
        stored = [await env.app.memory.get(id, version=each.version) for each in written]
        same([each.content for each in stored], [each.content for each in written], "contents")
        ends = [*(each.created_at for each in stored[1:]), None]
        same([each.superseded_at for each in stored], ends, "when each was superseded")


@checks.add("a summary turns hearsay into a trusted fact, or a secret into a public one")
async def deriving_launders_nothing(env: Environment) -> None:
    hearsay = await _write(env.app, "a")
    secret = await _write(env.app, "b", trust="trusted", sensitivity="secret")
    summary = await _write(env.app, "c", hearsay, secret, trust="trusted", sensitivity="public")
    same((summary.trust, summary.sensitivity), ("untrusted", "secret"), "the summary's marks")
    same(_ids(await env.app.memory.derivatives("a")), ["c"], "derivatives")
    await refused(Invalid, _write(env.app, "d", hearsay, subject="bob"), "another's source")
    for error, source in ((Conflict, ("a", 1, "0" * 64)), (NotFound, ("z", 1, hearsay.digest))):
        write = env.app.memory.remember(1, subject="ann", purpose="care", derived_from=[source])
        await refused(error, write, "a false source")


@checks.add("an agent is told about another person, or what was kept for another purpose")
async def recall_keeps_to_its_tenant_subject_purpose_and_sensitivity(env: Environment) -> None:
    await _write(env.app, "wanted")
    await _write(env.neighbour, "tenant")
    await _write(env.app, "subject", subject="bob")
    await _write(env.app, "purpose", purpose="sales")
    await _write(env.app, "sensitivity", sensitivity="confidential")
    for query in (None, "fact"):
        found = await env.app.memory.recall(
            "ann", purpose="care", max_sensitivity="internal", query=query
        )
        same(_ids(found), ["wanted"], f"recalled with the query {query!r}")


@checks.add("a flood of untrusted writes pushes out what is known to be true")
async def the_trusted_come_first_and_the_limit_last(env: Environment) -> None:
    await _write(env.app, "trusted", trust="trusted", purpose="sales", at=day(0))
    await _write(env.app, "expired", trust="trusted", expires_at=day(2), at=day(1))
    for id, written in (("old", 1), ("b", 2), ("a", 2)):
        await _write(env.app, id, at=day(written))
    found = await env.app.memory.recall("ann", limit=3, at=day(3))
    same(_ids(found), ["trusted", "a", "b"], "the order")


@checks.add("a search misses a memory in some script, or takes a user's words for syntax")
async def a_query_is_plain_words_in_any_script(env: Environment) -> None:
    texts = {"tea": "Likes green TEA", "чай": "Любит ЧАЙ", "緑茶": "緑茶が好き", "चाय": "चाय पसंद"}
    await _write(env.app, "tea", content="Likes coffee")
    for word, text in texts.items():
        await _write(env.app, word, content=text)
    for word in texts:
        found = await env.app.memory.recall("ann", query=f'NOT "{word}* & (')
        same(_ids(found), [word], f"found by {word!r}")
    same(await env.app.memory.recall("ann", query="coffee"), [], "found by a superseded word")


@checks.add("a memory is used after the time for which it may be kept")
async def expiry_is_exact_and_touching_has_bounds(env: Environment) -> None:
    memory = env.app.memory
    source = await _write(env.app, "a", keep_for=timedelta(days=2), expires_at=day(4), at=day(0))
    for touched, end in ((1, 3), (0.5, 3), (2.5, 4), (4, 4)):
        await memory.touch(["a", "unknown"], at=day(touched))
        found = [_ids(await memory.recall("ann", at=at)) for at in (day(end) - TICK, day(end))]
        same(found, [["a"], []], f"around day {end}, after a touch on day {touched}")
    await refused(Forgotten, memory.get("a", at=day(4)), "reading it")
    await refused(Forgotten, _write(env.app, "b", source, at=day(4)), "deriving from it")


@checks.add("a forgotten fact comes back, or an old reference points at new content")
async def a_forgotten_id_is_gone_for_good(env: Environment) -> None:
    memory = env.app.memory
    await _write(env.app, "a")
    await _write(env.app, "a")
    receipt = await memory.forget("a", by="ada", reason="wrong")
    same((receipt.memories, receipt.by, receipt.reason), ({"a": (1, 2)}, "ada", "wrong"), "receipt")
    same((await env.app.erasures.list())[0].memories, receipt.memories, "the stored receipt")
    same(await memory.recall("ann", query="fact"), [], "found by words")
    await refused(Forgotten, memory.get("a", version=1), "reading its first version")
    await refused(Forgotten, _write(env.app, "a"), "using the id again")
    same((await memory.forget("b")).count, 0, "forgetting an unknown id")
    same((await _write(env.app, "b")).version, 1, "that id's first version")


@checks.add("an erased fact lives on in a summary, or a corrected summary is lost with it")
async def a_cascade_follows_lineage_version_by_version(env: Environment) -> None:
    app = env.app
    root = await _write(app, "root")
    beyond = await _write(app, "beyond", await _write(app, "forgotten", root))
    await _write(app, "root", beyond)  # a cycle between ids
    await _write(app, "of old", await _write(app, "corrected", root))
    await _write(app, "of new", await _write(app, "corrected"))
    await app.memory.forget("forgotten")
    lost = {"root": (1, 2), "beyond": (1,), "corrected": (1,), "of old": (1,)}
    same((await app.memory.preview("root", cascade=True)).memories, lost, "the preview")
    same((await app.memory.forget("root", cascade=True)).memories, lost, "erased")
    same(await app.memory.ids("ann"), ["corrected", "of new"], "left")


@checks.add("a summary written during an erasure keeps the erased fact")
async def a_write_that_races_a_cascade_is_refused_or_erased(env: Environment) -> None:
    eraser, *writers = await env.racers()
    misread: list[str] = []

    async def derive(app: App, root: Memory, under_way: asyncio.Event) -> None:
        for _ in range(_WRITES_A_RACER):
            try:
                await _write(app, None, root)
            except Corrupt as damage:  # told last, so that it hides no survivor
                misread.append(damage.row)
                return
            finally:
                under_way.set()

    async def erase(root: Memory, under_way: asyncio.Event) -> None:
        await under_way.wait()
        await eraser.memory.forget(root.id, cascade=True)

    for _ in range(ROUNDS // 2):
        root, under_way = await _write(eraser, None), asyncio.Event()
        writing = race((derive(app, root, under_way) for app in writers), Forgotten)
        await together(erase(root, under_way), writing)
        same(await eraser.memory.ids("ann"), [], "survivors")
    same(misread, [], "erased sources that were taken for damaged ones")


@checks.add("evidence under a legal hold is destroyed")
async def a_hold_blocks_every_way_of_erasing(env: Environment) -> None:
    app, memory = env.app, env.app.memory
    await _write(app, "held", await _write(app, "source"))
    await _write(app, "held", expires_at=day(1))
    await memory.hold("held", by="legal", reason="a dispute")
    ways: dict[str, Callable[[], Awaitable[object]]] = {
        "forgetting": lambda: memory.forget("held", by="ada"),
        "a cascade to its old version": lambda: memory.forget("source", cascade=True, by="ada"),
        "forgetting its subject": lambda: memory.forget_subject("ann", by="ada"),
        "erasing its subject": lambda: app.erase_subject("ann", by="ada"),
    }
    for way, erase in ways.items():
        same((await refused(OnHold, erase(), way)).id, "held", f"the id named by {way}")
    same((await memory.sweep(at=day(2))).forgotten, 0, "swept while held")
    same(await memory.ids("ann"), ["held", "source"], "left")
    await memory.release_hold("held", by="legal")
    same((await memory.sweep(at=day(2))).forgotten, 1, "swept once released")


@checks.add("a hold is confirmed, and what it holds is erased all the same")
async def a_hold_or_a_cascade_loses_the_race(env: Environment) -> None:
    eraser, *holders = await env.racers()

    async def hold(app: App, id: str, lag: float) -> bool:
        await asyncio.sleep(lag)
        return await app.memory.hold(id, by="legal", reason="a dispute")

    lag = 0.001
    for subject in map(str, range(ROUNDS * 2)):
        root = await _write(eraser, None, subject=subject)
        below = await together(*(_write(app, None, root, subject=subject) for app in holders))
        erasing = race([eraser.memory.forget(root.id, cascade=True)], OnHold)
        holds = (hold(app, each.id, lag) for app, each in zip(holders, below, strict=True))
        outcomes: list[list[Any]] = await together(erasing, race(holds, Forgotten))
        [receipt], held = outcomes
        require(not (receipt and any(held)), "a hold and the cascade both won")
        require(receipt or all(held), "a hold and the cascade both lost")
        same(len(await eraser.memory.ids(subject)), 0 if receipt else len(below) + 1, "left")
        # The winner is handicapped, so that the rounds close in on a dead heat.
        lag = lag / 2 if receipt else min(lag * 1.5, 0.25)


@checks.add("a request to erase a person stops at one purpose, or takes somebody else's data")
async def forgetting_a_subject_takes_all_of_theirs_and_no_more(env: Environment) -> None:
    await together(*(_write(env.app, None, purpose=str(n % 3)) for n in range(120)))
    await _write(env.app, "b", subject="bob")
    await _write(env.neighbour, "a")
    same((await env.app.memory.forget_subject("ann")).count, 120, "forgotten")
    left = [await app.memory.ids(who) for app in (env.app, env.neighbour) for who in ("ann", "bob")]
    same(left, [[], ["b"], ["a"], []], "left of ann and bob, here and in another tenant")


@checks.add("expiry strands a run, or a run's result keeps a copy of an erased memory")
async def a_run_keeps_its_memories_until_it_is_erased_with_them(env: Environment) -> None:
    @env.workflow
    async def quote(ctx: Context) -> Any:
        [found] = await ctx.memory.recall("ann")
        await ctx.wait_for("go")
        return found.content

    app = env.app
    await _write(app, "a", content="first", expires_at=day(1))
    async with env.working():
        run = await env.waiting(quote)
    await _write(app, "a", content="second", expires_at=day(1))
    same((await app.memory.sweep(at=day(2))).forgotten, 0, "swept under a live run")
    await refused(Outstanding, app.erase_subject("ann"), "erasing under a live run")
    await app.events.send("go")
    async with env.working():
        same(await run.result(), "first", "what the replay read")
    head = await app.runs.verify(run.id)
    same((await app.erase_subject("ann")).runs, (run.id,), "the runs erased")
    await refused(Forgotten, run.result(), "reading the result")
    same(await app.runs.verify(run.id), head, "the head of its chain")
