import pytest

from casework import Actor, Corrupt, Invalid, NotFound

from support import sql
from support.memories import traces

ALICE = Actor("alice", roles=["finance"])


async def test_a_token_names_its_tenant_person_and_scopes_and_is_stored_hashed(app, db):
    made = await app.for_tenant("acme").tokens.create(ALICE, scopes=["decide", "read", "read"])
    found = await app.tokens.authenticate(f" {made.secret}\n")
    assert (found.tenant, found.actor, found.scopes) == ("acme", ALICE, ("read", "decide"))
    assert (found, found.secret) == (made, None)
    assert made.secret not in repr(made)
    assert traces(db, [made.id, made.secret, made.secret[3:]]) == {made.id}
    for wrong in (made.secret[:-1], made.secret.upper(), made.id, "", None, "cw_" + "0" * 64):
        assert await app.tokens.authenticate(wrong) is None
    assert (await app.tokens.create(ALICE)).scopes == ("read", "start", "decide")


async def test_a_token_stops_working_when_it_expires_or_is_revoked(app, clock):
    expiring, revoked = (
        await app.tokens.create(ALICE, expires_at=60),
        await app.tokens.create(ALICE),
    )
    with pytest.raises(NotFound):
        await app.for_tenant("other").tokens.revoke(revoked.id)
    assert await app.tokens.authenticate(revoked.secret)
    first = await app.tokens.revoke(revoked.id)
    assert not await app.tokens.authenticate(revoked.secret)
    clock.advance(seconds=60, microseconds=-1)
    assert await app.tokens.authenticate(expiring.secret)
    clock.advance(microseconds=1)
    assert not await app.tokens.authenticate(expiring.secret)
    assert await app.tokens.revoke(revoked.id) == first

    page = await app.tokens.list(limit=1)
    assert [*page, *await app.tokens.list(after=page.next)] == [expiring, first]
    assert not await app.for_tenant("other").tokens.list()


async def test_mistakes_make_no_token_and_damage_grants_nothing(app, db, clock):
    for actor, options in [
        ("alice", {}),
        (ALICE, {"scopes": []}),
        (ALICE, {"scopes": ["admin"]}),
        (ALICE, {"expires_at": clock.now}),
    ]:
        with pytest.raises(Invalid):
            await app.tokens.create(actor, **options)
    assert not await app.tokens.list()
    token = await app.tokens.create(ALICE)
    sql(db, "UPDATE tokens SET grants = '{'")
    with pytest.raises(Corrupt, match=token.id):
        await app.tokens.authenticate(token.secret)
