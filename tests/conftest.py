import asyncio
import gc
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from casework import App

from support import ROOT, Clock, connect, is_postgres, postgres, skipping
from support.cleaner import Cleaner
from support.plans import costs  # noqa: F401

# A shell ignores SIGINT for a job in the background, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

#: These test what lies above the storage, so their PostgreSQL cases wait for `make test-slow`.
DEFERRED_ON_POSTGRES = {
    *("batches", "cli", "console", "deploys", "graphs", "http_api", "integrations", "replay"),
}


def pytest_configure(config):
    # As a plug-in, since this file's hooks do not reach a folder whose own conftest.py fails.
    config.pluginmanager.register(skipping)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        on_postgres = hasattr(item, "callspec") and item.callspec.params.get("db") == "postgres"
        if on_postgres and item.path.parent.name in DEFERRED_ON_POSTGRES:
            item.add_marker(pytest.mark.deferred)
        if item.get_closest_marker("slow") and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(600))


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # or every later collection would go through all that the tests import


def unavailable(what):
    """Skips visibly on a machine that lacks something. CI must have it all."""
    if os.environ.get("CASEWORK_NO_SKIPS"):
        pytest.fail(f"{what}, and CASEWORK_NO_SKIPS is set")
    pytest.skip(what)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def postgres_installed():
    if postgres.programs() is None:
        unavailable("PostgreSQL's server programs were not found with pg_config")


@pytest.fixture(scope="session")
def chromium_installed():
    if not (shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("Chromium was not found on PATH")


@pytest.fixture(scope="session")
def nginx_program():
    found = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    return found or unavailable("nginx was not found")


@pytest.fixture(scope="session")
def postgres_server(postgres_installed):
    # Autovacuum would change plans and sampled rows at some moment of some test, once a minute.
    with postgres.Server(autovacuum="off") as server:
        yield server


@pytest.fixture(scope="session")
def postgres_cleaner(postgres_server):
    with connect(url := postgres_server.url()) as connection:
        yield Cleaner(url, connection)


@pytest.fixture
def postgres_db(request, postgres_cleaner):
    if request.node.get_closest_marker("no_tables"):
        postgres_cleaner.drop()
    elif "costs" in request.fixturenames:  # plans go by the tables' sizes, dead rows and all
        postgres_cleaner.renew()
    else:
        postgres_cleaner.empty()
    return postgres_cleaner.url


@pytest.fixture
def sqlite_db(tmp_path):
    return str(tmp_path / "casework.db")


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    """The address of an empty database, once of each kind."""
    return request.getfixturevalue(f"{request.param}_db")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """A SQLite store that is set up. Copying it is far quicker than setting one up."""
    path = tmp_path_factory.mktemp("empty") / "casework.db"

    async def set_up():
        async with App(path) as app:
            await app.runs.list()

    with ThreadPoolExecutor() as thread:  # this one may be running a test's event loop
        thread.submit(asyncio.run, set_up()).result()
    return path


@pytest.fixture
async def app(request, db, clock, empty_store):
    """An app whose clock stands still until the test moves it."""
    if not (is_postgres(db) or os.path.exists(db) or request.node.get_closest_marker("no_tables")):
        shutil.copyfile(empty_store, db)
    async with App(db, clock=clock) as app:
        yield app


@pytest.fixture(scope="session")
def public_data():
    """The folder of other people's data, which is read in place and never copied."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        unavailable("the folder of public test data is missing")
    return folder
