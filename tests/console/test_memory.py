from functools import partial

import pytest

from support import reaches


@pytest.fixture
def remember(app):
    return partial(app.memory.remember, subject="amara/..", purpose="support")


@pytest.fixture
async def chain(remember):
    source = await remember("Works nights", id="../hours?")
    derived = await remember("Call late", id="advice", derived_from=[source])
    await remember("Likes tea", id="tea")
    return source, derived


async def test_a_subject_shows_its_memories_and_a_lineage_that_passes_through_the_erased(
    app, alice, remember, chain
):
    await remember("Evening slots", id="slots", derived_from=[chain[1]])
    page = await alice.open("/memory", subject=" amara/.. ")
    assert (
        "4 memories" in page.text,
        len(page.all("g", "box")),
        len(page.all("path", "arrow")),
    ) == (True, 3, 2)
    assert "Works nights" not in (await alice.open("/memory", subject="amara/..", query="tea")).text
    assert "Nothing is remembered" in (await alice.open("/memory", subject="Amara")).text
    await app.memory.forget("advice")
    page = await alice.open("/memory/item", id=chain[0].id)
    assert [len(page.all("g", kind)) for kind in ("box", "faint", "marked")] == [3, 1, 1]
    assert ("Evening slots" in page.text, "Call late" in page.text) == (True, False)


@pytest.mark.parametrize("scopes", [["read", "erase"], ["read", "secret"]])
async def test_only_the_secret_scope_shows_a_secret_memory_on_any_page(person, remember, scopes):
    source = await remember("Works nights", id="hours", sensitivity="confidential")
    await remember("tulip, at first", id="health", derived_from=[source])
    await remember("tulip", id="health", sensitivity="secret", provenance="tulip's letter")
    reader = await person("bo", scopes=scopes)
    for path, query in [
        ("/memory", {"subject": "amara/.."}),
        ("/memory/item", {"id": "health"}),
        ("/memory/item", {"id": "health", "version": 1}),
        ("/memory/item", {"id": "hours"}),
        ("/memory/erase", {"subject": "amara/.."}),
    ]:
        text = (await reader.open(path, **query)).text
        assert ("tulip" in text, "needs the secret scope" in text) == (
            ("secret" in scopes, "secret" not in scopes)
        ), (path, query)
    assert "Works nights" in text
    found = await reader.open("/memory", subject="amara/..", query="tulip")
    assert ("No memory shares" in found.text) == ("secret" not in scopes)


@pytest.mark.parametrize(("cascade", "left"), [(1, ["tea"]), (0, ["advice", "tea"])])
async def test_erasing_takes_what_the_preview_showed_and_leaves_a_receipt(
    app, alice, chain, cascade, left
):
    page = await alice.open("/memory/erase", id=chain[0].id, cascade=cascade)
    assert ("Call late" in page.text, "Likes tea" in page.text) == (bool(cascade), False)
    assert len(await app.memory.ids("amara/..")) == 3
    page = await alice.press(page, "erase", reason="Request 7")
    assert await app.memory.ids("amara/..") == left
    [receipt] = await app.erasures.list()
    assert (receipt.by, receipt.reason, receipt.id in page.text) == ("alice", "Request 7", True)
    assert "Works nights" not in page.text


async def test_a_preview_that_is_out_of_date_erases_nothing(app, alice, remember, chain):
    page = await alice.open("/memory/erase", id=chain[0].id, cascade=1)
    await remember("Evening slots", derived_from=[chain[1]])
    page = await alice.press(page, "erase")
    assert (page.status, "has changed" in page.text, "Evening slots" in page.text) == (
        409,
        True,
        True,
    )
    await app.memory.hold("advice", by="legal", reason="Claim 9")
    page = await alice.press(page, "erase")
    assert (page.status, "Nothing can be erased" in page.text, page.actions) == (409, True, [])
    assert len(await app.memory.ids("amara/..")) == 4
    assert "Claim 9" in (await alice.open("/holds")).text


async def test_a_subject_with_a_live_run_is_erased_only_when_told_to_cancel_it(
    app, alice, person, chain
):
    @app.workflow
    async def linger(ctx):
        await ctx.wait_for("never")

    async with app.worker():
        run = await reaches(app, await app.start(linger, subject="amara/.."), "waiting")
        page = await alice.open("/memory/erase", subject="amara/..")
        assert f"/console/runs/{run.id}" in page.links
        assert (await alice.press(page, "erase")).status == 409

        eraser, form = await person("erik", scopes=["read", "erase"]), page.form("erase")
        assert (await eraser.open(form.address)).actions == []
        forged = {"about": form.fields["about"], "cancel_live": "on"}
        refusal = await eraser.forge(form.address.removeprefix("/console"), "erase", **forged)
        assert (refusal.status, "lacks the operate scope" in refusal.text) == (403, True)
        assert (await app.runs.get(run.id)).status == "waiting"

        assert "Receipt" in (await alice.press(page, "erase", cancel_live="on")).text
        await reaches(app, run, "cancelled")
    assert await app.memory.ids("amara/..") == []
