"""Idempotent starts a second over HTTP: `http_starts.py [REQUESTS [CONNECTIONS]]`.

One `casework serve` process answers, and this process asks, over connections that stay open.
Each start has an Idempotency-Key of its own; then all of them are sent again. On PostgreSQL the
same requests also go to a bare FastAPI route, in one uvicorn process, that commits one row each.
"""

import asyncio
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from scale import cpu_seconds
from stores import KINDS, fresh_stores

from casework import Actor, App, Context

from support import sql

WARM_UP = range(-200, 0)

app = App()


@app.workflow
async def order(ctx: Context, number: int) -> int:
    return number


async def serve_bare(url: str, connections: int) -> None:
    """With a connection for each of the client's, so that no request waits for one."""
    import psycopg
    import uvicorn
    from fastapi import FastAPI
    from pydantic import BaseModel

    class Start(BaseModel):
        workflow: str
        input: int

    api, pool = FastAPI(), asyncio.LifoQueue()
    for _ in range(connections):
        pool.put_nowait(await psycopg.AsyncConnection.connect(url, autocommit=True))

    @api.post("/v1/runs", status_code=201)
    async def start(body: Start) -> dict[str, int]:
        connection = await pool.get()
        try:
            insert = "INSERT INTO orders (workflow, input) VALUES (%s, %s) RETURNING id"
            cursor = await connection.execute(insert, (body.workflow, body.input))
            return {"id": (await cursor.fetchone())[0]}
        finally:
            pool.put_nowait(connection)

    listener = socket.socket(proto=socket.IPPROTO_TCP)  # or asyncio would not set TCP_NODELAY
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}), flush=True)
    config = uvicorn.Config(api, log_config=None, access_log=False, lifespan="off", ws="none")
    await uvicorn.Server(config).serve([listener])


@contextmanager
def serving(*arguments: str) -> Iterator[tuple[int, int]]:
    """Yields the port and the process's id."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as server:
        try:
            yield urlsplit(json.loads(server.stdout.readline())["url"]).port, server.pid
        finally:
            server.terminate()


class Load(NamedTuple):
    a_second: float
    #: The server's milliseconds of CPU for each request.
    cpu: float
    answers: dict[int, bytes]


async def send_all(server: tuple[int, int], token: str, wanted: range, connections: int) -> Load:
    """A client library would cost more than the server."""
    (port, pid), numbers, answers = server, iter(wanted), {}

    async def ask() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in numbers:
            body = json.dumps({"workflow": "order", "input": number})
            writer.write(
                f"POST /v1/runs HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {token}\r\n"
                "Content-Type: application/json\r\n"
                f"Idempotency-Key: {number}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            head = await reader.readuntil(b"\r\n\r\n")
            if not head.startswith(b"HTTP/1.1 201"):
                raise RuntimeError(f"a start was refused: {head!r}")
            length = int(head.partition(b"content-length: ")[2].split()[0])
            answers[number] = await reader.readexactly(length)
        writer.close()

    began, cpu = time.perf_counter(), cpu_seconds(pid)
    await asyncio.gather(*(ask() for _ in range(connections)))
    seconds, cpu = time.perf_counter() - began, cpu_seconds(pid) - cpu
    return Load(len(wanted) / seconds, cpu * 1000 / len(wanted), answers)


async def measure(url: str, worker: bool, requests: int, connections: int) -> tuple[Load, Load]:
    command = ["-m", "casework", "serve", f"{__file__}:app", "--db", url, "--json", "--port", "0"]
    options = ["--rate", "1000000", "--worker" if worker else "--no-worker"]
    async with App(url) as store:
        token = (await store.tokens.create(Actor("bench"))).secret
        with serving(*command, *options) as server:
            await send_all(server, token, WARM_UP, connections)
            new = await send_all(server, token, range(requests), connections)
            while worker and await store.runs.list(status="active", limit=1):
                await asyncio.sleep(0.1)
            repeated = await send_all(server, token, range(requests), connections)
        stored, page = -len(WARM_UP), None
        while page is None or page.next:
            stored += len(page := await store.runs.list(limit=1000, after=page and page.next))
    if repeated.answers != new.answers or stored != requests:
        raise RuntimeError(f"{requests} requests started {stored} runs, or a repeat differed")
    return new, repeated


async def measure_bare(url: str, requests: int, connections: int) -> Load:
    sql(url, "CREATE TABLE public.orders (id SERIAL PRIMARY KEY, workflow TEXT, input INT)")
    with serving(__file__, "bare", url, str(connections)) as server:
        await send_all(server, "", WARM_UP, connections)
        return await send_all(server, "", range(requests), connections)


def main() -> None:
    requests, connections = [*map(int, sys.argv[1:]), *(5000, 32)[len(sys.argv) - 1 :]]
    print("| Database | Worker in the server | Starts a second | Repeats a second |")
    print("|---|---|---|---|")
    for kind in KINDS:
        with fresh_stores(kind) as fresh:
            for worker in (True, False):
                new, repeated = asyncio.run(measure(fresh(), worker, requests, connections))
                rates = f"{new.a_second:,.0f} | {repeated.a_second:,.0f}"
                print(f"| {kind} | {'yes' if worker else 'no'} | {rates} |")
            if kind == "postgres":
                bare = asyncio.run(measure_bare(fresh(), requests, connections))
                print(
                    f"\nOn PostgreSQL, with no worker, starts go at"
                    f" {new.a_second / bare.a_second:.0%} of a bare route's {bare.a_second:,.0f}"
                    f" a second. The server's CPU for each is {new.cpu:.2f} ms, against"
                    f" {bare.cpu:.2f}."
                )


if __name__ == "__main__":
    if sys.argv[1:2] == ["bare"]:
        asyncio.run(serve_bare(sys.argv[2], int(sys.argv[3])))
    else:
        main()
