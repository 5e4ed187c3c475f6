import pytest

from casework import App

from support.replay import Witness, force_rebuilds


@pytest.fixture
def rebuilt(monkeypatch):
    """Every run is rebuilt from the database after each outcome."""
    force_rebuilds(monkeypatch)


@pytest.fixture(params=["in memory", "rebuilt"])
def either_way(request):
    """Once as a worker normally runs, and once with a rebuild after each outcome."""
    if request.param == "rebuilt":
        request.getfixturevalue("rebuilt")


@pytest.fixture
async def live_app(db):
    """An app on the system's clock, so that timers really race with calls."""
    async with App(db) as app:
        yield app


@pytest.fixture
def witness():
    return Witness()
