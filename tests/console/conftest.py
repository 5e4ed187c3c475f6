from functools import partial

import pytest

from support import browsing


@pytest.fixture
def api(app):
    return browsing.console_of(app)


@pytest.fixture
def person(api, app):
    """Logs somebody in, with the options of `tokens.create`."""
    return partial(browsing.logged_in, api, app)


@pytest.fixture
async def alice(person):
    return await person("alice")


@pytest.fixture(scope="module")
async def browser(chromium_installed):
    from support import chromium

    async with chromium.launched() as launched:
        yield launched
