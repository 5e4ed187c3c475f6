"""The store under torture, and what can befall it."""

import asyncio
import resource
import shutil
import sqlite3
import subprocess
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

from support import postgres, sql, until
from support.silent import switchboard

_FULL_AT_BYTES = 16_384


class Sqlite:
    server = None

    def __init__(self, folder):
        #: Its address, and the one that workers use.
        self.url = self.way = str(folder / "casework.db")
        self._backup = folder / "backup.db"

    @asynccontextmanager
    async def full(self, workers):
        def limit(limits):
            for pid in workers:
                with suppress(ProcessLookupError):
                    resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)

        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        limit((_FULL_AT_BYTES, usual[1]))
        yield
        limit(usual)

    async def back_up(self):
        with (
            closing(sqlite3.connect(self.url)) as live,
            closing(sqlite3.connect(self._backup)) as copy,
        ):
            live.backup(copy)

    async def restore(self):
        for suffix in ("-wal", "-shm"):
            Path(self.url + suffix).unlink(missing_ok=True)
        shutil.copyfile(self._backup, self.url)


class Postgres:
    def __init__(self, folder, servers, board):
        """Each of the servers will in its turn be the standby of the one before."""
        self.server, *self._spares = servers
        self.board, self.way = board, board.url
        hosts = ",".join(f"127.0.0.1:{each.port}" for each in servers)
        self.url = f"postgresql://casework@{hosts}/postgres"
        self._backup = folder / "dump"

    @asynccontextmanager
    async def full(self, workers):
        pid = (self.server.folder / "data" / "postmaster.pid").read_text().split()[0]
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        for each in [pid, *children]:
            limit = ["prlimit", "--pid", each, f"--fsize={_FULL_AT_BYTES}:"]
            subprocess.run(limit, capture_output=True, check=each == pid, **postgres.unprivileged())
        yield
        await self.restart()

    async def restart(self):
        with suppress(AssertionError):  # it may have given up by itself
            await asyncio.to_thread(self.server.crash)
        await asyncio.to_thread(self.server.start)

    async def _run(self, program, *arguments):
        command = [postgres.programs() / program, "--dbname", self.server.url(), *arguments]
        await asyncio.to_thread(subprocess.run, command, check=True)

    async def back_up(self):
        await self._run("pg_dump", "-Fc", "-Z0", "--schema=casework", "--file", self._backup)

    async def restore(self):
        self.board.hang_up()
        await self._run("pg_restore", "--clean", "--single-transaction", self._backup)

    async def add_standby(self):
        def ask(statement):
            return asyncio.to_thread(sql, self.server.url(), statement)

        await asyncio.to_thread(self._spares[0].__enter__)
        await ask("ALTER SYSTEM SET synchronous_standby_names = '*'")
        await ask("SELECT pg_reload_conf()")
        await until(lambda: ask("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
        [(end,)] = await ask("SELECT pg_current_wal_flush_lsn()")
        await until(lambda: ask(f"SELECT 1 FROM pg_stat_replication WHERE flush_lsn >= '{end}'"))

    async def fail_over(self):
        """The workers' address leads to the standby for a moment before it is promoted."""
        await asyncio.to_thread(self.server.crash)
        self.server = self._spares.pop(0)
        self.board.target = self.server.url()
        await asyncio.sleep(0.5)
        await asyncio.to_thread(self.server.promote)


@asynccontextmanager
async def postgres_store(folder, standbys, fate):
    with ExitStack() as undo:
        servers = [undo.enter_context(postgres.Server())]
        for _ in range(standbys):
            servers.append(undo.push(postgres.Server(standby_of=servers[-1])))
        async with switchboard(servers[0].url(), fate) as board:
            yield Postgres(folder, servers, board)
