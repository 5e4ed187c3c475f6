import asyncio
import threading

import pytest

from casework import App, Unavailable

from support.scenes import register_echo


def refuse(_):
    raise RuntimeError("can't start new thread")


async def test_work_that_gets_no_thread_is_refused_and_never_done_later(db, monkeypatch):
    async with App(db) as app:
        echo = register_echo(app)
        with monkeypatch.context() as limit:
            limit.setattr(threading.Thread, "start", refuse)
            for use in (app.start(echo), app.cases.open("claim", {"n": "1"}), app.runs.list()):
                with pytest.raises(Unavailable, match="threads") as caught:
                    await use
                assert not caught.value.may_have_committed
        await app.start(echo)
        await app.cases.open("claim", {"n": "2"})
        assert (len(await app.runs.list()), len(await app.cases.list())) == (1, 1)


async def test_work_shares_the_threads_that_there_are(app, monkeypatch):
    await app.runs.list()
    with monkeypatch.context() as limit:
        limit.setattr(threading.Thread, "start", refuse)
        pages = await asyncio.gather(*(app.runs.list() for _ in range(8)))
    assert [len(page) for page in pages] == [0] * 8
