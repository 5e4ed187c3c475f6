import logging

import pydantic_ai.models
import pytest


@pytest.fixture(autouse=True)
def no_provider_and_no_warning(monkeypatch, caplog):
    """A worker warns of tasks and errors that a framework leaves behind when a run is dropped."""
    monkeypatch.setattr(pydantic_ai.models, "ALLOW_MODEL_REQUESTS", False)
    yield
    logged = [each for each in caplog.get_records("call") if each.levelno >= logging.WARNING]
    assert [each.message for each in logged if each.filename in ("loop.py", "instance.py")] == []
