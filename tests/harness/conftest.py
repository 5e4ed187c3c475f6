import pytest

from casework import App
from casework.testing import harness


@pytest.fixture
async def app(tmp_path):
    """An app as a user's module makes it, with the system clock and a database of its own."""
    async with App(tmp_path / "production.db") as app:
        yield app


@pytest.fixture
async def t(app, db, clock):
    async with harness(app, at=clock.now, db=db) as t:
        yield t
