"""`app.inbox`: claims of request ids, Trust Task documents, and the registration of webhooks."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from casework import codec
from casework.clock import Duration, from_datetime, from_duration
from casework.db import Transaction
from casework.engine.definitions.registry import Registry
from casework.erasure.responses import Quote
from casework.errors import CaseworkError, Conflict, Invalid
from casework.inbox import content as contents
from casework.inbox import expiry, store
from casework.inbox.records import Claim, ClaimState, Reply
from casework.inbox.store import Attempt, Key
from casework.inbox.trust_tasks import Sender, TrustTasks
from casework.inbox.webhooks import Endpoint, Scheme
from casework.names import Keys, check_name, check_optional_name
from casework.runs.service import Looking
from casework.session import AppSession

logger = logging.getLogger("casework.inbox")

_BUILT_IN = "casework:"


class Inbox:
    """Remembers which requests were accepted, so that a retry or a replay does no work twice."""

    def __init__(
        self, session: AppSession, registry: Registry, runs: Looking, identity: str | None
    ) -> None:
        self._session, self._registry = session, registry
        self._documents = TrustTasks(session, registry, runs, identity)

    async def claim(
        self,
        id: str,
        content: Any,
        *,
        scope: str = "default",
        keep_for: Duration = timedelta(days=30),
        at: datetime | None = None,
    ) -> Claim:
        """Claims an id for some JSON content. Check the request first, and do the work if `fresh`.

        Args:
            id: The sender's id for the request.
            content: What was asked, as JSON data. Only a digest of it is stored.
            scope: The endpoint or queue that the id belongs to.
            keep_for: How long the id is remembered. It should cover all the time in which the
                request could come again.
            at: The time to go by, in place of the app's clock.

        Returns:
            The claim. A fresh one must be completed or released.

        Raises:
            Invalid: The content is not JSON data, or another argument is malformed.
            Unavailable: The claim could not be recorded, so do no work.
        """
        acting = self._session.scope()
        now = acting.now if at is None else from_datetime(at, "at")
        attempt = Attempt(
            Key(acting.tenant, check_name(scope, "the scope"), check_name(id, "the id")),
            contents.digest(content, "the content"),
            now + from_duration(keep_for, "keep_for", allow_zero=False),
        )
        quotes: list[Quote] = [("run", acting.caller)] if acting.caller else []

        def work(tx: Transaction) -> store.Entry:
            return store.lock_entry(tx, attempt.key, now) or store.put(
                tx, attempt, store.IN_FLIGHT, quotes
            )

        with store.failing_closed():
            entry = await self._session.commit(work)
            if entry.holder == attempt.holder:
                handle = _ClaimHandle(self._session, attempt, now - acting.now)
                return Claim(id, scope, ClaimState.FRESH, _handle=handle)
            if (state := entry.state_for(attempt.digest)) is not ClaimState.DUPLICATE:
                return Claim(id, scope, state)
            return Claim(id, scope, state, response=entry.saved, erased=entry.state == store.ERASED)

    async def release(self, id: str, *, scope: str = "default") -> bool:
        """Frees the id of a claim whose handler has died, so that the request can come again.

        Make sure first that the handler is gone, and that its work did not happen.

        Args:
            id: The id that was claimed.
            scope: The scope that it was claimed in.

        Returns:
            Whether it was in flight, and is now free. A completed claim is never released.

        Raises:
            Invalid: The scope is one of casework's own, which free their ids themselves.
            Unavailable: The store cannot be used.
        """
        key = Key(self._session.tenant(), check_name(scope, "the scope"), check_name(id, "the id"))
        if scope.startswith(_BUILT_IN):
            raise Invalid(f"the scope {scope!r} is a built-in door's, which frees its own ids")
        return await self._session.change(lambda tx, acting: store.release(tx, key, acting.now))

    async def accept(
        self, document: Any, *, sender: str | None = None, wait: Duration = 30
    ) -> Reply:
        """Checks a Trust Task document, and runs its workflow once.

        Args:
            document: JSON text or a dict.
            sender: Who the transport has shown the sender to be. Without one, the document needs a
                proof. Either way that name needs a token with the scope `start`.
            wait: How long to wait for the run. After that the reply is 202, and the run goes on.

        Returns:
            The reply to send. A refusal is a reply too, and is not raised.
        """
        who = Sender(check_optional_name(sender, "the sender"))
        return await self._documents.accept(document, who, from_duration(wait, "wait"))

    async def sweep(self, *, at: datetime | None = None) -> int:
        """Frees the space of expired entries, as workers do.

        Args:
            at: The instant to take as now, in place of the clock's.

        Returns:
            How many there were.
        """
        acting = self._session.scope()
        now = acting.now if at is None else from_datetime(at, "at")
        return await expiry.sweep(self._session.database, lambda: now, acting.tenant)

    def webhook(
        self,
        name: str,
        secrets: str | Iterable[str],
        *,
        scheme: Scheme = "standard",
        kind: str | None = None,
        keys: Callable[[Any], Keys] | None = None,
        subject: Callable[[Any], str | None] | None = None,
    ) -> None:
        """Has the HTTP API turn signed webhooks into this tenant's events.

        Args:
            name: The endpoint's name, as in `/v1/webhooks/{name}`.
            secrets: The shared secret, or several, of which any may sign.
            scheme: How the sender signs: `"standard"` for Standard Webhooks and Svix, `"stripe"` or
                `"github"`.
            kind: The events' kind. By default the body's `type`, GitHub's event and action, or else
                the name.
            keys: Gives an event's business keys from the body.
            subject: Gives whom it is about from the body.

        Raises:
            Conflict: A webhook with this name is already registered.
            Invalid: A secret is malformed.
        """
        endpoint = Endpoint.of(name, self._session.tenant(), scheme, secrets, kind, keys, subject)
        if self._registry.webhooks.setdefault(name, endpoint) is not endpoint:
            raise Conflict(f"a webhook named {name!r} is already registered", name=name)


@dataclass(frozen=True)
class _ClaimHandle:
    session: AppSession
    attempt: Attempt
    #: The claim's `at` minus the clock's time, which later calls add to the clock.
    offset: int

    async def complete(self, response: Any, at: datetime | None) -> bool | None:
        attempt, saved, now = (
            self.attempt,
            codec.store(response, None, "the response"),
            self._now(at),
        )
        try:
            return await self.session.commit(lambda tx: store.complete(tx, attempt, now, saved))
        except CaseworkError as cause:  # raising would make the sender repeat finished work
            logger.error(
                "the work for %r in scope %r is done, but its response may not be saved, so the id"
                " may stay in flight. Do not release it. The cause: %s",
                *(attempt.key.id, attempt.key.scope, cause),
            )
            return None

    async def release(self, at: datetime | None) -> bool:
        attempt, now = self.attempt, self._now(at)
        with store.failing_closed():
            return await self.session.commit(
                lambda tx: store.release(tx, attempt.key, now, attempt.holder)
            )

    def _now(self, at: datetime | None) -> int:
        return self.session.scope().now + self.offset if at is None else from_datetime(at, "at")
