"""Starts, events and writes that commit with a session. It needs the extra `sqlalchemy`."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import (
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    TypeVar,
    Unpack,
    overload,
)

from casework.api.app import App
from casework.engine.context import Context
from casework.errors import Invalid
from casework.extras import needs
from casework.integrations.appdb.connection import Connector, Result
from casework.integrations.appdb.database import AppDatabase, TransactionOptions, require_function
from casework.integrations.appdb.markers import without_first_parameter
from casework.integrations.appdb.outbox import SendOptions
from casework.names import Keys
from casework.runs.starting import StartOptions

with needs("sqlalchemy", "working with SQLAlchemy"):
    import sqlalchemy as sa
    from sqlalchemy import event, exc
    from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker
    from sqlalchemy.orm import Session, SessionTransaction, scoped_session, sessionmaker
    from sqlalchemy.util import await_only

__all__ = ["Database"]

P = ParamSpec("P")
T = TypeVar("T")
Given = TypeVar("Given")
#: What a method gives: `None`, or with async sessions something to await.
Done = TypeVar("Done")
Pending = Coroutine[Any, Any, None]
AnySession = Session | AsyncSession | scoped_session[Any] | async_scoped_session[Any]

_METADATA = sa.MetaData()
sa.Table(
    "casework_outbox",
    _METADATA,
    sa.Column("place", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("id", sa.String(64), nullable=False, unique=True),
    sa.Column("app", sa.String(100), nullable=False),
    sa.Column("request", sa.Text, nullable=False),
)
sa.Table(
    "casework_transactions",
    _METADATA,
    sa.Column("id", sa.String(64), primary_key=True),
    sa.Column("app", sa.String(100), nullable=False),
    sa.Column("committed", sa.Integer, nullable=False),
    sa.Column("shut_out", sa.Integer, nullable=False),
    sa.Column("result", sa.Text),
    sa.Column("tenant", sa.Text),
    sa.Column("run_id", sa.String(64), index=True),
    sa.Column("call_id", sa.BigInteger),
)


class TransactionDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]], /
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[Any, P], T], /
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...


class Database(AppDatabase, Generic[Done]):
    """The application's own database, which need not be casework's store.

    With async sessions, `create_tables`, `start` and `send` are awaited.

    Args:
        app: The app whose workflows it starts. Its workers look after the two tables.
        sessions: A `sessionmaker` or an `async_sessionmaker` that is bound to an engine.
        name: Tells this app's rows from those of another app with another store, if they share the
            database.

    Attributes:
        metadata: The two tables, for Alembic.

    Raises:
        Invalid: `sessions` is neither of those.
    """

    metadata: sa.MetaData = _METADATA

    @overload
    def __init__(
        self: "Database[None]",
        app: App,
        sessions: sessionmaker[Any] | scoped_session[Any],
        *,
        name: str = "default",
    ) -> None: ...
    @overload
    def __init__(
        self: "Database[Pending]",
        app: App,
        sessions: async_sessionmaker[Any] | async_scoped_session[Any],
        *,
        name: str = "default",
    ) -> None: ...
    def __init__(self, app: App, sessions: Any, *, name: str = "default") -> None:
        sessions = getattr(sessions, "session_factory", sessions)
        if not isinstance(sessions, sessionmaker | async_sessionmaker):
            given = type(sessions).__name__
            raise Invalid(f"Database takes a sessionmaker or an async_sessionmaker, not {given}")
        self._is_async = isinstance(sessions, async_sessionmaker)
        super().__init__(app, (_Async if self._is_async else _Blocking)(sessions), name)

    def create_tables(self) -> Done:
        """Creates `casework_outbox` and `casework_transactions`, unless they exist.

        Returns:
            Nothing.
        """

        def create() -> None:
            with self._connector.begin() as session:
                self.metadata.create_all(session.connection())

        done: Any = self._connector.run(create) if self._is_async else create()  # type: ignore[func-returns-value]
        return done  # type: ignore[no-any-return]

    @overload
    def start(
        self,
        session: AnySession,
        workflow: Callable[[Context], Coroutine[Any, Any, Any]],
        input: None = None,
        **options: Unpack[StartOptions],
    ) -> Done: ...
    @overload
    def start(
        self,
        session: AnySession,
        workflow: Callable[[Context, Given], Coroutine[Any, Any, Any]],
        input: Given,
        **options: Unpack[StartOptions],
    ) -> Done: ...
    @overload
    def start(
        self, session: AnySession, workflow: str, input: Any = None, **options: Unpack[StartOptions]
    ) -> Done: ...
    def start(
        self,
        session: AnySession,
        workflow: Callable[..., Any] | str,
        input: Any = None,
        **options: Unpack[StartOptions],
    ) -> Any:
        """Starts a run if, and only if, the session commits.

        A refusal that shows only after the commit, such as a key that has another input, becomes a
        dead letter.

        Args:
            session: The session whose transaction decides.
            workflow: The workflow, its name, or the name of a published graph.
            input: Its input, if it takes one.
            **options: Those of `app.start`. Give a `key` to find the run by.

        Returns:
            Nothing, since there is no run yet.

        Raises:
            Invalid: The input does not fit the workflow's annotation, or an option is malformed.
            NotFound: There is no such workflow.
        """
        return self._add(session, lambda own: self._outbox.start(own, workflow, input, {**options}))

    def send(
        self,
        session: AnySession,
        kind: str,
        keys: Keys | None = None,
        payload: Any = None,
        **options: Unpack[SendOptions],
    ) -> Done:
        """Sends an event if, and only if, the session commits.

        Args:
            session: The session whose transaction decides.
            kind: What happened, such as `"claim.filed"`.
            keys: Business keys that waits are matched by.
            payload: Any storable value.
            **options: Those of `app.events.send`.

        Returns:
            Nothing, since there is no event yet.

        Raises:
            Invalid: The payload cannot be stored, or an option is malformed.
        """
        done: Done = self._add(
            session, lambda own: self._outbox.send(own, kind, keys, payload, {**options})
        )
        return done

    def _add(self, session: Any, add: Callable[[Session], str]) -> Any:
        if isinstance(session, scoped_session | async_scoped_session):
            session = session()
        wanted = AsyncSession if self._is_async else Session
        if not isinstance(session, wanted):
            given = type(session).__name__
            raise Invalid(f"the first argument must be the {wanted.__name__}, not {given}")

        def work(own: Session) -> None:
            row_id = add(own)
            if self._connector not in own.info:
                own.info[self._connector] = _AfterCommit(own, self._outbox.move_committed)
            own.info[self._connector].ids.append(row_id)

        return session.run_sync(work) if isinstance(session, AsyncSession) else work(session)

    @overload
    def transaction(
        self, function: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]], /
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def transaction(
        self, function: Callable[Concatenate[Any, P], T], /
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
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

        It gets a session first, and must not commit it. If it raises, all is rolled back and the
        workflow gets the exception. After a crash, a deadlock or an outage it runs again, so it
        must change nothing but this database.

        Args:
            function: A `def`, or an `async def` with async sessions. Leave it out to give options.
            name: What the journal calls it, by default the function's name.
            **options: `timeout`, `locks` and `approval` as for an effect, and `retry_for`, which
                is a year by default.

        Returns:
            A function without the first parameter, which only workflow code may await.

        Raises:
            Invalid: The function does not suit the sessions, or an option is malformed.
            Conflict: Another function has the name.
        """
        register = self._app._call_decorator(None, name, **self._effect_options(options))

        def decorate(function: Callable[..., Any]) -> Any:
            require_function(function)
            if inspect.iscoroutinefunction(function) != self._is_async:
                kind = "an `async def`" if self._is_async else "a plain `def`"
                raise Invalid(f"with these sessions, {function.__name__} must be {kind}")
            return self._markers.declare(function, without_first_parameter(function), register)

        return decorate if function is None else decorate(function)


