"""`app.db`."""

import asyncio
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from casework.clock import Duration, from_duration
from casework.db import Database
from casework.db.database import ADDRESS, Keys
from casework.db.raw import Access, RawStore
from casework.erasure.service import check_switches
from casework.errors import Invalid, Unavailable
from casework.extras import needs
from casework.names import check_optional_name
from casework.runs import copies
from casework.runs.audit import Attribution
from casework.session import AppSession
from casework.upkeep import (
    adopting,
    backups,
    checking_keys,
    migrating,
    pruning,
    stores,
    tables,
    transfers,
)
from casework.upkeep.records import (
    Backup,
    Checkup,
    CopyStatus,
    Migration,
    Progress,
    Pruned,
    Transfer,
)

T = TypeVar("T")
File = str | os.PathLike[str]


class _Abandoned(Exception):
    """Unwinds work whose caller was cancelled."""


class Upkeep:
    """Looks after the store. `progress` may be called from another thread.

    `export`, `prune`, `doctor`, `resume_copies` and `clear_copies` act for the app's tenant, and
    the rest on the whole store. `migrate`, `move`, `reset` and `mark_copies` raise `Conflict` while
    it is in use.
    """

    def __init__(self, session: AppSession) -> None:
        self._session = session
        self._database = session.database

    async def migrate(
        self, *, backup: File | None = None, progress: Progress | None = None
    ) -> Migration | None:
        """Brings the store to this release's format, in one transaction.

        Args:
            backup: Where to back a SQLite store up first. By default beside it.
            progress: Hears how much is done, of how much.

        Returns:
            The receipt, or `None` if the store had that format or was empty.

        Raises:
            Conflict: There is work to do, and the store is in use.
        """
        path = None if backup is None else _path(backup)
        receipt = await self._run(
            lambda now, step: migrating.migrate(self._database, path, now, step), progress
        )
        if receipt is None:
            await self._database.read(lambda tx: None)  # sets up an empty one, refuses a sealed one
        return receipt

    async def encrypt(self, *, keys: File | None = None, progress: Progress | None = None) -> bool:
        """Encrypts a store that has content. Nothing else may be connected to it.

        If it is interrupted, the store refuses all other use until this is called again.

        Args:
            keys: The key store, which is created if need be. By default the app's own.
            progress: Called with how many rows are done, and how many there are.

        Returns:
            False if the store was encrypted already.

        Raises:
            Invalid: No key store is named, or it is not the one that this began with.
            Conflict: A worker or another program is using the store.
        """
        with needs("encryption", "A key store"):
            from casework.upkeep import encrypting
        given = self._database.keys
        if keys is not None:
            given = Database(self._database.url, keys=Keys(os.fspath(keys), lambda *_: None)).keys
        if given is None:
            raise Invalid("name a key store, with keys=, --keys or $CASEWORK_KEYS")
        return await self._run(
            lambda now, step: encrypting.encrypt(self._database, given.url, now, step), progress
        )

    async def migrations(self) -> list[Migration]:
        """Lists the migrations that this store has been through.

        Returns:
            Their receipts, oldest first.
        """
        return await self._session.query(lambda tx, _: migrating.migrations(tx))

    async def backup(self, path: File, *, progress: Progress | None = None) -> Backup:
        """Writes all tenants to a new SQLite file, as of one instant, while workers go on.

        Args:
            path: The file to write. Later erasures do not reach it.
            progress: Hears how much is done, of how much.

        Returns:
            The file's path, size and SHA-256, once it is checked and on the disk.

        Raises:
            Conflict: The file exists.
        """
        file = _path(path)
        return await self._read(
            lambda store, now, step: backups.back_up(store, file, now, step), progress
        )

    async def export(self, path: File, *, progress: Progress | None = None) -> Backup:
        """Writes this tenant to a new file for `import_`, as of one instant.

        Args:
            path: The file to write. Later erasures do not reach it.
            progress: Hears how much is done, of how much.

        Returns:
            The file's path, size and SHA-256, once it is checked and on the disk.

        Raises:
            Conflict: The file exists.
            NotFound: The store holds nothing of this tenant.
        """
        file, tenant = _path(path), self._session.tenant()
        return await self._read(
            lambda store, now, step: backups.export(store, tenant, file, now, step), progress
        )

    async def import_(
        self, path: File, *, tenant: str | None = None, progress: Progress | None = None
    ) -> Transfer:
        """Loads an export or a backup: all of it or nothing.

        Tenants keep their names, and their live runs are paused and marked as copies.

        Args:
            path: The file to read.
            tenant: Loads only this tenant of it.
            progress: Hears how much is done, of how much.

        Returns:
            What was brought in.

        Raises:
            Conflict: The store already holds something of such a tenant.
            NotFound: The file lacks `tenant`.
            Corrupt: The file was cut or altered.
        """
        file, only = _path(path), check_optional_name(tenant, "the tenant")
        done = await self._run(
            lambda now, step: transfers.import_file(self._database, file, only, now, step),
            progress,
        )
        with suppress(
            Invalid, Unavailable
        ):  # it has committed, and the next use says what is wrong
            await self._database.catch_up()
        return done

    async def move(self, to: File, *, progress: Progress | None = None) -> Transfer:
        """Copies every tenant into an empty database and seals this one. Runs go on there.

        Args:
            to: The other database's path or URL.
            progress: Hears how much is done, of how much.

        Returns:
            What was moved.

        Raises:
            Conflict: This store is in use.
        """
        if not (isinstance(to, str) and re.match(r"[\w+]+://", to)):
            _path(to, "name a file, or a URL that begins with postgresql://")
        url = Database(os.fspath(to)).url
        return await self._run(
            lambda now, step: transfers.move(self._database, url, now, step), progress
        )

    async def reset(
        self, *, confirm: str, backup: File | None = None, progress: Progress | None = None
    ) -> Backup:
        """Backs the store up, and empties it of every tenant. Run keys go too.

        Args:
            confirm: The store's `name()`, to show that you mean this one.
            backup: Where to write the backup. By default beside a SQLite file, or else in the
                current folder.
            progress: Hears how much is done, of how much.

        Returns:
            The backup.

        Raises:
            Invalid: `confirm` is not the store's name.
            Conflict: The store is in use.
        """
        path = None if backup is None else _path(backup)
        return await self._run(
            lambda now, step: migrating.reset(self._database, confirm, path, now, step),
            progress,
        )

    async def name(self) -> str:
        """Tells which store this is, as `reset` wants it confirmed.

        Returns:
            The name of the SQLite file, or of the PostgreSQL database.
        """

        def work(now: int, step: Progress) -> str:
            with stores.opened(self._database.url, Access.READ) as store:
                return store.name

        return await self._run(work)

    async def mark_copies(self) -> int:
        """Declares the store a copy, where casework cannot tell, as after a disk's rollback.

        Returns:
            How many live runs were marked and paused.

        Raises:
            Conflict: The store is in use.
        """
        return await self._run(lambda now, _: migrating.mark_copies(self._database, now))

    async def copy_status(self) -> CopyStatus | None:
        """Tells whether this tenant's data is a copy that waits for an answer. It only reads.

        Returns:
            Why it is one, or `None`. `resume_copies` and `clear_copies` are the two answers.

        Raises:
            Unavailable: The database cannot be reached.
        """
        return await adopting.status(self._database, self._session.tenant())

    async def resume_copies(
        self, *, by: str | None = None, reason: str | None = None, all_tenants: bool = False
    ) -> int:
        """Answers that the original of this copy may have gone on. Schedules start again.

        The runs that were paused as copies go on, and each of their effects starts in doubt.

        Args:
            by: Who answers. Defaults to the system user.
            reason: Why, for the runs' records.
            all_tenants: Answers for every tenant, and not only the app's.

        Returns:
            How many runs were resumed.

        Raises:
            Invalid: An argument is not valid.
        """
        return await self._release(Attribution.of(by, reason), all_tenants, trusted=False)

    async def clear_copies(
        self, *, by: str | None = None, reason: str | None = None, all_tenants: bool = False
    ) -> int:
        """Answers that no run has made an effect since this copy was taken.

        The runs go on as if they were the originals, and schedules start again.

        Args:
            by: Who answers. Defaults to the system user.
            reason: How you know. It is required.
            all_tenants: Answers for every tenant, and not only the app's.

        Returns:
            How many live runs were cleared.

        Raises:
            Invalid: There is no reason, or an argument is not valid.
        """
        if reason is None:
            raise Invalid("clearing copies needs a reason: say how you know that nothing ran since")
        return await self._release(Attribution.of(by, reason), all_tenants, trusted=True)

    async def _release(self, attribution: Attribution, all_tenants: bool, *, trusted: bool) -> int:
        stamp, count = attribution.at(self._session.clock()), 0
        names = await self._tenants(all_tenants)
        await self._database.verify_home(wait=False)  # nobody may have noticed the copy yet
        if all_tenants:
            names = sorted({*names, *await self._database.read(copies.held)})
        for tenant in names:
            count += await adopting.release(self._database, tenant, stamp, trusted=trusted)
        return count

    async def doctor(
        self, *, all_tenants: bool = False, progress: Progress | None = None
    ) -> Checkup:
        """Reads every record and reports what is wrong. It changes nothing.

        Args:
            all_tenants: Covers every tenant, and not only the app's.
            progress: Hears how much is done, of how much.

        Returns:
            The findings. It is true if the store is healthy.
        """
        check_switches(all_tenants=all_tenants)
        tenant = None if all_tenants else self._session.tenant()
        return await self._read(
            lambda store, now, step: checking_keys.examine(
                self._database, store, tenant, now, step
            ),
            progress,
        )

    async def prune(
        self,
        older_than: Duration,
        *,
        all_tenants: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Pruned:
        """Removes what finished long ago, in small transactions. Run keys and event ids stay.

        Args:
            older_than: The age from which things go.
            all_tenants: Covers every tenant, and not only the app's.
            dry_run: Only counts.
            progress: Hears how much is done, of how much.

        Returns:
            How much was removed, or would be.
        """
        check_switches(dry_run=dry_run)
        retain = from_duration(older_than, "older_than")
        return await pruning.prune(
            self._database,
            await self._tenants(all_tenants),
            self._session.clock(),
            retain,
            dry_run=dry_run,
            progress=progress,
        )

    async def _tenants(self, all_tenants: bool) -> list[str]:
        check_switches(all_tenants=all_tenants)
        own = self._session.tenant()
        return await self._database.read(lambda tx: [*tables.tenants(tx)]) if all_tenants else [own]

    async def _read(
        self, work: Callable[[RawStore, int, Progress], T], progress: Progress | None
    ) -> T:
        """Runs the work on one snapshot. Refuses a store that is empty or sealed."""

        def read(now: int, step: Progress) -> T:
            with stores.opened(self._database.url, Access.READ) as store:
                (found := store.state()).require_unsealed()
                if not found.format:
                    raise Invalid(f"{store.address} is empty: casework has never used it")
                return work(store, now, step)

        return await self._run(read, progress)

    async def _run(self, work: Callable[[int, Progress], T], progress: Progress | None = None) -> T:
        """Runs the work in a thread. A cancel stops it at its next step, and waits for clean-up."""
        abandoned = threading.Event()

        def step(done: int, total: int) -> None:
            if abandoned.is_set():
                raise _Abandoned
            if progress:
                progress(done, total)

        running = asyncio.get_running_loop().run_in_executor(
            None, work, self._session.scope().now, step
        )
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError:
            abandoned.set()
            with suppress(Exception):
                await running
            raise
        return running.result()


def _path(given: File, advice: str = "name a file here, and not a URL or a stream") -> Path:
    if not isinstance(given, str | os.PathLike):
        raise Invalid(f"a file's name must be text or a path, not {type(given).__name__}")
    if ADDRESS.search(name := os.fspath(given)) or "\0" in name or name in ("", "-"):
        raise Invalid(advice)
    return Path(os.path.abspath(os.path.expanduser(name)))
