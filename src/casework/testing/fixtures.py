"""The harness as a pytest fixture."""

from collections.abc import AsyncIterator, Callable, Iterator
from datetime import datetime
from typing import Any

from casework.api.app import App
from casework.testing.harnesses import Harness, harness


def harness_fixture(
    app: App,
    *,
    at: datetime | None = None,
    replay: bool = True,
    blocking: bool = False,
    decorator: Callable[..., Any] | None = None,
) -> Any:
    """Makes a pytest fixture that gives each test its own `harness(app)`.

    Assign it in `conftest.py`, to the name by which tests ask for it.

    Args:
        app: The app to test.
        at: Where the clock stands. By default now.
        replay: As for `harness`.
        blocking: For tests that are a plain `def`, as Django's are. They wait with `app.sync`, as
            in `app.sync(test.idle())`.
        decorator: In place of `pytest.fixture`, which suits anyio, and pytest-asyncio's auto mode.
            Its strict mode needs `pytest_asyncio.fixture`.

    Returns:
        The fixture.
    """
    import pytest

    async def in_the_tests_loop() -> AsyncIterator[Harness]:
        async with harness(app, at=at, replay=replay) as test:
            yield test

    def in_a_thread() -> Iterator[Harness]:
        block = harness(app, at=at, replay=replay)
        yield app.sync(block.__aenter__())
        app.sync(block.__aexit__(None, None, None))

    declare: Callable[..., Any] = decorator or pytest.fixture
    return declare(in_a_thread if blocking else in_the_tests_loop)
