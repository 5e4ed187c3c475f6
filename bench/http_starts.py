"""Idempotent starts a second over HTTP: `http_starts.py [REQUESTS [CONNECTIONS]]`.

One `casework serve` process answers, and this process asks, over connections that stay open.
Each start has an Idempotency-Key of its own; then all of them are sent again.
"""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from stores import KINDS, fresh_stores

from casework import Actor, App, Context

app = App()


@app.workflow
async def order(ctx: Context, number: int) -> int:
    return number


@contextmanager
def serving(url: str, worker: bool) -> Iterator[int]:
    """Yields the port."""
    command = [sys.executable, "-m", "casework", "serve", f"{__file__}:app", "--db", url, "--json"]
    options = ["--port", "0", "--rate", "1000000", "--worker" if worker else "--no-worker"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE) as server:
        try:
            yield urlsplit(json.loads(server.stdout.readline())["url"]).port
        finally:
            server.terminate()


async def send_all(port: int, token: str, requests: int, connections: int) -> tuple[float, dict]:
    """Requests a second, and the answers. A client library would cost more than the server."""
    numbers, answers = iter(range(requests)), {}

    async def ask() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in numbers:
            body = json.dumps({"workflow": "order", "input": number})
            writer.write(
                f"POST /v1/runs HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {token}\r\n"
                f"Idempotency-Key: {number}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            head = await reader.readuntil(b"\r\n\r\n")
            if not head.startswith(b"HTTP/1.1 201"):
                raise RuntimeError(f"a start was refused: {head!r}")
            length = int(head.partition(b"content-length: ")[2].split()[0])
            answers[number] = await reader.readexactly(length)
        writer.close()

    began = time.perf_counter()
    await asyncio.gather(*(ask() for _ in range(connections)))
    return requests / (time.perf_counter() - began), answers


async def measure(url: str, worker: bool, requests: int, connections: int) -> tuple[float, float]:
    async with App(url) as store:
        token = (await store.tokens.create(Actor("bench"))).secret
        with serving(url, worker) as port:
            new, answers = await send_all(port, token, requests, connections)
            while worker and await store.runs.list(status="active", limit=1):
                await asyncio.sleep(0.1)
            repeated, repeats = await send_all(port, token, requests, connections)
        stored, page = 0, None
        while page is None or page.next:
            stored += len(page := await store.runs.list(limit=1000, after=page and page.next))
    if repeats != answers or stored != requests:
        raise RuntimeError(f"{requests} requests started {stored} runs, or a repeat differed")
    return new, repeated


def main() -> None:
    requests, connections = [*map(int, sys.argv[1:]), *(5000, 32)[len(sys.argv) - 1 :]]
    print("| Database | Worker in the server | Starts a second | Repeats a second |")
    print("|---|---|---|---|")
    for kind in KINDS:
        with fresh_stores(kind) as fresh:
            for worker in (False, True):
                new, repeated = asyncio.run(measure(fresh(), worker, requests, connections))
                print(f"| {kind} | {'yes' if worker else 'no'} | {new:,.0f} | {repeated:,.0f} |")


if __name__ == "__main__":
    main()
