"""Accepts a Trust Task document, for the library and for HTTP: checks it and starts its run."""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from casework import codec
from casework.access.records import TokenScope
from casework.access.store import is_permitted
from casework.clock import SECOND
from casework.db import Transaction
from casework.engine.definitions.registry import Registry
from casework.errors import CaseworkError, Corrupt, Unavailable
from casework.inbox import content, documents, outcomes, store
from casework.inbox.documents import Document
from casework.inbox.once import Progress, once
from casework.inbox.records import ClaimState, Reply
from casework.inbox.replies import Code, Envelope, Refusal, Saved
from casework.inbox.store import Attempt, Entry, Key
from casework.runs import starting
from casework.runs.service import Looking
from casework.session import AppSession, Scope

logger = logging.getLogger("casework.inbox")

_SCOPE = "casework:document"
#: Ten minutes in which a document is accepted, and one for clocks that differ.
_KEEP_FOR = 11 * 60 * SECOND


@dataclass(frozen=True)
class Sender:
    """The sender that the transport authenticated. `permitted` is `None` if it did not check."""

    name: str | None
    permitted: bool | None = None


@dataclass(frozen=True)
class TrustTasks:
    session: AppSession
    registry: Registry
    runs: Looking
    identity: str | None

    async def accept(self, given: Any, sender: Sender, wait: int) -> Reply:
        scope, members = self.session.scope(), None
        try:
            with documents.malformed_if_invalid():
                is_text = isinstance(given, bytes | str)
                members = content.parse(given, "the document") if is_text else given
            return await self._admit(Document.read(members), sender, scope, wait)
        except Refusal as refused:
            refusal = refused
        except (Unavailable, Corrupt) as error:
            refusal = Refusal(Code.UNAVAILABLE, store.public_message(error))
        except CaseworkError as error:
            logger.error("a Trust Task document cannot be handled: %s", error)
            refusal = Refusal(Code.INTERNAL_ERROR, "the recipient is set up wrongly")
        envelope = Envelope.answering(members, self.identity)
        if sender.name is not None:  # the issuer that it names may never have asked
            envelope = replace(envelope, recipient=sender.name)
        return envelope.error(refusal, scope.now)

    async def _admit(self, document: Document, sender: Sender, scope: Scope, wait: int) -> Reply:
        workflow, payload = document.workflow(self.registry), document.members["payload"]
        with documents.malformed_if_invalid(), content.read_by_user_code("the payload"):
            launch = workflow.launch(payload if workflow.parameter or payload else None)
        document.check_time(scope.now)
        document.check_recipient(self.identity)
        author = document.author(sender.name, scope.now)
        await self._check_permission(author, sender)

        # Another server's clock may go on accepting the document a little longer.
        end = max(document.accepted_until + documents.SKEW, scope.now + _KEEP_FOR)
        start = starting.Start(scope, launch, by=author)
        attempt = Attempt(Key(scope.tenant, _SCOPE, document.id), document.digest, end, start.id)
        envelope = codec.dump(vars(Envelope.answering(document.members, self.identity)))

        async def begin(session: AppSession) -> None:
            await session.commit(lambda tx: starting.start_one(tx, start))

        started = Progress(envelope, [("run", start.id)], start.id)
        state, entry = await once(self.session, attempt, begin, lambda *_: started)
        if state is ClaimState.CONFLICT:
            raise Refusal(Code.ID_CONFLICT, "another document has been accepted under this id")
        if state is not ClaimState.FRESH and entry is not None:
            return _reply(entry)
        with suppress(CaseworkError):  # however the run ends, the entry says what to answer
            await self.runs.result(start.id, timeout=wait / SECOND)
        return await self.session.change(
            lambda tx, later: _first_reply(tx, attempt, start.id, envelope, later.now)
        )

    async def _check_permission(self, author: str, sender: Sender) -> None:
        permitted = sender.permitted
        if permitted is None:
            with store.failing_closed():
                permitted = await self.session.query(
                    lambda tx, scope: is_permitted(tx, scope, author, TokenScope.START)
                )
        if not permitted:
            raise Refusal(Code.PERMISSION_DENIED, "the sender has no token with the scope start")


def _first_reply(
    tx: Transaction, attempt: Attempt, run_id: str, envelope: bytes, now: int
) -> Reply:
    tx.lock_names([attempt.key.lock])
    outcome = outcomes.of(tx, attempt.key.tenant, run_id, envelope, "a response")
    if outcome is None:
        return Reply(202, None, run_id)
    # If the run failed without changing anything, the entry stays in flight. Then either an
    # operator retries the run, or the sender's repeat starts a new one, but never both.
    if not outcome.changed_nothing:
        entry = store.lock_entry(tx, attempt.key, now)
        if entry is not None and entry.holder == attempt.holder:
            return _reply(entry)
    return _saved_reply(outcome.response, run_id, "a response")


def _reply(entry: Entry) -> Reply:
    if entry.state == store.IN_FLIGHT:
        return Reply(202, None, entry.run_id)
    return _saved_reply(entry.response, entry.run_id, entry.name)


def _saved_reply(response: bytes | None, run_id: str | None, name: str) -> Reply:
    if response is None:
        return Reply(204, None, run_id)
    saved = Saved.load(response, name)
    return Reply(saved.status, json.loads(saved.body), run_id)
