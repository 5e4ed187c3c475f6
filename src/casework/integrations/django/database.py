"""`Database` for Django."""

import asyncio
import inspect
import re
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from asgiref.sync import SyncToAsync
from django import db
from django.db import transaction

from casework.api.app import App
from casework.engine.context import Context
from casework.errors import Invalid
from casework.integrations.appdb.connection import Connector, Result
from casework.integrations.appdb.database import AppDatabase, TransactionOptions, require_function
from casework.integrations.appdb.outbox import SendOptions
from casework.integrations.django import atomic
from casework.names import Keys, check_name
from casework.runs.starting import StartOptions

P = ParamSpec("P")
T = TypeVar("T")
Given = TypeVar("Given")

#: The apps that have a `Database`, for `manage.py casework`.
APPS: list[App] = []


class TransactionDecorator(Protocol):
    def __call__(self, function: Callable[P, T], /) -> Callable[P, Coroutine[Any, Any, T]]: ...


class Database(AppDatabase):
    """One of Django's databases, which need not be casework's store.

    From now on, `app.start` and `app.events.send` are refused inside an `atomic` block of that
    database, and workers close stale connections around each call, as Django does for a request.

    Args:
        app: The app whose workflows it starts. Its workers look after the two tables.
        using: The database's alias.
        name: Tells this app's rows from those of another app with another store, if they share the
            database.

    Raises:
        Invalid: An argument is malformed.
    """

    def __init__(self, app: App, *, using: str = "default", name: str = "default") -> None:
        self._using = check_name(using, "using")
        super().__init__(app, _Django(using), name)
        atomic.install()
        app._registry.vetoes.append(self._refuse_inside_atomic)
        if app not in APPS:
            APPS.append(app)
            app.around(_fresh_connections)

    def _refuse_inside_atomic(self, action: str) -> None:
        if atomic.is_open(self._using):
            given = "app.start" if action == "start" else "app.events.send"
            raise Invalid(
                f"{given} inside an atomic block would happen even if the block were rolled back:"
                f" call {action}(...) of your casework.integrations.django.Database instead"
            )

    @overload
    def start(
        self,
        workflow: Callable[[Context], Coroutine[Any, Any, Any]],
        input: None = None,
        **options: Unpack[StartOptions],
    ) -> None: ...
    @overload
    def start(
        self,
        workflow: Callable[[Context, Given], Coroutine[Any, Any, Any]],
        input: Given,
        **options: Unpack[StartOptions],
    ) -> None: ...
    @overload
    def start(self, workflow: str, input: Any = None, **options: Unpack[StartOptions]) -> None: ...
    def start(
        self, workflow: Callable[..., Any] | str, input: Any = None, **options: Unpack[StartOptions]
    ) -> None:
        """Starts a run if, and only if, the open transaction commits. With none open, at once.

        A refusal that shows only after the commit, such as a key that has another input, becomes a
        dead letter.

        Args:
            workflow: The workflow, its name, or the name of a published graph.
            input: Its input, if it takes one.
            **options: Those of `app.start`. Give a `key` to find the run by.

        Raises:
            Invalid: The input does not fit the workflow's annotation, or an option is malformed.
            NotFound: There is no such workflow.
        """
        self._move_on_commit(self._outbox.start(None, workflow, input, {**options}))

    def send(
        self,
        kind: str,
        keys: Keys | None = None,
        payload: Any = None,
        **options: Unpack[SendOptions],
    ) -> None:
        """Sends an event if, and only if, the open transaction commits. With none open, at once.

        Args:
            kind: What happened, such as `"claim.filed"`.
            keys: Business keys that waits are matched by.
            payload: Any storable value.
            **options: Those of `app.events.send`.

        Raises:
            Invalid: The payload cannot be stored, or an option is malformed.
        """
        self._move_on_commit(self._outbox.send(None, kind, keys, payload, {**options}))

    def _move_on_commit(self, row_id: str) -> None:
        connection = db.connections[self._using]
        # Under manual transaction management Django has no hook, so a worker moves the row.
        if connection.in_atomic_block or connection.get_autocommit():
            # The first hook to run takes them all, so they keep their order and wait only once.
            added = vars(connection).setdefault("_casework_rows", {})
            added.setdefault(self._connector, []).append(row_id)
            connection.on_commit(
                lambda: self._outbox.move_committed(added.pop(self._connector, []))
            )

    @overload
    def transaction(self, function: Callable[P, T], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def transaction(
        self, /, *, name: str | None = None, **options: Unpack[TransactionOptions]
    ) -> TransactionDecorator: ...
    def transaction(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        **options: Unpack[TransactionOptions],
    ) -> Any:
        """Marks a function whose writes to this database commit exactly once for each call.

        It runs inside `atomic`. If it raises, all is rolled back and the workflow gets the
        exception. After a crash, a deadlock or an outage it runs again, so it must change nothing
        but this database.

        Args:
            function: A plain `def`. Leave it out to give options.
            name: What the journal calls it, by default the function's name.
            **options: `timeout`, `locks` and `approval` as for an effect, and `retry_for`, which
                is a year by default.

        Returns:
            A function with the same parameters, which only workflow code may await.

        Raises:
            Invalid: The function is an `async def`, or an option is malformed.
            Conflict: Another function has the name.
        """
        register = self._app._call_decorator(None, name, **self._effect_options(options))

        def decorate(function: Callable[..., Any]) -> Any:
            require_function(function)
            if inspect.iscoroutinefunction(function):
                raise Invalid(f"{function.__name__} must be a plain `def`: `atomic` is not async")
            return self._markers.declare(function, inspect.signature(function), register)

        return decorate if function is None else decorate(function)


def _fresh_connections(call: object) -> Iterator[None]:
    _close_old_connections()
    try:
        yield
    finally:
        _close_old_connections()


def _close_old_connections() -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        db.close_old_connections()
    else:  # the async ORM works in this one thread, in the order of arrival
        SyncToAsync.single_thread_executor.submit(db.close_old_connections)


class _Django(Connector):
    duplicate = db.IntegrityError
    passing = (db.Error,)

    def __init__(self, using: str) -> None:
        self._using = using

    @contextmanager
    def begin(self) -> Iterator[None]:
        connection = db.connections[self._using]
        if not connection.in_atomic_block and connection.errors_occurred:
            connection.close_if_unusable_or_obsolete()
        with transaction.atomic(self._using):
            yield

    def execute(self, handle: None, sql: str, **values: Any) -> Result:
        names = re.findall(r":(\w+)", sql)
        with db.connections[self._using].cursor() as cursor:
            cursor.execute(re.sub(r":\w+", "%s", sql), [values[name] for name in names])
            return Result(cursor.fetchall() if cursor.description else (), cursor.rowcount)

    def call(self, handle: None, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def run(self, work: Callable[[], T]) -> T:
        def then_close() -> T:
            try:
                return work()
            finally:  # the loop's threads outlive the worker
                db.connections[self._using].close()

        return await asyncio.to_thread(then_close)

    def is_disconnection(self, error: BaseException) -> bool:
        return isinstance(error, db.OperationalError | db.InterfaceError)
