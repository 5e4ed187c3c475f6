import asyncio

from casework import App

from support import sql
from support.api import answer, as_alice, keyed, problem


async def test_starts_that_share_a_commit_are_encrypted_and_erased_apart(db, keys):
    async with App(db) as app, as_alice(app) as api:

        @app.workflow
        async def greet(ctx, name: str):
            return name

        def start(name):
            body = {"workflow": "greet", "input": name, "subject": name, "label": f"for {name}"}
            return api.post("/v1/runs", json=body, headers=keyed(name))

        ann, bob = await asyncio.gather(start("ann"), start("bob"))
        saved = [bytes(response) for (response,) in sql(db, "SELECT response FROM inbox")]
        assert [b"for " in each for each in saved] == [False, False]
        await app.runs.cancel(answer(ann, 201)["id"])
        await app.erase_subject("ann")
        problem(await start("ann"), 410)
        assert (await start("bob")).content == bob.content
