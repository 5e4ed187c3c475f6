"""A mistake is one line on standard error, which never holds a password."""

import shlex

import pytest


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("runz", "No such command 'runz'"),
        ("runs list --colour", "No such option: --colour"),
        ("runs show", "RUN"),
        ("runs list --limit many", "--limit"),
        ("runs list --limit 0", "limit must be"),
        ("runs list --db postgresql:/me:secret@host/db", "neither a path nor a URL"),
        ("worker shop:app --retain 90", "needs a unit"),
        ("runs list --status stuck", "must be one of queued"),
        ("runs list --order oldest", "--order"),
        ("runs list --after x", "not a cursor"),
        ("runs list --tenant ''", "the tenant is blank"),
        ("runs show \udcff", "lone surrogate"),
        ("runs repair 1 retry", "--reason"),
        ("runs repair 1 paid --reason r", "the verdict must be one of"),
        ("events send k order", "not a key such as"),
        ("events send k --keep-for soon", "not a duration"),
        ("events send k --payload ''", "not JSON"),
        ("events send k --payload NaN", "not JSON"),
        ("events send k --payload 1e99999999999999999999", "exponent"),
        ("""events send k --payload '{"a": 1, "a": 2}'""", "'a' is given 2 times"),
        pytest.param("events send k --payload " + "[" * 300 + "]" * 300, "limit is 200", id="deep"),
        pytest.param("events send k --payload " + "[" * 50_000, "--payload", id="deeper"),
        ("worker shop:app --concurrency 0", "concurrency must be"),
        ("worker shop:app --lease 0", "lease must be above zero"),
    ],
)
async def test_a_mistake_is_one_line_that_names_its_cause(casework, line, cause):
    assert (await casework("events", "send", "to-create-the-database")).text
    assert cause in (await casework(*shlex.split(line))).error


@pytest.mark.slow
async def test_a_real_process_exits_with_2_for_usage_and_1_for_a_refusal(shell):
    misread = await shell("casework runs list --colour")
    refused = await shell("casework worker shop:app --db no/such/folder.db")
    assert (misread.status, refused.status) == (2, 1)
    assert "--colour" in misread.error
    assert "folder does not exist" in refused.error


async def test_a_reader_that_leaves_early_causes_no_error(casework, shell):
    assert (await casework("start", "shop:app", "listen")).text
    assert (await shell("casework runs list | true")).err == ""


@pytest.mark.parametrize(
    "line",
    [
        "runs list --db {url}",
        "runs list --db {url}?nonsense",
        "runs list {url}",
        "runs list --limit {url}",
        "worker {url}",
        "runs list --db 'host=127.0.0.1 password=hunter2'",
    ],
)
async def test_no_error_quotes_a_password(casework, postgres_server, line):
    url = postgres_server.url("missing").replace("@", ":hunter2@")
    assert "hunter2" not in (await casework(*shlex.split(line.format(url=url)))).error


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
async def test_a_repair_command_leaves_the_password_out(casework, db, doubted, monkeypatch):
    show = ("runs", "show", doubted.id)
    for url in (db.replace("@", ":hunter2@"), f"{db}?password=hunter2"):
        text = (await casework(*show, "--db", url)).text
        assert f"--db {db} " in text
        assert "PGPASSWORD" in text
        assert "hunter2" not in text + (await casework(*show, "--db", url, "--json")).text
        monkeypatch.setenv("CASEWORK_DB", url)
        assert "--db" not in (await casework(*show)).text
