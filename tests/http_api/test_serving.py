import asyncio
import json
import re
import shlex
import signal
import socket

import httpx
import pytest

from casework import App
from casework.cli import main

from support import PATIENCE, sql, until
from support.api import ALICE, answer, bearer, keyed
from support.processes import Processes


async def serving(processes, *options):
    server = processes.casework("serve", "support.served:app", "--port", 0, *options)
    found = await until(lambda: re.search(r"(http://\S+)/console", server.output), 2 * PATIENCE)
    return server, found[1]


def client(headers):
    """It keeps no connection, which a server could close just as it is used again."""
    limits = httpx.Limits(max_keepalive_connections=0)
    return httpx.AsyncClient(headers=headers, timeout=PATIENCE, limits=limits, trust_env=False)


@pytest.mark.slow
async def test_serve_says_how_to_log_in_and_runs_what_is_started(tmp_path, sqlite_db):
    with Processes(tmp_path, sqlite_db) as processes:
        server, url = await serving(processes)
        assert url.startswith("http://127.0.0.1:")
        advice = await until(lambda: re.search(r"casework (tokens create .*)\n", server.output))
        making = processes.casework(*shlex.split(advice[1]), CASEWORK_DB="elsewhere.db")
        assert await making.exit_code() == 0

        async with client({"Authorization": f"Bearer {making.output.strip()}"}) as api:
            started = await api.post(f"{url}/v1/runs", json={"workflow": "order", "input": 7})
            run = await api.get(f"{url}/v1/runs/{answer(started, 201)['id']}?wait=25")
            assert (answer(run)["status"], answer(run)["result"]) == ("completed", 7)
            assert answer(await api.get(f"{url}/healthz")) == {"status": "ok"}
            assert "/v1/runs" in answer(await api.get(f"{url}/openapi.json"))["paths"]
            assert (await api.get(f"{url}/console/login")).status_code == 200
            server.signal(signal.SIGTERM)
            assert await server.exit_code() == 0
    assert "Traceback" not in server.output
    assert not sql(sqlite_db, "SELECT id FROM workers")


@pytest.mark.slow
async def test_a_port_that_is_taken_is_one_line(tmp_path, sqlite_db):
    with (
        Processes(tmp_path, sqlite_db) as processes,
        socket.create_server(("127.0.0.1", 0)) as taken,
    ):
        port = taken.getsockname()[1]
        server = processes.casework("serve", "support.served:app", "--port", port)
        assert await server.exit_code() == 1
    assert (
        server.output == f"error: cannot listen on 127.0.0.1, port {port}: Address already in use\n"
    )


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_two_servers_do_a_request_once_while_one_is_killed(tmp_path, postgres_db):
    async def send(url, number):
        request = {"json": {"workflow": "order", "input": number}, "headers": keyed(str(number))}
        try:
            return answer(await api.post(f"{url}/v1/runs", **request), 201)
        except httpx.TransportError:
            return None

    async def kill_soon(server, seconds):
        await asyncio.sleep(seconds)  # any moment will do, and most are inside a request
        await asyncio.to_thread(server.crash)

    async with App(postgres_db) as app, client(bearer(await app.tokens.create(ALICE))) as api:
        with Processes(tmp_path, postgres_db) as processes:
            (_, steady), (victim, shaky) = await asyncio.gather(*map(serving, [processes] * 2))
            firsts, lost = [], 0
            for number in range(200):
                both = [send(shaky, number), send(steady, number)]
                if number % 100 == 25:
                    both.append(kill_soon(victim, number / 20_000))
                maybe, first, *_ = await asyncio.gather(*both)
                assert first is not None
                assert maybe in (first, None)
                firsts.append(first)
                lost += maybe is None
                if number % 100 == 30:
                    victim, shaky = await serving(processes)
            assert 10 <= lost <= 12
            assert [await send(shaky, number) for number in range(200)] == firsts

            results = [await app.runs.result(run["id"], timeout=2 * PATIENCE) for run in firsts]
        assert results == list(range(200))
        assert len(await app.runs.list(limit=1000)) == 200
        shipped = sorted(task.summary for task in await app.tasks.list(limit=1000))
        assert shipped == sorted(f"Ship order {number}?" for number in range(200))
    assert sql(postgres_db, "SELECT state, count(*) FROM inbox GROUP BY state") == [
        ("completed", 200)
    ]


async def test_tokens_are_made_listed_and_revoked_by_command(app, db, capsys):
    async def tokens(*arguments, status=0):
        assert await asyncio.to_thread(main, ["tokens", *arguments, "--db", db]) == status
        return "".join(capsys.readouterr())

    options = ["--actor", "alice", "--role", "finance", "--scope", "read", "--tenant", "acme"]
    (secret,) = (await tokens("create", *options)).splitlines()
    token = await app.tokens.authenticate(secret)
    assert (token.tenant, token.actor, token.scopes) == ("acme", ALICE, ("read",))
    assert await tokens("list", "--tenant", "acme") == f"{token.id}\talice\tfinance\tread\t\t\n"
    assert secret not in await tokens("list", "--tenant", "acme", "--json")
    assert "must be one of read" in await tokens("create", "--actor", "a", "--scope", "x", status=1)

    assert await tokens("revoke", secret) == f"revoked {token.id}\n"
    assert await app.tokens.authenticate(secret) is None
    assert secret not in await tokens("revoke", secret, status=1)
    made = json.loads(await tokens("create", "--actor", "bob", "--expires-at", "1h", "--json"))
    assert (len(made["scopes"]), made["expires_at"] > made["created_at"]) == (3, True)
    assert json.loads(await tokens("revoke", made["id"], "--json"))["revoked_at"]
