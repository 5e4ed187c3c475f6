"""A way to PostgreSQL whose connections can go silent, lose a commit, or lead elsewhere."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

ANSWER, COMMIT = "the answer", "the commit"


class Link:
    def __init__(self, to_client):
        self.to_client = to_client
        self.is_silent = self.has_listened = self._is_writing = False
        self.loss = None

    def commits_with(self, data):
        if b"BEGIN ISOLATION" in data:
            self._is_writing = b"READ ONLY" not in data
        ends = self._is_writing and data.endswith(b"COMMIT\0")
        return ends or b"casework.append_to_runs(" in data


class Switchboard:
    def __init__(self, db, fate):
        self._fate = fate
        #: Where new connections lead, and the URL that leads through here.
        self.target, self.url = db, None
        #: Says of what a client sends whether its connection goes silent with that.
        self.silences = lambda data: False
        self.links, self.silenced = set(), 0

    def silence_once(self, words):
        before = self.silenced
        self.silences = lambda data: words in data and self.silenced == before

    def silence(self, link):
        link.is_silent = True
        self.silenced += 1

    def hang_up(self):
        for link in self.links:
            link.to_client.transport.abort()

    async def serve(self, from_client, to_client):
        address, link = urlsplit(self.target), Link(to_client)
        try:
            from_server, to_server = await asyncio.open_connection(address.hostname, address.port)
        except ConnectionError:
            to_client.close()
            return

        async def pump(source, sink):
            with suppress(ConnectionError):
                while data := await source.read(1 << 16):
                    if source is from_client and not link.is_silent:
                        link.has_listened |= b"LISTEN casework" in data
                        if self.silences(data):
                            self.silence(link)
                        elif link.commits_with(data):
                            link.loss = self._fate()
                    if link.loss == (COMMIT if source is from_client else ANSWER):
                        break
                    if not link.is_silent:
                        sink.write(data)
            if source is from_client:
                self.links.discard(link)
            if not link.is_silent:  # or else not even a goodbye gets through
                sink.close()

        self.links.add(link)
        try:
            await asyncio.gather(pump(from_client, to_server), pump(from_server, to_client))
        finally:
            to_client.close()
            to_server.close()


@asynccontextmanager
async def switchboard(db, fate=lambda: None):
    """`fate` is asked at each write commit. It returns `None` to let it be, or what to lose."""
    board, serving = Switchboard(db, fate), set()

    def accept(*streams):
        serving.add(task := asyncio.create_task(board.serve(*streams)))
        task.add_done_callback(serving.discard)

    async with await asyncio.start_server(accept, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        board.url = db.replace(f":{urlsplit(db).port}/", f":{port}/")
        try:
            yield board
        finally:
            for task in serving:
                task.cancel()
            await asyncio.gather(*serving, return_exceptions=True)
