import pytest

from casework import App

from support.graphs import Bank
from support.replay import force_rebuilds


@pytest.fixture
def idle_bank(app):
    return Bank(app)


@pytest.fixture
async def bank(app, idle_bank):
    async with app.worker():
        yield idle_bank
        for gate in idle_bank.open.values():
            gate.set()


@pytest.fixture
def rebuilt(monkeypatch):
    """Runs are thrown away after every outcome, and rebuilt from the database."""
    force_rebuilds(monkeypatch)


@pytest.fixture
def graphs(tmp_path):
    """For checks that never reach a database."""
    app = App(tmp_path / "unused.db")
    Bank(app)
    yield app.graphs
    assert not (tmp_path / "unused.db").exists()
