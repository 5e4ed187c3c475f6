import pytest


@pytest.fixture
def keys(tmp_path_factory, monkeypatch):
    """A key store, away from the databases, that every app of the test uses."""
    path = tmp_path_factory.mktemp("keys") / "keys.db"
    monkeypatch.setenv("CASEWORK_KEYS", str(path))
    return path
