"""Finding, detaching, holding, erasing and pruning runs from the command line."""

import io
import sys

import pytest

from casework import App

from support import reaches, until
from support.flow import farm
from support.processes import Processes
from support.scenes import register_echo, start_calling


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def db(request):
    return request.getfixturevalue(f"{request.param}_db")


async def test_a_run_is_found_by_key_or_name_and_detached_from_the_name(cli, shop, worker):
    run = await shop.start("settle", "INV-7", key="K", exclusive="ledger")
    await reaches(shop, run, "needs_repair")
    assert (await cli("runs", "find", "--key", "K")).rows[0][:2] == [run.id, "needs_repair"]
    assert (await cli("runs", "find", "--exclusive", "ledger", "--json")).json["id"] == run.id
    assert "no run has the key 'L'" in (await cli("runs", "find", "--key", "L")).error
    assert "either --key or --exclusive" in (await cli("runs", "find")).error
    assert (await cli("runs", "detach", run.id)).rows[0][:2] == [run.id, "needs_repair"]
    assert (await shop.start("echo", 1, exclusive="ledger")).created


async def test_an_outside_id_leads_to_its_attempt(cli, app):
    run = await start_calling(app, farm(app).render)
    async with app.worker():
        await until(lambda: app.runs.linked("job-1"))
    assert (await cli("runs", "linked", "job-1")).rows == [[run.id, "1", "1"]]
    assert "no attempt is linked" in (await cli("runs", "linked", "job-2")).error


async def test_erasing_needs_consent_an_ended_run_and_no_hold(cli, shop, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    run = await shop.start("echo", "a secret")
    assert "still live" in (await cli("runs", "erase", run.id, "--yes")).error
    async with shop.worker():
        await run.result()
    assert (await cli("runs", "erase", run.id, "--dry-run")).rows == [["run", run.id, "was named"]]
    assert "add --yes" in (await cli("runs", "erase", run.id)).error
    for outcome in ("held", "already_held"):
        assert (await cli("runs", "hold", run.id, "--reason", "dispute")).rows == [[outcome]]
    assert "legal hold" in (await cli("runs", "erase", run.id, "--yes")).error
    assert await run.result() == "a secret"
    for outcome in ("released", "not_held"):
        assert (await cli("runs", "release-hold", run.id)).rows == [[outcome]]
    assert (await cli("runs", "erase", run.id, "--yes", "--json")).json["runs"] == [run.id]
    assert (await shop.runs.get(run.id)).erased
    assert "there is no run" in (await cli("runs", "erase", "nothing", "--yes")).error


async def test_a_cleared_copy_makes_its_effects_without_doubt(casework, shop, folder):
    run = await shop.start("call", "on_loop")
    (folder / "go").touch()
    await shop.db.backup(copied := folder / "copy.db")
    cleared = await casework("runs", "clear-copy", run.id, "--db", copied, "--reason", "it is off")
    assert cleared.rows[0][:2] == [run.id, "paused"]
    async with sys.modules["shop"].build(copied) as copy, copy.worker():
        await copy.runs.resume(run.id)
        await reaches(copy, run, "completed")


@pytest.mark.slow
async def test_a_worker_prunes_what_ended_before_its_retention(shop, db, clock, folder):
    clock.advance(days=-7300)
    async with App(db, clock=clock) as past:
        register_echo(past)
        await past.runs.cancel((await past.start("echo", "old")).id)
    recent = await shop.runs.cancel((await shop.start("echo", "new")).id)

    async def pruned():
        return [run.id for run in await shop.runs.list()] == [recent.id]

    with Processes(folder, db) as processes:
        processes.casework("worker", "shop:app", "--db", db, "--retain", "30d")
        await until(pruned)
