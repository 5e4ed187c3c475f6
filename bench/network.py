"""Puts a database at a distance, through a relay on loopback that delays bytes and counts turns."""

import asyncio
import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.sharedctypes import Synchronized
from typing import NamedTuple
from urllib.parse import urlsplit


class Relay(NamedTuple):
    url: str
    #: How often a client has spoken first, or after an answer.
    round_trips: "Synchronized[int]"


@contextmanager
def at_a_distance(url: str, round_trip_seconds: float) -> Iterator[Relay]:
    """The relay has a process of its own, so that it takes no turn from what is measured."""
    port, count = urlsplit(url).port, multiprocessing.Value("q", 0, lock=False)
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        arguments = listener, port, round_trip_seconds / 2, count
        relay = multiprocessing.Process(target=_serve, args=arguments)
        relay.start()
        try:
            yield Relay(url.replace(f":{port}/", f":{listener.getsockname()[1]}/"), count)
        finally:
            relay.terminate()
            relay.join()


def _serve(listener: socket.socket, port: int, delay: float, count: "Synchronized[int]") -> None:
    async def join(client_in: asyncio.StreamReader, client_out: asyncio.StreamWriter) -> None:
        later, speaker = asyncio.get_running_loop().call_later, None
        client_out.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server_in, server_out = await asyncio.open_connection("127.0.0.1", port)

        async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            nonlocal speaker
            while data := await source.read(2**20):
                count.value += source is client_in and speaker is not client_in
                speaker = source
                later(delay, sink.write, data)
            later(delay, sink.close)

        both = carry(client_in, server_out), carry(server_in, client_out)
        await asyncio.gather(*both, return_exceptions=True)

    async def main() -> None:
        await (await asyncio.start_server(join, sock=listener)).serve_forever()

    asyncio.run(main())
