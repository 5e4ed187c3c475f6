from decimal import Decimal

import pytest

from casework import App, Forgotten

ABOUT = ("--subject", "ann", "--purpose", "care")


@pytest.fixture
async def app(db):
    """On the real clock, as the commands are."""
    async with App(db) as app:
        yield app


@pytest.fixture
def write(app):
    async def write(id, *sources):
        derived_from = [await app.memory.get(source) for source in sources]
        await app.memory.remember(
            f"about {id}", subject="ann", purpose="care", id=id, derived_from=derived_from
        )

    return write


async def test_what_is_remembered_is_stored_with_every_option(cli, app, write):
    await write("note")
    done = await cli(
        *("memory", "remember", "--content", '{"owes": 19.90}', *ABOUT, "--id", "debt"),
        *("--trust", "trusted", "--sensitivity", "secret", "--derived-from", "note", "--by", "bo"),
        *("--provenance", '"call"', "--expires-at", "7d", "--keep-for", "1h"),
    )
    assert done.text == "debt\n"
    memory = await app.memory.get("debt")
    assert memory.content == {"owes": Decimal("19.90")}
    assert (memory.trust, memory.sensitivity, memory.by) == ("untrusted", "secret", "bo")
    assert (memory.provenance, memory.derived_from) == ("call", (("note", 1),))
    assert (memory.expires_at - memory.created_at).days == 7
    assert memory.keep_for.total_seconds() == 3600


async def test_text_that_looks_like_json_stays_text(cli):
    assert (await cli("memory", "remember", "42", *ABOUT, "--json")).json["content"] == "42"


@pytest.mark.parametrize("content", [(), ("tea", "--content", "1")])
async def test_the_content_is_given_exactly_once(casework, content):
    assert "content once" in (await casework("memory", "remember", *content, *ABOUT)).error


async def test_recall_filters_and_puts_the_trusted_first(cli):
    async def recalled(*options):
        return [row[-1] for row in (await cli("memory", "recall", "ann", *options)).rows]

    await cli("memory", "remember", "likes tea", *ABOUT, "--trust", "trusted")
    await cli("memory", "remember", "has gout", *ABOUT, "--sensitivity", "secret")
    await cli("memory", "remember", "buys tea", "--subject", "ann", "--purpose", "sales")
    assert await recalled() == ["likes tea", "buys tea", "has gout"]
    assert await recalled("--query", "TEA?") == ["likes tea", "buys tea"]
    assert await recalled("--purpose", "care", "--max-sensitivity", "internal") == ["likes tea"]
    assert await recalled("--limit", "1") == ["likes tea"]
    assert (await cli("memory", "recall", "ann", "--tenant", "other", "--json")).json["items"] == []


async def test_show_gives_the_current_version_or_an_earlier_one(cli):
    for text in ("tea", "coffee"):
        await cli("memory", "remember", text, *ABOUT, "--id", "drink")
    assert dict((await cli("memory", "show", "drink")).rows)["content"] == "coffee"
    first = (await cli("memory", "show", "drink", "--version", "1", "--json")).json
    assert (first["content"], first["readers"]) == ("tea", [])
    assert "no memory 'food'" in (await cli("memory", "show", "food")).error


async def test_a_memory_cannot_steer_the_terminal(cli, write):
    id = "[red]\x1b[2J"
    await write(id)
    await write("next", id)
    for command in (("recall", "ann"), ("show", id), ("lineage", id), ("forget", id, "--yes")):
        text = (await cli("memory", *command, terminal=True)).text
        assert "[red]\\x1b[2J" in text
        assert "\x1b" not in text


async def test_lineage_draws_shared_memories_and_cycles_once(cli, app, write):
    for each in ("a", "ba", "ca", "dbc", "ed", "ae"):
        await write(*each)
    await app.memory.forget("c")
    assert (await cli("memory", "lineage", "a", terminal=True)).text.splitlines() == [
        "Its sources:",
        "a",
        "└─ e v1, into v2",
        "   └─ d v1, into v1",
        "      ├─ b v1, into v1",
        "      │  └─ a v1, into v1 (see above)",
        "      └─ c v1 (erased), into v1",
        "         └─ a v1, into v1 (erased) (see above)",
        "Derived from it:",
        "a",
        "├─ b v1, from v1",
        "│  └─ d v1, from v1",
        "│     └─ e v1, from v1",
        "│        └─ a v2, from v1 (see above)",
        "└─ c v1 (erased), from v1",
        "   └─ d v1, from v1 (erased) (see above)",
    ]
    assert ["a", "1", "kept", "c", "1", "erased"] in (await cli("memory", "lineage", "a")).rows
    assert len((await cli("memory", "lineage", "a", "--json")).json["items"]) == 6


async def test_a_chain_deeper_than_the_stack_is_drawn_whole_and_narrow(casework, sqlite_db):
    depth = 1200
    async with App(sqlite_db) as app:
        last = []
        for n in range(depth + 1):
            about = {"subject": "ann", "purpose": "care"}
            last = [await app.memory.remember(n, id=f"m{n}", derived_from=last, **about)]
    done = await casework("memory", "lineage", "m0", "--db", sqlite_db, terminal=True)
    lines = done.text.splitlines()
    drawn = [line.split()[1] for line in lines if "└─" in line]
    assert drawn == [f"m{n + 1}" for n in range(depth)]
    assert lines[10:12] == [" " * 21 + "└─ m8 v1, from v1 (see below)", "m8, continued"]
    assert max(map(len, lines)) < 80


async def test_forgetting_says_what_stays_and_a_cascade_takes_it(cli, app, write):
    await write("fact")
    await write("summary", "fact")
    done = await cli("memory", "forget", "fact", "--yes", "--by", "bo", "--reason", "wrong")
    [receipt] = await app.erasures.list()
    assert done.rows == [["memory", "fact", "v1"], ["receipt", receipt.id, ""]]
    assert (receipt.by, receipt.reason) == ("bo", "wrong")
    assert "such as summary: --cascade" in done.err
    done = await cli("memory", "forget", "fact", "--cascade", "--yes", "--json")
    assert done.json["memories"] == {"summary": [1]}
    with pytest.raises(Forgotten):
        await app.memory.get("summary")


async def test_a_run_that_read_a_memory_is_named_and_can_be_erased_with_it(cli, app, write):
    @app.workflow
    async def read(ctx):
        return (await ctx.memory.get("fact")).content

    await write("fact")
    async with app.worker():
        run = await app.start(read)
        await run.result()
    assert dict((await cli("memory", "show", "fact")).rows)["runs"] == run.id
    assert f"{run.id}: --runs" in (await cli("memory", "forget", "fact", "--dry-run")).err
    forgotten = await cli("memory", "forget", "fact", "--runs", "--yes")
    assert ["run", run.id, "used the subject's memories"] in forgotten.rows


async def test_a_hold_blocks_erasing_until_it_is_released(cli, write):
    await write("fact")
    hold = ("memory", "hold", "fact", "--reason", "lawsuit", "--by", "legal")
    assert [(await cli(*hold)).text for _ in range(2)] == ["held\n", "already_held\n"]
    for erase in (("memory", "forget", "fact"), ("erase", "ann")):
        assert "legal hold, placed by legal" in (await cli(*erase, "--yes")).error
    release = ("memory", "release-hold", "fact")
    assert [(await cli(*release)).text for _ in range(2)] == ["released\n", "not_held\n"]
    assert (await cli("memory", "forget", "fact", "--yes")).rows[0] == ["memory", "fact", "v1"]
