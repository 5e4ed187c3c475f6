"""The outside world: a process with its own ledger, which answers late or not at all.

It pays whatever it is asked to, however often, unless the request is marked idempotent.
"""

import asyncio
import json
import random
import socket
import time
import zlib
from collections import Counter
from contextlib import suppress

#: A request that is older than this is turned away, as a signed one would be.
EXPIRES_SECONDS = 0.5
LATEST_SECONDS = 0.4
# A payment under which worker after worker dies is rightly taken for poison.
_MOST_CATCHES = 2


def declines(reference):
    return zlib.crc32(reference.encode()) % 25 == 0


async def ask(port, **request):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(json.dumps(request).encode() + b"\n")
        if not (line := await reader.readline()):
            raise ConnectionResetError("the bank hung up")
        return json.loads(line)
    finally:
        writer.close()


def ask_and_block(port, **request):
    with socket.create_connection(("127.0.0.1", port), EXPIRES_SECONDS) as connection:
        connection.sendall(json.dumps(request).encode() + b"\n")
        with connection.makefile("rb") as answers:
            if not (line := answers.readline()):
                raise ConnectionResetError("the bank hung up")
        return json.loads(line)


class Bank:
    def __init__(self, ledger, seed):
        self._ledger, self._chance = ledger, random.Random(seed)
        self._keys = set()
        self._trap = None
        self._released = asyncio.Event()
        self._calm = self._is_down = False
        self._tricks, self._caught = {}, Counter()

    async def serve(self, reader, writer):
        with suppress(ConnectionError, json.JSONDecodeError):
            request = json.loads(await reader.readline())
            if self._is_down and request["do"] in ("pay", "look_up"):
                raise ConnectionError
            answer = await getattr(self, request.pop("do"))(**request)
            if answer is None:
                await reader.read()  # until the caller gives up
            else:
                writer.write(json.dumps(answer).encode() + b"\n")
        writer.close()

    def _enter(self, reference, key, idempotent):
        if not (idempotent and key in self._keys):
            self._keys.add(key)
            self._ledger.write(json.dumps({"reference": reference, "key": key}) + "\n")

    async def pay(self, reference, key, idempotent, sent_at, pid):
        if time.monotonic() > sent_at + EXPIRES_SECONDS:
            return "expired"
        if declines(reference):
            return "declined"
        if tricks := self._tricks.get(reference):
            if tricks.pop(0):
                self._enter(reference, key, idempotent)
            raise ConnectionError
        trap = None
        if self._trap and self._caught[key] < _MOST_CATCHES:
            trap, self._trap = self._trap, None
            self._caught[key] += 1
        roll = 1 if self._calm else self._chance.random()
        if trap and not trap.done():
            trap.set_result({"pid": pid, "sent_at": sent_at})
            roll /= 5  # so that a caught request often lands after its sender's death, or never
        if roll < 0.03:
            return None
        if roll < 0.1:
            await asyncio.sleep(self._chance.uniform(0, LATEST_SECONDS))
        self._enter(reference, key, idempotent)
        if trap:
            await self._released.wait()
        return None if 0.1 < roll < 0.12 else "paid"

    async def look_up(self, key):
        return key in self._keys

    # For whoever brings the faults

    async def statement(self, key):
        """What an operator can learn, even during an outage."""
        return key in self._keys

    async def count(self):
        return len(self._keys)

    async def outage(self, on):
        self._is_down = on
        return True

    async def trick(self, reference):
        """Hangs up on the first request for it without paying, and on the second after paying."""
        self._tricks[reference] = [False, True]
        return True

    async def catch(self, patience):
        """The process that sends the next payment, which gets no answer before `release`."""
        self._released.set()
        self._released = asyncio.Event()
        self._trap = asyncio.get_running_loop().create_future()
        try:
            return await asyncio.wait_for(self._trap, patience)
        except TimeoutError:
            return False

    async def release(self):
        self._released.set()
        return True

    async def calm(self):
        """From now on it answers at once."""
        self._calm = True
        return True


def main(listener, ledger_path, seed):
    async def serve():
        with open(ledger_path, "a", buffering=1) as ledger:
            server = await asyncio.start_server(
                Bank(ledger, seed).serve, sock=listener, backlog=999
            )
            await server.serve_forever()

    asyncio.run(serve())
