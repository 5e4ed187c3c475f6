"""`ctx.on_update`: handlers of requests to a live run, and the call that gives their replies."""

import inspect
from asyncio import CancelledError
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from casework import codec
from casework.codec.secrets import masked
from casework.db import Transaction
from casework.engine.core.instance import Restarting, WorkflowInstance
from casework.engine.core.requests import Request, described, fitted, with_fitted
from casework.engine.core.turns import Action
from casework.errors import Invalid, NotFound
from casework.journal.ledger import Ledger
from casework.journal.records import CallKind, Record, Requested, Succeeded
from casework.journal.rows import RunRow
from casework.names import check_name, storable
from casework.runs import updates


class ReplyRequest(Request):
    """The reply is no part of its identity, so rewording it strands no run."""

    kind = CallKind.UPDATE
    shields = True
    keeps_worker = True

    def __init__(self, update: Requested, error: str | None, reply: bytes) -> None:
        super().__init__(*described(update.name, {"id": update.update, "error": error}))
        self._id, self._error, self._reply = update.update, error, reply
        self._argument = codec.parse(update.body, "an update")["argument"]

    def payload(self) -> dict[str, Any]:
        return {"arguments": self.arguments | {"argument": self._argument}}

    def action(self, call: int, state: Ledger) -> Action:
        def answer(tx: Transaction, row: RunRow, now: int) -> Record:
            updates.answer(tx, row, self._id, self._error, self._reply)
            return Succeeded(now, call, self._reply)

        return answer

    def outcome(self, call: Any, ending: Any) -> tuple[None, None]:
        return None, None


class Handler:
    def __init__(self, function: Callable[..., Any], nearby: Mapping[str, Any]) -> None:
        self.name = check_name(getattr(function, "__name__", ""), "the update's name")
        parameters = list(inspect.signature(function).parameters.values())
        if len(parameters) > 1 or any(p.kind > p.POSITIONAL_OR_KEYWORD for p in parameters):
            raise Invalid(f"the update {self.name} must take at most one argument")
        self._function, self._parameter = function, next(iter(parameters), None)
        self._returns = codec.Shape.of(function, "return", nearby)
        self._takes = codec.ANY
        if self._parameter:
            self._takes = codec.Shape.of(function, self._parameter.name, nearby)

    def fit(self, update: Requested) -> Requested:
        return with_fitted(update, "argument", self._takes)

    async def reply_to(self, update: Requested) -> bytes:
        body, parameter = codec.parse(update.body, "an update"), self._parameter
        if body["argument"] is None and (not parameter or parameter.default is not parameter.empty):
            reply = self._function()
        elif parameter is None:
            raise Invalid(f"the update {self.name} takes no argument")
        else:
            reply = self._function(fitted(body, "argument", self._takes, "the update's argument"))
        reply = await reply if inspect.isawaitable(reply) else reply
        return codec.store(reply, self._returns, f"the reply of {self.name}")


async def handle(instance: WorkflowInstance, update: Requested) -> None:
    error, handler = None, instance.handlers.get(update.name)
    try:
        if handler is None or update.unhandled:
            raise NotFound(f"the run has no handler for the update {update.name!r} at this point")
        reply = await handler.reply_to(update)
    except (Exception, BaseExceptionGroup, SystemExit, CancelledError, Restarting) as raised:
        message = str(raised)
        if isinstance(raised, Restarting):
            raised, message = Invalid(), "a handler cannot restart its run: let the workflow do so"
        error, reply = type(raised).__name__, codec.dump(masked(storable(message)))
    while not instance.dropped:
        with suppress(CancelledError):  # the handler has done its work, so its reply is owed
            await instance.make(ReplyRequest(update, error, reply))
            return
