"""Real clients are in tests/clients."""

import asyncio
import errno
import http.client
import socket

import pytest

from casework import NeedsRepair
from casework.engine.definitions.functions import CallDefinition
from casework.engine.definitions.transport import lost_reply
from casework.journal.records import CallKind, Cause

from support.scenes import Busy, scripted, start_calling

LOST = http.client.RemoteDisconnected("no reply")


def busy(**attributes):
    error = Busy()
    for name, value in attributes.items():
        setattr(error, name, value)
    return error


def circular():
    error = Busy()
    error.__cause__ = busy(__cause__=error)
    return error


@pytest.mark.parametrize(
    "error",
    [
        busy(__cause__=LOST),
        busy(__context__=LOST, __suppress_context__=True),
        busy(reason=BrokenPipeError()),
        Busy("aborted", OSError(LOST)),
        ExceptionGroup("both", [Busy(), ExceptionGroup("inner", [LOST])]),
        TimeoutError("timed out"),
        TimeoutError(),
        TimeoutError(errno.ETIMEDOUT, "Die Wartezeit ist abgelaufen"),
        busy(__cause__=asyncio.IncompleteReadError(b"", 9)),
    ],
)
def test_a_lost_reply_is_found_wherever_it_is_wrapped(error):
    assert lost_reply(error)


@pytest.mark.parametrize(
    "error",
    [
        busy(__cause__=ConnectionRefusedError()),
        busy(__cause__=socket.gaierror()),
        ConnectionError("the bank is closed"),
        TimeoutError("the queue is full"),
        circular(),
    ],
)
def test_other_errors_mean_what_was_declared(error):
    assert not lost_reply(error)


@pytest.mark.parametrize("option", ["retry_on", "fails_on"])
async def test_a_listed_exception_that_hides_a_lost_reply_leaves_doubt(app, worker, option):
    pay = scripted(app.effect, "pay", busy(__cause__=LOST), "paid", backoff=0, **{option: Busy})
    with pytest.raises(NeedsRepair):
        await (await start_calling(app, pay)).result()
    assert len(pay.calls) == 1


def test_a_step_has_no_doubt_so_its_listed_exceptions_keep_their_meaning():
    options = {"retries": 3, "backoff": 0, "timeout": None, "ignore": frozenset()}
    read = CallDefinition("read", circular, {}, CallKind.STEP, **options, fails_on=(Busy,))
    assert read.meaning(busy(__cause__=LOST)) is Cause.REFUSED
