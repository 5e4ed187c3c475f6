import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import Clock, is_postgres, sql
from support.firm import Firm
from support.scenes import worker  # noqa: F401
from support.upkeep import stock


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    """A SQLite file that the firm has filled, and the time at which it stopped."""
    path, clock = str(tmp_path_factory.mktemp("firm") / "firm.db"), Clock()

    async def fill():
        async with Firm(path, clock) as firm:
            await firm.fill()

    with ThreadPoolExecutor() as thread:  # this one may be running a test's event loop
        thread.submit(asyncio.run, fill()).result()
    return path, clock.now


@pytest.fixture
async def firm(db, clock, template):
    """The firm on the test's database, with all its records and live runs, and no worker."""
    path, clock.now = template
    await stock(db, path)
    async with Firm(db, clock) as firm:
        yield firm


@pytest.fixture
def other_db(request, db, tmp_path):
    """An empty database of the other kind."""
    if is_postgres(db):
        return str(tmp_path / "other.db")
    url = request.getfixturevalue("postgres_db")
    # As in a new one, so that rows keep their positions.
    sql(url, "SELECT setval(oid::regclass, 1, false) FROM pg_class WHERE relkind = 'S'")
    return url
