"""A deploy from the command line: checking new code, versions, moving and retrying."""

import importlib

import pytest

from support import PATIENCE, reaches

HEAD = """
from casework import App

app = App()

@app.effect
async def reserve(item: str, count: int = 1) -> str:
    return item
"""
RELEASES = {
    "first": """
@app.workflow(version=1)
async def order(ctx, item: str):
    await reserve(item)
    await ctx.wait_for("goods")
    return "one"
""",
    "harmless": """
@app.workflow(name="order", version=1)
async def renamed(ctx, item: str):
    await reserve(item=item)
    await ctx.wait_for("goods", timeout=3600)
""",
    "harmful": """
@app.workflow(version=1)
async def order(ctx, item: str):
    await reserve(item, 2)
    await ctx.wait_for("goods")
""",
    "second": """
@app.workflow(name="order", version=2)
async def order_2(ctx, item: str):
    await reserve(item, 2)
    await ctx.wait_for("goods")
    return "two"
""",
    "unrelated": "",
}


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def db(request):
    return request.getfixturevalue(f"{request.param}_db")


@pytest.fixture
def release(folder, db):
    for name, text in {**RELEASES, "both": RELEASES["first"] + RELEASES["second"]}.items():
        (folder / f"{name}.py").write_text(HEAD + text)

    def release(name):
        app = importlib.import_module(name).app
        app._use(db)
        return app

    return release


@pytest.fixture
async def waiting(release):
    async with release("first") as app, app.worker():
        return await reaches(app, await app.start("order", "tea"), "waiting")


async def test_a_check_tells_edits_apart_and_two_versions_then_run_side_by_side(
    cli, release, waiting
):
    harmless = await cli("runs", "check", "harmless:app")
    assert (harmless.text, harmless.err) == ("", "1 live run(s) checked: 0 would be stranded.\n")

    harmful = await cli("runs", "check", "harmful:app")
    [(*run, reason)] = [line.split("\t") for line in harmful.out.splitlines()]
    assert (harmful.status, run) == (1, ["default", waiting.id, "order"])
    assert "effect reserve (call 1)" in reason
    assert "now reserve(item='tea', count=2)" in reason

    alone = await cli("runs", "check", "second:app", terminal=True)
    assert (alone.status, "needs version 1" in " ".join(alone.out.split())) == (1, True)
    assert (await cli("runs", "check", "both:app", "--json")).json == {
        "checked": 1,
        "stranded": [],
        "foreign": {},
        "refused": {},
    }

    async with release("both") as app, app.worker():
        newer = await reaches(app, await app.start("order", "tea"), "waiting")
        served = [["order", "1", "1", "yes"], ["order", "2", "1", "yes"]]
        assert (await cli("runs", "versions")).rows == served
        await app.events.send("goods", broadcast=True)
        results = [await app.runs.result(run.id, timeout=PATIENCE) for run in (waiting, newer)]
    assert results == ["one", "two"]


async def test_a_check_says_what_it_could_not_check(casework, cli, waiting, folder):
    lenient = await cli("runs", "check", "unrelated:app")
    assert (lenient.status, "1 live run(s) of order" in lenient.err) == (0, True)
    assert (await cli("runs", "check", "unrelated:app", "--strict")).status == 1
    mistyped = await casework("runs", "check", "harmful:app", "--db", "typo.db")
    assert "there is no database" in mistyped.error
    assert not (folder / "typo.db").exists()


async def test_a_run_is_moved_to_a_version_or_to_none(cli, waiting):
    assert "either VERSION or --unversioned" in (await cli("runs", "move", waiting.id)).error
    assert (await cli("runs", "move", waiting.id, "2", "--json")).json["version"] == "2"
    assert (await cli("runs", "move", waiting.id, "--unversioned")).rows[0][0] == waiting.id
    assert (await cli("runs", "versions", "--json")).json["items"] == [
        {"workflow": "order", "version": None, "runs": 1, "served": False}
    ]


async def test_a_failed_run_is_retried(cli, shop):
    async with shop.worker():
        run = await reaches(shop, await shop.start("fail", "no"), "failed")
    retried = await cli("runs", "retry", run.id, "--by", "ann", "--reason", "fixed")
    assert retried.rows[0][:2] == [run.id, "queued"]
    [order] = await shop.runs.interventions(run.id)
    assert (order.action, order.by, order.reason) == ("retry", "ann", "fixed")