class _AfterCommit:
    """Moves a session's rows once it has given its connection back, or a full pool would hang."""

    def __init__(self, session: Session, move: Callable[[list[str]], None]) -> None:
        self.ids: list[str] = []
        self._move, self._has_committed = move, False
        event.listen(session, "after_commit", self._on_commit)
        event.listen(session, "after_transaction_end", self._on_end)

    def _on_commit(self, session: Session) -> None:
        self._has_committed = not session.in_nested_transaction()

    def _on_end(self, session: Session, transaction: SessionTransaction) -> None:
        if transaction.parent is None:
            ids, self.ids = self.ids if self._has_committed else [], []
            self._has_committed = False
            self._move(ids)


def _begin_first(connection: sa.Connection, name: str | None) -> None:
    """`sqlite3` begins only at a write, and releasing a savepoint from before that would commit."""
    if connection.dialect.name == "sqlite":
        raw: Any = connection.connection.driver_connection
        autocommits = raw.isolation_level is None or getattr(raw, "autocommit", None) is True
        if not (raw.in_transaction or autocommits):
            connection.exec_driver_sql("BEGIN")


class _Blocking(Connector):
    duplicate = exc.IntegrityError
    passing: tuple[type[Exception], ...] = (exc.DBAPIError, exc.TimeoutError)

    def __init__(self, sessions: Any) -> None:
        self._sessions = sessions
        bind = sessions.kw.get("bind")
        engine = getattr(bind, "sync_engine", bind) or sa.Engine  # it may be bound later
        if not event.contains(engine, "savepoint", _begin_first):
            event.listen(engine, "savepoint", _begin_first)

    def _session(self) -> Session:
        session: Session = self._sessions()
        return session

    @contextmanager
    def begin(self) -> Iterator[Session]:
        with self._session() as session, session.begin():
            try:
                session.connection()
            except OSError as error:  # asyncpg's, which SQLAlchemy passes on as they are
                raise exc.OperationalError(None, None, error) from error
            yield session

    def execute(self, handle: Session, sql: str, **values: Any) -> Result:
        connection = handle.connection()
        if connection._is_autocommit_isolation():
            raise Invalid("this session is in AUTOCOMMIT mode, so it has no transaction to join")
        result = connection.execute(sa.text(sql), values)
        return Result(result.all(), 0) if result.returns_rows else Result((), result.rowcount)

    def call(self, handle: Session, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        def refuse(connection: sa.Connection) -> None:
            connection.connection.rollback()  # SQLAlchemy takes a failed commit to have done so
            raise Invalid(
                f"the transaction {function.__name__} must not commit: casework does that when"
                " it returns. Use session.flush() to get an id"
            )

        connection = handle.connection()
        event.listen(connection, "commit", refuse)
        try:
            result = self._call(handle, function, args, kwargs)
        finally:
            event.remove(connection, "commit", refuse)
        if not connection.in_transaction():
            problem = f"the transaction {function.__name__} rolled back or closed its session"
            raise Invalid(f"{problem}: raise an error instead, or use session.begin_nested()")
        handle.flush()
        return result

    def _call(self, session: Session, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return function(session, *args, **kwargs)

    def is_disconnection(self, error: BaseException) -> bool:
        lost = exc.OperationalError | exc.InterfaceError | exc.TimeoutError
        return isinstance(error, lost) or bool(getattr(error, "connection_invalidated", False))


class _Async(_Blocking):
    def _session(self) -> Session:
        outer: AsyncSession = self._sessions()
        outer.info[_Async] = outer
        return outer.sync_session

    def _call(self, session: Session, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return await_only(function(session.info[_Async], *args, **kwargs))

    def wait(self, awaitable: Awaitable[T]) -> T:
        return await_only(awaitable)

    async def run(self, work: Callable[[], T]) -> T:
        return await AsyncSession().run_sync(lambda _: work())
