"""Workflows that survive crashes and never pay twice. `__all__` is the public contract."""

from casework.app import App
from casework.engine.attempts import CurrentCall, current_call
from casework.engine.context import Context
from casework.engine.definitions import Landed, NotLanded
from casework.errors import (
    AlreadyFinal,
    CallFailed,
    CaseworkError,
    Conflict,
    Corrupt,
    Forgotten,
    InDoubt,
    Invalid,
    NeedsRepair,
    NotFound,
    RunCancelled,
    RunFailed,
    TimedOut,
    Unavailable,
)
from casework.events.records import DeadLetter, Delivery, Event
from casework.journal.calls import CallStatus
from casework.journal.entries import CallKind
from casework.journal.rows import RunStatus
from casework.paging import Page
from casework.runs.part import RunHandle
from casework.runs.records import Attempt, Call, Intervention, Run

__all__ = [
    "AlreadyFinal",
    "App",
    "Attempt",
    "Call",
    "CallFailed",
    "CallKind",
    "CallStatus",
    "CaseworkError",
    "Conflict",
    "Context",
    "Corrupt",
    "CurrentCall",
    "DeadLetter",
    "Delivery",
    "Event",
    "Forgotten",
    "InDoubt",
    "Intervention",
    "Invalid",
    "Landed",
    "NeedsRepair",
    "NotFound",
    "NotLanded",
    "Page",
    "Run",
    "RunCancelled",
    "RunFailed",
    "RunHandle",
    "RunStatus",
    "TimedOut",
    "Unavailable",
    "current_call",
]
