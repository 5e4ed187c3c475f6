import pytest

from casework import Corrupt, Hold

from support import sql
from support.memories import WHY, note


async def test_a_receipt_says_when_who_why_and_what(app, clock):
    await note(app, id="$m")
    await note(app, id="$m")
    receipt = await app.memory.forget("$m", **WHY)
    assert (receipt.at, receipt.by, receipt.reason) == (clock.now, "dana", "audit")
    assert (receipt.memories, receipt.scrubbed) == ({"$m": (1, 2)}, True)
    assert await app.erasures.get(receipt.id) == receipt


async def test_receipts_are_paged_newest_first_while_more_are_written(app):
    receipts = [await app.memory.forget("m") for _ in range(3)]
    first = await app.erasures.list(limit=2)
    await app.memory.forget("m")
    rest = await app.erasures.list(after=first.next)
    assert ([*first, *rest], rest.next) == (receipts[::-1], None)


async def test_holds_are_listed_with_who_placed_and_lifted_them(app, clock):
    for name in "abc":
        await note(app, id=name)
        await app.memory.hold(name, **WHY)
    await app.memory.release_hold("a", by="eve", reason="settled")
    first = await app.erasures.holds(limit=1)
    assert [hold.id for hold in (*first, *await app.erasures.holds(after=first.next))] == ["b", "c"]
    lifted = Hold("memory", "a", "dana", "audit", clock.now, "eve", "settled", clock.now)
    assert (await app.erasures.holds(released=True))[0] == lifted


@pytest.mark.parametrize("damage", ["items = '{'", f"at = {2**62}"])
async def test_an_unreadable_receipt_is_named(app, db, damage):
    receipt = await app.memory.forget("m")
    sql(db, f"UPDATE erasures SET {damage}")
    with pytest.raises(Corrupt, match=receipt.id):
        await app.erasures.list()


async def test_an_unreadable_hold_is_named(app, db):
    await note(app, id="m")
    await app.memory.hold("m", **WHY)
    sql(db, f"UPDATE holds SET held_at = {2**62}")
    with pytest.raises(Corrupt, match="'m'"):
        await app.erasures.holds()
