"""Workflows that survive crashes and never pay twice. `__all__` is the public contract."""

from casework.app import App
from casework.batches.records import BatchReport
from casework.cases.files import CaseFile
from casework.cases.importing import LogTotals
from casework.cases.records import Case, CaseStatus, Census, LoggedEvent, Opening
from casework.deadlines.calendar import Calendar
from casework.deadlines.records import Acknowledgement, Deadline, DeadlineState, DeadlineSweep
from casework.engine.attempts import CurrentCall, current_call
from casework.engine.checking import CheckReport, Stranded
from casework.engine.context import Context
from casework.engine.definitions import Landed, NotLanded
from casework.engine.operations import Observation
from casework.engine.permissions import Approval
from casework.erasure.records import Erased, Erasure, Hold
from casework.errors import (
    AlreadyClaimed,
    AlreadyFinal,
    CallFailed,
    CaseworkError,
    Conflict,
    Corrupt,
    Denied,
    Excluded,
    Exhausted,
    Forgotten,
    InDoubt,
    Invalid,
    NeedsRepair,
    NodeFailed,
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
from casework.feed.records import Change, Changes, Checkpoint
from casework.graphs.records import (
    Diagram,
    Difference,
    Graph,
    GraphChange,
    GraphDraft,
    GraphEdge,
    GraphNode,
    NodeState,
    Package,
    Preset,
    Problem,
    Revision,
    RunGraph,
)
from casework.inbox.records import Claim, ClaimState, Reply
from casework.journal.calls import CallStatus
from casework.journal.entries import CallKind
from casework.journal.rows import RunStatus
from casework.memory.records import Derivation, Memory, MemorySweep, Sensitivity, Trust
from casework.paging import Page
from casework.runs.limits import Limits
from casework.runs.locks import Shared
from casework.runs.part import RunHandle
from casework.runs.records import (
    Attempt,
    Call,
    Chunk,
    Grant,
    Grounds,
    Intervention,
    Link,
    Run,
    VersionInUse,
)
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
from casework.tokens.records import Token, TokenScope
from casework.upkeep.records import Ailment, Backup, Checkup, Finding, Migration, Pruned, Transfer

__all__ = [
    "Acknowledgement",
    "Actor",
    "Ailment",
    "AlreadyClaimed",
    "AlreadyFinal",
    "App",
    "Approval",
    "Attempt",
    "Backup",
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
    "Change",
    "Changes",
    "CheckReport",
    "Checkpoint",
    "Checkup",
    "Chunk",
    "Claim",
    "ClaimState",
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
    "Denied",
    "Derivation",
    "Diagram",
    "Difference",
    "Erased",
    "Erasure",
    "Event",
    "Excluded",
    "Exhausted",
    "Finding",
    "Forgotten",
    "Grant",
    "Graph",
    "GraphChange",
    "GraphDraft",
    "GraphEdge",
    "GraphNode",
    "Grounds",
    "Hold",
    "InDoubt",
    "Intervention",
    "Invalid",
    "Landed",
    "Limits",
    "Link",
    "LogTotals",
    "LoggedEvent",
    "Memory",
    "MemorySweep",
    "Migration",
    "NeedsRepair",
    "NodeFailed",
    "NodeState",
    "NotFound",
    "NotHolder",
    "NotLanded",
    "NotPending",
    "Observation",
    "OnExpiry",
    "OnHold",
    "Opening",
    "Outstanding",
    "Package",
    "Page",
    "Preset",
    "Priority",
    "Problem",
    "Pruned",
    "Reply",
    "Revision",
    "Run",
    "RunCancelled",
    "RunFailed",
    "RunGraph",
    "RunHandle",
    "RunStatus",
    "Sensitivity",
    "Shared",
    "Stranded",
    "Task",
    "TaskChange",
    "TaskState",
    "TaskSweep",
    "TimedOut",
    "Token",
    "TokenScope",
    "Transfer",
    "Trust",
    "Unavailable",
    "VersionInUse",
    "WrongRole",
    "current_call",
]
