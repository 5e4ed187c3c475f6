"""The inbox: one fresh claim an id, for as long as its request could come again."""

from collections import Counter
from datetime import timedelta

from casework.errors import Invalid, Unavailable
from casework.testing.conformance.checks import Subject, refused, same
from casework.testing.conformance.environment import (
    RACERS,
    ROUNDS,
    TICK,
    Environment,
    day,
    together,
)

checks = Subject("inbox")

_DAY = timedelta(days=1)


@checks.add("a retried request is done twice, or its sender never learns the result")
async def a_duplicate_carries_the_saved_response(env: Environment) -> None:
    inbox = env.app.inbox
    first = await inbox.claim("1", {"amount": 1, "to": "a"}, at=day(0))
    repeat = await inbox.claim("1", {"to": "a", "amount": 1.0}, at=day(0))
    same((first.state, repeat.state), ("fresh", "in_flight"), "a claim and its repeat")
    same(await first.complete({"paid": True}), True, "completing")
    [_, elsewhere] = await env.racers(2)
    repeat = await elsewhere.inbox.claim("1", {"to": "a", "amount": 1}, at=day(0))
    same((repeat.state, repeat.response), ("duplicate", {"paid": True}), "a later repeat")


@checks.add("another request is taken for a repeat, and is silently dropped")
async def other_content_is_a_conflict(env: Environment) -> None:
    inbox = env.app.inbox
    first = await inbox.claim("1", 10, at=day(0))
    same((await inbox.claim("1", 900, at=day(0))).state, "conflict", "while in flight")
    await first.complete("paid")
    other = await inbox.claim("1", 900, at=day(0))
    same((other.state, other.response), ("conflict", None), "once completed")
    await refused(Invalid, inbox.claim("2", float("nan"), at=day(0)), "content that is not JSON")


@checks.add("a request that reaches two servers at once is done by both")
async def racing_claims_give_one_fresh(env: Environment) -> None:
    racers = await env.racers()
    for number in range(ROUNDS):  # each but the first races over an expired entry
        claims = await together(
            *(app.inbox.claim("1", "x", keep_for=_DAY, at=day(number)) for app in racers)
        )
        completed = await together(*(claim.complete() for claim in claims))
        states = Counter(str(claim.state) for claim in claims)
        same((states, sum(completed)), ({"fresh": 1, "in_flight": RACERS - 1}, 1), "the claims")


@checks.add("a slow server frees or answers a request that another server is handling")
async def only_its_own_claim_ends_an_entry(env: Environment) -> None:
    inbox = env.app.inbox
    slow, slower, latest = [
        await inbox.claim("1", "x", keep_for=_DAY, at=day(number)) for number in range(3)
    ]
    same((await slow.complete("stale"), await slower.release()), (False, False), "old holders")
    same((await inbox.claim("1", "x", at=day(2))).state, "in_flight", "the latest entry")
    same(await latest.release(), True, "releasing")
    corrected = await inbox.claim("1", "y", at=day(2))
    same((corrected.state, await corrected.complete(1)), ("fresh", True), "corrected content")
    same(await corrected.release(), False, "releasing a finished entry")
    same((await inbox.claim("1", "y", at=day(2))).response, 1, "its response")


@checks.add("an id is forgotten while its request can still be replayed, or is kept for ever")
async def an_entry_lasts_exactly_until_its_end(env: Environment) -> None:
    inbox = env.app.inbox
    await (await inbox.claim("1", "x", keep_for=_DAY, at=day(0))).complete()
    same(await inbox.sweep(at=day(1) - TICK), 0, "entries swept early")
    same((await inbox.claim("1", "x", at=day(1) - TICK)).state, "duplicate", "just before its end")
    again = await inbox.claim("1", "y", keep_for=_DAY, at=day(1))
    same((again.state, await again.complete()), ("fresh", True), "at its end")
    same(await inbox.sweep(at=day(2)), 1, "entries swept")


@checks.add("one customer's or one door's id blocks another's request")
async def tenants_and_scopes_have_their_own_ids(env: Environment) -> None:
    for app, scope in ((env.app, "a"), (env.app, "b"), (env.neighbour, "a")):
        claim = await app.inbox.claim("1", [scope, app.tenant], scope=scope, at=day(0))
        same((claim.state, await claim.complete()), ("fresh", True), "a claim of the same id")


@checks.add("a damaged entry is taken for no entry, and its request is done again")
async def a_damaged_entry_fails_closed(env: Environment) -> None:
    inbox = env.app.inbox
    await (await inbox.claim("1", "x", at=day(0))).complete()
    await env.damage("inbox", "state = 'mislaid'")
    await refused(Unavailable, inbox.claim("1", "x", at=day(0)), "claiming over damage")
