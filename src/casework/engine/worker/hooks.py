"""Running the `@app.around` hooks about a call. None of them can change how it ended."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

logger = logging.getLogger("casework.worker")

Hook = Callable[[Any], AbstractContextManager[Any]]


def around(hooks: Sequence[Hook], about: Any, call: Callable[[], Any]) -> Any:
    with _entered(hooks, about):
        return call()


async def around_async(hooks: Sequence[Hook], about: Any, call: Callable[[], Any]) -> Any:
    with _entered(hooks, about):
        return await call()


@contextmanager
def _entered(hooks: Sequence[Hook], about: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for hook in hooks:
            (entered := hook(about)).__enter__()
            stack.push(_harmless(entered))
        yield


def _harmless(hook: AbstractContextManager[Any]) -> Callable[..., None]:
    def leave(*raised: Any) -> None:
        try:
            hook.__exit__(*raised)
        except Exception as error:
            logger.error("an `around` hook raised %s after its call", type(error).__name__)

    return leave
