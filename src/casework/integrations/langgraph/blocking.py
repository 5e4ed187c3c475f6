"""LangGraph's blocking methods, over casework's async ones."""

import asyncio
import contextvars
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from casework.api.app import App

T = TypeVar("T")


def wait_for(app: App, work: Coroutine[Any, Any, T]) -> T:
    try:
        app._acting_tenant()  # refuses workflow code
    except BaseException:
        work.close()
        raise
    # In a thread, since an async node may call it while this thread's loop is running.
    with ThreadPoolExecutor(1) as thread:
        context = contextvars.copy_context()
        return thread.submit(lambda: context.run(asyncio.run, work)).result()
