import os
import tempfile
import threading

import pytest
from fake_stripe import FakeStripe

_folder = tempfile.TemporaryDirectory()
# Never the application's real database, which the tests would empty.
os.environ["CLAIMS_DB"] = os.environ.get(
    "TEST_CLAIMS_DB", f"sqlite+aiosqlite:///{_folder.name}/claims.db"
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def stripe_api(monkeypatch):
    with FakeStripe() as server:
        monkeypatch.setenv("STRIPE_API", server.url)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
