"""`app.cases` and `ctx.cases`."""

import builtins
from collections.abc import Callable
from datetime import datetime
from functools import partial
from hashlib import sha256
from typing import Any, TypeVar

from casework import codec
from casework.cases import files, links, listing, store
from casework.cases.files import CaseFile
from casework.cases.records import Case, CaseStatus, Census, LoggedEvent, Opening
from casework.db import Transaction
from casework.names import (
    Keys,
    check_choice,
    check_count,
    check_keys,
    check_name,
    check_optional_name,
)
from casework.paging import Page, check_limit
from casework.session import Operation, Scope, Session
from casework.subjects import Thing

T = TypeVar("T")

_RECORDS = codec.Shape(Case | Opening | Census | CaseFile | Page[Case | LoggedEvent])


def _on_case(
    name: str, case_id: str, work: Callable[[Transaction, str, str], T], **arguments: Any
) -> Operation[T]:
    """`work` takes the transaction, the tenant and the case's id."""
    arguments = {"id": check_name(case_id, "the case id"), **arguments}
    return Operation(
        f"cases.{name}",
        arguments,
        _RECORDS,
        lambda tx, scope: work(tx, scope.tenant, case_id),
        quotes=None if "run" in arguments else lambda _: [("case", case_id)],
    )


def _quoted(*found: Case | None) -> list[Thing]:
    return [("case", case.id) for case in found if case]


