"""The public names. `__all__` is the contract."""

from .app import App
from .batches.records import BatchReport
from .cases.files import CaseFile
from .cases.importing import LogTotals
from .cases.records import Case, CaseStatus, Census, LoggedEvent, Opening
from .deadlines.calendar import Calendar
from .deadlines.records import Acknowledgement, Deadline, DeadlineState, DeadlineSweep
from .engine.checking import CheckReport, Stranded
from .engine.context import Context
from .engine.definitions import Landed, NotLanded
from .engine.operations import Observation
from .engine.permissions import Approval
from .engine.running import CurrentCall, current_call
from .erasure.records import Erased, Erasure, Hold
from .errors import (
    AlreadyClaimed,
    AlreadyFinal,
    CallFailed,
    CaseworkError,
    Conflict,
    Corrupt,
    Denied,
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
from .events.records import DeadLetter, Delivery, Event
from .feed.records import Change, Changes, Checkpoint
from .graphs.records import (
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
from .inbox.records import Claim, ClaimState, Reply
from .journal.calls import CallStatus
from .journal.entries import CallKind
from .journal.rows import RunStatus
from .memory.records import Derivation, Memory, MemorySweep, Sensitivity, Trust
from .paging import Page
from .runs.limits import Limits
from .runs.locks import Shared
from .runs.part import RunHandle
from .runs.records import (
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
from .tasks.records import (
    Actor,
    Decision,
    OnExpiry,
    Priority,
    Task,
    TaskChange,
    TaskState,
    TaskSweep,
)
from .tokens.records import Token, TokenScope
from .upkeep.records import Ailment, Backup, Checkup, Finding, Migration, Pruned, Transfer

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
