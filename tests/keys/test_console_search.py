from casework import App

from support import reaches
from support.browsing import add_payments, console_of, logged_in


async def test_an_effects_key_is_found_in_an_encrypted_store(keys, db):
    async with App(db) as app:
        _, settle = add_payments(app)
        async with app.worker():
            paid = await reaches(app, await app.start(settle, "fine"), "completed")
            doubted = await reaches(app, await app.start(settle, "INV-7"), "needs_repair")
        alice = await logged_in(console_of(app), app)
        [old], [new] = [await app.runs.history(run.id) for run in (paid, doubted)]
        assert f"/console/runs/{doubted.id}" in (await alice.open("/search", q=new.key)).links
        page = await alice.open("/search", q=old.key)
        [further] = [link for link in page.links if "everywhere" in link]
        assert f"/console/runs/{paid.id}" in (await alice.open(further)).links