class Cases:
    """Cases, with their state, runs, attachments and history."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def open(
        self,
        kind: str,
        keys: Keys | None = None,
        *,
        subject: str | None = None,
        at: datetime | None = None,
    ) -> Opening:
        """Finds the case of the first key that has one, or else opens one with all the keys.

        Args:
            kind: What sort of matter it is, such as `"claim"`.
            keys: Business keys, such as `{"claim": "C-1"}`, or pairs if a namespace repeats.
            subject: Whom it is about, so that erasing that subject reaches it.
            at: The instant to take as now, in place of the clock's.

        Returns:
            The case, and whether this call opened it.
        """
        spec = store.CaseSpec(
            check_name(kind, "the case's kind"),
            check_keys(keys),
            check_optional_name(subject, "the subject"),
        )
        return await self._session.write(
            Operation(
                "cases.open",
                {"kind": kind, "keys": spec.keys},
                _RECORDS,
                lambda tx, scope: store.open_case(tx, scope, spec),
                lambda tenant: store.key_locks(tenant, spec.keys),
                at,
                quotes=lambda opening: _quoted(opening.case),
            )
        )

    async def find(self, keys: Keys) -> Case | None:
        """Looks a case up by its business keys.

        Args:
            keys: Business keys, such as `{"claim": "C-1"}`, or pairs if a namespace repeats.

        Returns:
            The case of the first key that has one, or `None`. It is never a closed case.
        """
        pairs = check_keys(keys)
        return await self._session.read(
            Operation(
                "cases.find",
                {"keys": pairs},
                _RECORDS,
                lambda tx, scope: store.find(tx, scope, pairs),
                quotes=_quoted,
            )
        )

    async def get(self, id: str, *, runs: bool = False) -> Case:
        """Reads a case by its id.

        Args:
            id: The case's id.
            runs: Gives a workflow the case's `runs` too, which its journal then keeps. Outside a
                workflow they are always given.

        Returns:
            The case, also if it is closed.

        Raises:
            NotFound: There is no such case.
        """

        def work(tx: Transaction, scope: Scope) -> Case:
            return store.get(tx, scope.tenant, id, with_runs=runs or store.lists_runs(scope))

        return await self._session.read(
            Operation(
                "cases.get",
                # Without `runs`, so that code can ask for them where format 1 has recorded them.
                {"id": check_name(id, "the case id")},
                _RECORDS,
                work,
                agrees=lambda case: not runs or case.runs is not None,
                quotes=lambda _: [("case", id)],
            )
        )

    async def put_state(self, id: str, state: Any, *, version: int) -> int:
        """Replaces the case's state, unless somebody else has since you read it.

        Args:
            id: The case's id.
            state: Any storable value. Models come back as dicts.
            version: The case's `version`, as you read it.

        Returns:
            The next version.

        Raises:
            NotFound: There is no such case.
            Conflict: `version` is no longer the current one.
        """
        data = codec.store(state, None, "the case's state")
        check_count(version, "version", 0, 2**62)
        return await self._session.write(
            _on_case(
                "put_state",
                id,
                lambda tx, tenant, id: store.put_state(tx, tenant, id, data, version),
                state=state,
                version=version,
            )
        )

    async def set_status(self, id: str, status: str) -> Case:
        """Says where the case stands.

        Args:
            id: The case's id.
            status: A `CaseStatus`. `"closed"` closes the case, and any other reopens a closed one.

        Returns:
            The case as it is now.

        Raises:
            NotFound: There is no such case.
            Outstanding: It is to be closed while a deadline is pending or warned.
        """
        wanted = check_choice(status, CaseStatus, "the status")

        def work(tx: Transaction, scope: Scope) -> Case:
            store.set_status(tx, scope, id, wanted)
            return store.read(tx, scope, id)

        arguments = {"id": check_name(id, "the case id"), "status": str(wanted)}
        return await self._session.write(
            Operation("cases.set_status", arguments, _RECORDS, work, quotes=_quoted)
        )

    async def close(self, id: str) -> Case:
        """Closes the case, which frees its keys for a new one.

        Args:
            id: The case's id.

        Returns:
            The closed case.

        Raises:
            NotFound: There is no such case.
            Outstanding: A deadline is still pending or warned.
        """
        return await self.set_status(id, CaseStatus.CLOSED)

    async def list(
        self,
        *,
        status: str | None = None,
        order: listing.Order = "newest",
        limit: int = 100,
        after: str | None = None,
    ) -> Page[Case]:
        """Lists the tenant's cases.

        Args:
            status: Only those with this `CaseStatus`.
            order: `"newest"` first, or by `"id"`, as for an export.
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of cases.
        """
        wanted = None if status is None else str(check_choice(status, CaseStatus, "the status"))
        check_choice(order, ("newest", "id"), "order")
        return await self._session.read(
            Operation(
                "cases.list",
                {"status": wanted, "order": order, "limit": check_limit(limit), "after": after},
                _RECORDS,
                lambda tx, scope: listing.page(tx, scope, wanted, order, limit, after),
                quotes=lambda page: _quoted(*page),
            )
        )

    async def census(self, *, at: datetime | None = None) -> Census:
        """Counts the work that is open or late.

        Args:
            at: The instant to take as now, in place of the clock's.

        Returns:
            The counts, for the whole tenant.
        """
        operation = Operation("cases.census", {}, _RECORDS, listing.census, at=at)
        return await self._session.read(operation)

    async def attach_run(self, id: str, run_id: str) -> bool:
        """Adds a run to the case's `runs`.

        Args:
            id: The case's id.
            run_id: The run's id.

        Returns:
            Whether the run was new to the case. If not, it keeps its first place.

        Raises:
            NotFound: There is no such case.
        """
        check_name(run_id, "the run id")
        return await self._session.write(
            _on_case("attach_run", id, partial(links.attach_run, run_id=run_id), run=run_id)
        )

    async def detach_run(self, id: str, run_id: str) -> bool:
        """Takes a run out of the case's `runs`.

        Args:
            id: The case's id.
            run_id: The run's id.

        Returns:
            Whether the run was attached.

        Raises:
            NotFound: There is no such case.
        """
        check_name(run_id, "the run id")
        return await self._session.write(
            _on_case("detach_run", id, partial(links.detach_run, run_id=run_id), run=run_id)
        )

    async def attach(self, id: str, data: bytes) -> str:
        """Keeps a document with the case.

        Args:
            id: The case's id.
            data: Its content, of up to 16 MiB.

        Returns:
            Its SHA-256, by which `attachment` reads it.

        Raises:
            NotFound: There is no such case.
        """
        digest = sha256(links.check_attachment(data)).hexdigest()
        return await self._session.write(
            _on_case("attach", id, partial(links.attach, data=data), digest=digest)
        )

    async def attachments(self, id: str) -> builtins.list[str]:
        """Lists the case's attachments.

        Args:
            id: The case's id.

        Returns:
            Their digests, oldest first.

        Raises:
            NotFound: There is no such case.
        """
        return await self._session.read(_on_case("attachments", id, links.attachments))

    async def attachment(self, id: str, digest: str) -> bytes:
        """Reads an attachment.

        Args:
            id: The case's id.
            digest: What `attach` returned.

        Returns:
            Its content.

        Raises:
            NotFound: There is no such case, or it has no such attachment.
        """
        check_name(digest, "the digest")
        return await self._session.read(
            _on_case("attachment", id, partial(links.attachment, digest=digest), digest=digest)
        )

    async def history(
        self, id: str, *, limit: int = 1000, after: str | None = None
    ) -> Page[LoggedEvent]:
        """Lists the events that an imported log gave the case.

        Args:
            id: The case's id.
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of them, by time.

        Raises:
            NotFound: There is no such case.
        """
        return await self._session.read(
            _on_case(
                "history",
                id,
                partial(links.history, limit=limit, after=after),
                limit=check_limit(limit),
                after=after,
            )
        )

    async def export(self, id: str) -> CaseFile:
        """Gathers a whole case, to carry it to another store.

        Args:
            id: The case's id.

        Returns:
            What `restore` takes. It names the case's runs, and does not include them.

        Raises:
            NotFound: There is no such case.
        """
        return await self._session.read(_on_case("export", id, files.export))

    async def restore(self, file: CaseFile) -> Case:
        """Imports a whole case, under its own id.

        Args:
            file: What `export` gave.

        Returns:
            The case.

        Raises:
            Conflict: Its id exists, or another case holds one of its keys.
            Invalid: The file contradicts itself.
        """
        file = codec.Shape(CaseFile).conform(file, "the case file")
        files.check(file)

        def work(tx: Transaction, scope: Scope) -> Case:
            files.restore(tx, scope, file)
            return store.read(tx, scope, file.case.id)

        return await self._session.write(
            Operation(
                "cases.restore",
                {"id": file.case.id},
                _RECORDS,
                work,
                lambda tenant: files.locks(tenant, file),
                quotes=_quoted,
            )
        )
