"""Workflows that survive crashes and never pay twice. `__all__` is the public contract."""

from casework.app import App
from casework.batches.records import BatchReport
from casework.cases.files import CaseFile
from casework.cases.importing import LogTotals
from casework.cases.records import Case, CaseStatus, Census, LoggedEvent, Opening
from casework.deadlines.calendar import Calendar
from casework.deadlines.records import Acknowledgement, Deadline, DeadlineState, DeadlineSweep
from casework.engine.attempts import CurrentCall, current_call
from casework.engine.context import Context
from casework.engine.definitions import Landed, NotLanded
from casework.erasure.records import Erased, Erasure, Hold
from casework.errors import (
    AlreadyClaimed,
    AlreadyFinal,
    CallFailed,
    CaseworkError,
    Conflict,
    Corrupt,
    Excluded,
    Forgotten,
    InDoubt,
    Invalid,
    NeedsRepair,
    NotFound,
    NotHolder,
    NotPending,
    OnHold,
    Outstanding,
    RunCancelled,
    RunFailed,
    TimedOut,
    Unavailable,
    WrongRole,
)
from casework.events.records import DeadLetter, Delivery, Event
from casework.journal.calls import CallStatus
from casework.journal.entries import CallKind
from casework.journal.rows import RunStatus
from casework.memory.records import Derivation, Memory, MemorySweep, Sensitivity, Trust
from casework.paging import Page
from casework.runs.part import RunHandle
from casework.runs.records import Attempt, Call, Intervention, Run
from casework.tasks.records import (
    Actor,
    Decision,
    OnExpiry,
    Priority,
    Task,
    TaskChange,
    TaskState,
    TaskSweep,
)

__all__ = [
    "Acknowledgement",
    "Actor",
    "AlreadyClaimed",
    "AlreadyFinal",
    "App",
    "Attempt",
    "BatchReport",
    "Calendar",
    "Call",
    "CallFailed",
    "CallKind",
    "CallStatus",
    "Case",
    "CaseFile",
    "CaseStatus",
    "CaseworkError",
    "Census",
    "Conflict",
    "Context",
    "Corrupt",
    "CurrentCall",
    "DeadLetter",
    "Deadline",
    "DeadlineState",
    "DeadlineSweep",
    "Decision",
    "Delivery",
    "Derivation",
    "Erased",
    "Erasure",
    "Event",
    "Excluded",
    "Forgotten",
    "Hold",
    "InDoubt",
    "Intervention",
    "Invalid",
    "Landed",
    "LogTotals",
    "LoggedEvent",
    "Memory",
    "MemorySweep",
    "NeedsRepair",
    "NotFound",
    "NotHolder",
    "NotLanded",
    "NotPending",
    "OnExpiry",
    "OnHold",
    "Opening",
    "Outstanding",
    "Page",
    "Priority",
    "Run",
    "RunCancelled",
    "RunFailed",
    "RunHandle",
    "RunStatus",
    "Sensitivity",
    "Task",
    "TaskChange",
    "TaskState",
    "TaskSweep",
    "TimedOut",
    "Trust",
    "Unavailable",
    "WrongRole",
    "current_call",
]
