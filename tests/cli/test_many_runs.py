"""Tags, actions on many runs, locks and schedules."""

import io
import sys

from support import reaches

SCHEDULED = """
from casework import App

app = App()

@app.workflow
async def nightly(ctx): ...

app.schedule(nightly, "30 2 * * *", tz="Europe/Berlin")
"""


class Person(io.StringIO):
    """Answers at a terminal."""

    def isatty(self):
        return True


async def test_an_action_on_many_shows_the_count_and_asks_first(cli, shop, monkeypatch):
    for customer in "aab":
        await cli("start", "shop:app", "listen", "--tag", f"customer={customer}")
    chosen = ("--tag", "customer=a", "--since", "1h")
    assert len((await cli("runs", "list", *chosen)).rows) == 2
    assert (await cli("runs", "matching", "count", *chosen)).text == "2\n"
    assert "at least one filter" in (await cli("runs", "matching", "cancel", "--yes")).error
    assert "not a tag" in (await cli("runs", "list", "--tag", "customer")).error

    monkeypatch.setattr(sys, "stdin", io.StringIO())
    assert "2 run(s)" in (await cli("runs", "matching", "pause", *chosen)).error
    monkeypatch.setattr("signal.signal", lambda *_: None)  # this is not the main thread
    for typed, status, paused in [("n", 1, 0), ("y", 0, 2)]:
        monkeypatch.setattr(sys, "stdin", Person(typed))
        done = await cli("runs", "matching", "pause", *chosen)
        assert (done.status, "Pause 2 run(s)? [y/N]" in done.err) == (status, True)
        assert len(await shop.runs.list(status="paused")) == paused


async def test_refusals_are_listed_and_make_the_exit_status_1(cli, shop, doubted):
    failed = await reaches(shop, await shop.start("fail", "no"), "failed")
    assert (await cli("runs", "list", "--error", "ValueError")).rows[0][0] == failed.id
    done = await cli("runs", "matching", "pause", "--workflow", "fail", "--yes")
    assert (done.status, done.out.splitlines()[0]) == (1, "0 done, 1 refused")
    assert f"{failed.id}\trun {failed.id} cannot be paused" in done.out
    verdict = ("retry", "--status", "needs_repair", "--reason", "unpaid", "--yes", "--json")
    assert (await cli("runs", "matching", "repair", *verdict)).json == {"done": 1, "refused": {}}
    await reaches(shop, doubted, "completed")


async def test_a_lock_is_listed_with_its_holder(cli, app):
    @app.effect(locks=["account 7"])
    async def book():
        raise ConnectionResetError

    @app.workflow
    async def booking(ctx):
        await book()

    async with app.worker():
        holder = await reaches(app, await app.start(booking), "needs_repair")
        waiter = await reaches(app, await app.start(booking), "waiting", holder.id)
    assert (await cli("runs", "locks")).rows == [["account 7", holder.id, "1", waiter.id]]


async def test_a_schedule_is_triggered_paused_and_resumed(cli, folder, app):
    (folder / "nights.py").write_text(SCHEDULED)
    run_id = (await cli("schedules", "trigger", "nights:app", "nightly")).text.strip()
    [paused] = (await cli("schedules", "pause", "nightly", "--by", "ann")).rows
    assert [*paused[:3], paused[4]] == ["nightly", "30 2 * * *", "Europe/Berlin", "ann"]
    await cli("schedules", "resume", "nightly")
    [listed] = (await cli("schedules", "list", "--json")).json["items"]
    assert (listed["paused_by"], listed["last_run"]) == (None, run_id)
