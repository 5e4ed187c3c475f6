"""Graphs, their drafts and their runs as users see them."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from casework.graphs import mermaid


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a document. `path` is such as `nodes.pay.task`."""

    code: str
    message: str
    path: str = ""
    line: int | None = None
    file: str | None = None

    def __str__(self) -> str:
        line = self.line and (f"{self.file}:{self.line}" if self.file else f"line {self.line}")
        return ": ".join(filter(None, [line or self.file, self.path, self.message]))


@dataclass(frozen=True)
class Graph:
    """A name with its history. `active` and `latest` are numbers of revisions."""

    name: str
    active: int | None
    latest: int | None
    archived: bool


@dataclass(frozen=True)
class GraphDraft:
    """A document that can still change. A fork has a `base_revision` or a `base_draft`."""

    id: str
    name: str
    generation: int
    source: str
    base_revision: int | None
    base_draft: str | None
    package: str | None
    by: str
    updated_at: datetime


@dataclass(frozen=True)
class Revision:
    """A published document, which never changes. `source` is the text as it was written."""

    name: str
    number: int
    digest: str
    source: str
    package: str | None
    by: str
    published_at: datetime


@dataclass(frozen=True)
class GraphChange:
    """A line of a graph's log: `published`, `imported`, `activated`, `archived` or `restored`."""

    action: str
    revision: int | None
    by: str
    at: datetime


@dataclass(frozen=True)
class Difference:
    """What was `added`, `removed` or `changed` at one path between two revisions."""

    change: str
    path: str
    old: Any
    new: Any


@dataclass(frozen=True)
class Preset:
    """Configuration and limits for one revision. `limits` has the fields of `Limits`, as JSON."""

    graph: str
    name: str
    generation: int
    revision: int
    config: dict[str, Any]
    limits: dict[str, Any]


@dataclass(frozen=True)
class Package:
    """Graphs that are published together. `digests` are of its last publication, by name."""

    name: str
    generation: int
    drafts: tuple[GraphDraft, ...]
    digests: dict[str, str]


class NodeState(StrEnum):
    """Where a node stands in a run. In a loop, that is in the latest round."""

    PENDING = "pending"
    RUNNING = "running"
    WAITING = "waiting"
    IN_DOUBT = "in_doubt"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class GraphNode:
    """`detail` is its handler, condition or policy. `calls` are ids in the run's history."""

    id: str
    kind: str
    title: str | None
    detail: str | None
    state: NodeState | None = None
    calls: tuple[int, ...] = ()


@dataclass(frozen=True)
class GraphEdge:
    source: str
    target: str
    when: bool | str | None
    back: bool
    transform: str | None


@dataclass(frozen=True)
class Diagram:
    """A graph's nodes and edges. Each node comes after those that lead to it by forward edges."""

    name: str
    digest: str
    nodes: tuple[GraphNode, ...]
    edges: tuple[GraphEdge, ...]

    def mermaid(self) -> str:
        """A flowchart. Nodes that have a state are coloured by it."""
        return mermaid.flowchart(self)


@dataclass(frozen=True)
class RunGraph(Diagram):
    """A run's graph as edited so far, with each node's state."""

    run_id: str
    #: What an edit names: 1, and one more for each edit.
    revision: int
    #: The published revision that the run started from, and the preset if there was one.
    base_revision: int | None
    preset: str | None
    preset_generation: int | None
    input: Any
    config: dict[str, Any]
    #: The exhausted run that this one continues, and the passes allowed to both together.
    predecessor_id: str | None
    total_passes: int | None
    #: The run that continues this one.
    continuation_id: str | None
