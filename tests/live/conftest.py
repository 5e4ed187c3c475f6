import pytest

from support.replay import force_rebuilds


@pytest.fixture(params=["in memory", "rebuilt"])
def either_way(request, monkeypatch):
    if request.param == "rebuilt":
        force_rebuilds(monkeypatch)
