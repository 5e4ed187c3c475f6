"""A `transaction`: an effect whose writes commit together with a marker, under the call's key.

An attempt writes its marker first, so two attempts take turns and only one commits. A check that
finds none writes one that shuts out the attempts so far, so "not landed" stays true even if a
frozen worker wakes up. Markers are never deleted.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from casework import codec
from casework.api.app import App
from casework.db import Transaction
from casework.engine.definitions.functions import CallDefinition, Landed, NotLanded
from casework.engine.worker.current import CurrentCall, current_call
from casework.errors import CaseworkError, Corrupt, Forgotten, Invalid, NotFound, Unavailable
from casework.integrations.appdb import sealing
from casework.integrations.appdb.connection import Connector
from casework.integrations.appdb.moves import is_copy
from casework.journal import ledger, rows
from casework.journal.records import Cause

_PAGE = 100
_INSERT = (
    "INSERT INTO casework_transactions (id, app, committed, shut_out)"
    " VALUES (:id, :app, :committed, :shut_out)"
)


class _TryAgain(Unavailable):
    """The attempt has certainly not committed, and another one may."""


class _MayHaveCommitted(Unavailable):
    pass


@dataclass
class TransactionDefinition(CallDefinition):
    def meaning(self, error: BaseException) -> Cause | None:
        if isinstance(error, _MayHaveCommitted):
            return None
        return Cause.ERROR if isinstance(error, _TryAgain) else Cause.REFUSED


def without_first_parameter(function: Callable[..., Any]) -> inspect.Signature:
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    if not parameters or parameters[0].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
        raise Invalid(f"the transaction {function.__name__} must take the session first")
    return signature.replace(parameters=parameters[1:])


class Markers:
    def __init__(self, app: App, connector: Connector, name: str) -> None:
        self._app, self._connector, self._name = app, connector, name

    def declare(
        self,
        function: Callable[..., Any],
        signature: inspect.Signature,
        register: Callable[[Callable[..., Any]], Any],
    ) -> Any:
        """`register` declares a function as the effect, and gives what workflows call."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise Invalid(f"{function.__name__} is a generator: a transaction returns its result")
        is_async = inspect.iscoroutinefunction(function)

        def in_its_manner(work: Callable[..., Any]) -> Callable[..., Any]:
            async def awaited(*args: Any, **kwargs: Any) -> Any:
                return await self._connector.run(functools.partial(work, *args, **kwargs))

            return awaited if is_async else work

        def attempt(*args: Any, **kwargs: Any) -> Any:
            return self._attempt(definition, function, args, kwargs)

        def check(*args: Any, **kwargs: Any) -> Any:
            return self._check(definition, current_call())

        body = functools.wraps(function)(in_its_manner(attempt))
        vars(body)["__signature__"] = signature
        decorated = register(body)
        definition = self._app._registry.call(decorated)
        definition.check = in_its_manner(check)
        return decorated

    def _attempt(
        self, definition: CallDefinition, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        connector, call, is_committing = self._connector, current_call(), False
        try:
            with connector.begin() as handle:
                if earlier := self._take(handle, definition, call):
                    return earlier.result
                result = connector.call(handle, function, args, kwargs)
                self._keep(handle, definition, call, result)
                is_committing = True
        except Exception as error:
            # The reply to the commit may have been lost, or a hook may have raised after it.
            if is_committing:
                try:
                    answer = self._check(definition, call)
                except Exception:
                    raise _MayHaveCommitted(f"the commit of {definition.name} failed") from error
                if isinstance(answer, Landed):
                    return answer.result
            if connector.will_pass(error):
                problem = f"the application's database raised {type(error).__name__}"
                raise _TryAgain(problem) from error
            raise
        return result

    def _take(
        self, handle: Any, definition: CallDefinition, call: CurrentCall
    ) -> Landed[Any] | None:
        """Holds the marker until the transaction ends, unless an earlier attempt has committed."""
        execute = functools.partial(self._connector.execute, handle, id=call.key)
        sql = "UPDATE casework_transactions SET committed = 1 WHERE id = :id AND committed = 0"
        if execute(f"{sql} AND shut_out < :attempt", attempt=call.attempt).changed:
            return None
        if landed := self._landed(handle, definition, call):
            return landed
        try:
            execute(_INSERT, app=self._name, committed=1, shut_out=0)
        except self._connector.duplicate:
            raise _MayHaveCommitted("another attempt, or a check, came first") from None
        return None

    def _keep(
        self, handle: Any, definition: CallDefinition, call: CurrentCall, result: Any
    ) -> None:
        stored = codec.store(result, definition.returns, f"the result of {definition.name}")
        kept = self._connector.execute(
            handle,
            "UPDATE casework_transactions SET result = :result, tenant = :tenant, run_id = :run_id,"
            " call_id = :call_id WHERE id = :id AND committed = 1",
            id=call.key,
            result=stored.decode() if result is None else self._sealed(stored.decode(), call),
            tenant=call.tenant,
            # Only a result with content has to be removed later.
            run_id=None if result is None else call.run_id,
            call_id=call._origin.call,
        )
        if not kept.changed:
            raise Invalid(f"the transaction {definition.name} rolled back: raise an error instead")

    def _sealed(self, result: str, call: CurrentCall) -> str:
        if not (database := self._app._database).keys:
            return result
        try:
            key = self._connector.wait(sealing.key_of_run(database, call.tenant, call.run_id))
        except Unavailable as error:
            raise _TryAgain(str(error)) from error
        return sealing.seal(key, result, call.key)

    def _landed(
        self, handle: Any, definition: CallDefinition, call: CurrentCall
    ) -> Landed[Any] | None:
        sql = "SELECT result FROM casework_transactions WHERE id = :id AND committed = 1"
        for (stored,) in self._connector.execute(handle, sql, id=call.key).rows:
            what = f"the result of {definition.name}"
            if stored is None:  # casework's store has gone back to before it had the result
                raise _MayHaveCommitted(
                    f"{definition.name} has committed, but its result is no longer kept:"
                    " repair it as succeeded"
                )
            if sealing.is_sealed(stored):
                try:
                    _, stored = self._connector.wait(
                        sealing.unseal(self._app._database, stored, call.key)
                    )
                except CaseworkError as error:  # which must not pass for the function's own
                    raise _MayHaveCommitted(f"{what} cannot be read: {error}") from error
            return Landed(codec.decode(codec.parse(stored, what), definition.returns, what))
        return None

    def _check(self, definition: CallDefinition, call: CurrentCall) -> Landed[Any] | NotLanded:
        sql = (
            "UPDATE casework_transactions SET shut_out = CASE WHEN shut_out < :shut_out"
            " THEN :shut_out ELSE shut_out END WHERE id = :id AND committed = 0"
        )
        values = {"id": call.key, "shut_out": call.attempt}

        def look() -> Landed[Any] | NotLanded:
            with self._connector.begin() as handle:
                if not self._connector.execute(handle, sql, **values).changed:
                    if landed := self._landed(handle, definition, call):
                        return landed
                    self._connector.execute(handle, _INSERT, app=self._name, committed=0, **values)
            return NotLanded()

        with suppress(self._connector.duplicate):  # an attempt committed while this waited for it
            return look()
        return look()

    def sweep(self) -> None:
        """Removes the results that a journal has, since erasure does not reach them here."""
        connector, after = self._connector, ""
        sql = (
            "SELECT id, tenant, run_id, call_id FROM casework_transactions"
            f" WHERE run_id >= :after AND app = :app ORDER BY run_id, id LIMIT {_PAGE}"
        )
        while True:
            with connector.begin() as handle:
                found = connector.execute(handle, sql, app=self._name, after=after).rows
            done = connector.wait(self._recorded(found)) if found else []
            if done:
                with connector.begin() as handle:
                    clear = "UPDATE casework_transactions SET result = NULL, run_id = NULL"
                    for key in done:
                        connector.execute(handle, f"{clear} WHERE id = :id", id=key)
            if len(found) < _PAGE or (not done and found[-1][2] == after):
                return
            after = found[-1][2]

    async def _recorded(self, markers: Sequence[Any]) -> list[str]:
        def read(tx: Transaction) -> list[str]:
            open_calls = functools.cache(functools.partial(_open_calls, tx))
            return [
                key
                for key, tenant, run_id, call in markers
                if (still := open_calls(tenant, run_id)) is not None and call not in still
            ]

        return await self._app._database.read(read)


def _open_calls(tx: Transaction, tenant: str, run_id: str) -> set[int] | None:
    """The calls that may yet ask for their results. `None` if this store cannot tell."""
    if is_copy(tx, tenant):
        return None
    try:
        state, _ = ledger.load(tx, rows.get(tx, tenant, run_id), payloads=False)
    except (NotFound, Forgotten):
        return set()
    except Corrupt:
        return None
    return {number for number, call in state.calls.items() if not call.ending}
