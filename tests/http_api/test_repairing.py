from support import reaches
from support.api import answer, problem
from support.scenes import start_in_doubt


async def test_a_verdict_names_what_the_history_showed_and_is_refused_later(app, api):
    async def verdict():
        [call] = answer(await api.get(f"/v1/runs/{run.id}/history"))["items"]
        about = {"attempt": call["attempts"][-1]["number"], "doubt": call["doubt"]}
        return {"verdict": "retry", "reason": "not there", "call": call["id"], **about}

    async with app.worker():
        run, pay = await start_in_doubt(app, ConnectionError(), "receipt")
        path, first = f"/v1/runs/{run.id}/repair", await verdict()
        answer(await api.post(path, json=first))
        await reaches(app, run, "needs_repair")
        for stale in (first, {"verdict": "failed", "reason": "not there"}):
            assert "about attempt 2" in problem(await api.post(path, json=stale), 409)
        answer(await api.post(path, json=await verdict()))
        assert (await run.result(), len(pay.calls)) == ("receipt", 3)
