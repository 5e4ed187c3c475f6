import logging

import pydantic_ai.models
import pytest

from casework import App

from support import PATIENCE, model_api


@pytest.fixture(autouse=True)
def no_provider_and_no_warning(monkeypatch, caplog):
    """A worker warns of tasks and errors that a framework leaves behind when a run is dropped."""
    monkeypatch.setattr(pydantic_ai.models, "ALLOW_MODEL_REQUESTS", False)
    yield
    logged = [each for each in caplog.get_records("call") if each.levelno >= logging.WARNING]
    ours = [each for each in logged if each.filename in ("event_loop.py", "instance.py")]
    assert [each.message for each in ours] == []


@pytest.fixture(autouse=True)
def patient_waits(monkeypatch, request):
    """These take a few seconds at most, which a busy machine can miss, and have no option."""
    if not request.node.get_closest_marker("slow"):
        return
    monkeypatch.setattr("casework.integrations.agents.relay._PATIENCE_SECONDS", PATIENCE)
    monkeypatch.setattr("casework.integrations.langgraph.permits._SECONDS_TO_BEGIN", PATIENCE)
    monkeypatch.setattr("mcp.client.session.DISCOVER_TIMEOUT_SECONDS", PATIENCE)


@pytest.fixture
def api(monkeypatch, no_provider_and_no_warning):
    monkeypatch.setattr(pydantic_ai.models, "ALLOW_MODEL_REQUESTS", True)
    with model_api.serving() as api:
        yield api


@pytest.fixture
async def sqlite_app(sqlite_db, clock):
    """For a rule in which the database has no part."""
    async with App(sqlite_db, clock=clock) as app:
        yield app
