"""An application with a table of its own, once for each library, behind one blocking interface."""

import asyncio
from contextlib import contextmanager
from urllib.parse import parse_qsl, unquote, urlsplit

from support import connect, is_postgres

KINDS = ["sqlalchemy", "async", "django"]


class Rollback(Exception):
    pass


def shop_of(kind, app, url, **options):
    return {"sqlalchemy": Blocking, "async": Async, "django": Django}[kind](app, url, **options)


class Shop:
    """`request(work)` gives `work` a handle with `write`, `start`, `send` and `savepoint`."""

    def query(self, statement):
        with connect(self.url) as connection:
            if is_postgres(self.url):
                connection.execute("SET search_path = public")
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def rows(self):
        return [name for (name,) in self.query("SELECT name FROM entries ORDER BY name")]

    def outbox(self):
        return self.query("SELECT id FROM casework_outbox")

    async def set_up(self):
        self.query("CREATE TABLE entries (name TEXT)")
        await self.create_tables()

    async def close(self):
        pass


class SessionHandle:
    def __init__(self, shop, session, given=None, wait=lambda done: done):
        self.session, self._database, self._given, self._wait = session, shop.database, given, wait

    def write(self, name):
        from sqlalchemy import text

        self.session.execute(text("INSERT INTO entries VALUES (:name)"), {"name": name})

    def start(self, *args, **options):
        self._wait(self._database.start(self._given or self.session, *args, **options))

    def send(self, *args, **options):
        self._wait(self._database.send(self._given or self.session, *args, **options))

    def savepoint(self):
        return self.session.begin_nested()

    def after_commit(self, callback):
        from sqlalchemy import event

        event.listen(
            self.session, "after_transaction_end", lambda _, ended: ended.parent or callback()
        )


class Blocking(Shop):
    def __init__(self, app, url, **options):
        from sqlalchemy import create_engine, orm

        from casework.integrations.sqlalchemy import Database

        self.url = url
        address = url.replace("://", "+psycopg2://") if is_postgres(url) else f"sqlite:///{url}"
        self.engine = create_engine(address)
        self.sessions = orm.sessionmaker(self.engine)
        self.database = Database(app, self.sessions, **options)

    async def create_tables(self):
        self.database.create_tables()

    async def request(self, work):
        def serve():
            with self.sessions.begin() as session:
                return work(SessionHandle(self, session))

        return await asyncio.to_thread(serve)

    def transaction(self, body, **options):
        @self.database.transaction(**options)
        def book(session, name: str):
            return body(SessionHandle(self, session), name)

        return book

    async def close(self):
        self.engine.dispose()


class Async(Shop):
    def __init__(self, app, url, **options):
        from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

        from casework.integrations.sqlalchemy import Database

        self.url = url
        address = url.replace("://", "+asyncpg://")
        self.engine = create_async_engine(
            address if is_postgres(url) else f"sqlite+aiosqlite:///{url}"
        )
        self.sessions = async_sessionmaker(self.engine)
        self.database = Database(app, self.sessions, **options)

    async def create_tables(self):
        await self.database.create_tables()

    def _within(self, session, work, *args):
        from sqlalchemy.util import await_only

        return session.run_sync(
            lambda own: work(SessionHandle(self, own, session, await_only), *args)
        )

    async def request(self, work):
        async with self.sessions.begin() as session:
            return await self._within(session, work)

    def transaction(self, body, **options):
        @self.database.transaction(**options)
        async def book(session, name: str):
            return await self._within(session, body, name)

        return book

    async def close(self):
        await self.engine.dispose()


def django_settings(url):
    if not is_postgres(url):
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url, "OPTIONS": {}}
    parts = urlsplit(url)
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": parts.path[1:],
        "USER": parts.username,
        "HOST": unquote(parts.hostname or ""),
        "PORT": parts.port or "",
        "OPTIONS": dict(parse_qsl(parts.query)),
    }


class Django(Shop):
    def __init__(self, app, url, **options):
        import django
        from django.conf import settings
        from django.db import connections

        from casework.integrations.django import Database

        if not settings.configured:
            settings.configure(INSTALLED_APPS=["casework.integrations.django"], LOGGING_CONFIG=None)
            django.setup()
        self.url = url
        # Each thread makes its connection from these, and each test has new threads.
        connections.settings = connections.configure_settings({"default": django_settings(url)})
        self.database = Database(app, **options)
        self.start, self.send = self.database.start, self.database.send

    async def outside(self, work):
        from django.db import connections

        def then_close():
            try:
                return work()
            finally:
                connections.close_all()

        return await asyncio.to_thread(then_close)

    async def create_tables(self):
        from django.core.management import call_command

        await self.outside(lambda: call_command("migrate", verbosity=0))

    async def request(self, work):
        def serve():
            with self.savepoint():
                return work(self)

        return await self.outside(serve)

    def write(self, name):
        from django.db import connection

        with connection.cursor() as cursor:
            cursor.execute("INSERT INTO entries VALUES (%s)", [name])

    @contextmanager
    def savepoint(self):
        from django.db import transaction

        with transaction.atomic():
            yield

    def after_commit(self, callback):
        from django.db import transaction

        transaction.on_commit(callback)

    def transaction(self, body, **options):
        @self.database.transaction(**options)
        def book(name: str):
            return body(self, name)

        return book
