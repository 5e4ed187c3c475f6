"""Graphs, drafts, revisions and diagrams, as the API returns them."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from casework.graphs import mermaid


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a document.

    Attributes:
        code: Names the sort of problem, for programs.
        message: Says what is wrong, for people.
        path: Where in the document, such as `nodes.pay.task`.
        line: The line, if the document was text.
        file: The file, if it came from one.
    """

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
    """A graph's name, and where its history stands.

    Attributes:
        name: Its name.
        active: The number of the revision that new runs use, if any.
        latest: The number of its last revision, if it has one.
        archived: Whether publishing, activating and starting are blocked.
    """

    name: str
    active: int | None
    latest: int | None
    archived: bool


@dataclass(frozen=True)
class GraphDraft:
    """A document that can still change.

    Attributes:
        id: The draft's id.
        name: The name of its graph.
        generation: Goes up with each change. Pass it to change, discard or publish the draft.
        source: Its text.
        base_revision: The revision that it was forked from, if any.
        base_draft: The draft that it was forked from, if any.
        package: The package that it belongs to, if any.
        by: Who changed it last.
        updated_at: When they did.
    """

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
    """A published document, which never changes.

    Attributes:
        name: The name of its graph.
        number: Its number, from 1.
        digest: Identifies what it does.
        source: The text as it was written.
        package: The package that published it, if one did.
        by: Who published it.
        published_at: When they did.
    """

    name: str
    number: int
    digest: str
    source: str
    package: str | None
    by: str
    published_at: datetime


@dataclass(frozen=True)
class GraphChange:
    """A line of a graph's log.

    Attributes:
        action: `published`, `imported`, `activated`, `archived` or `restored`.
        revision: The revision that it concerns, if any.
        by: Who did it.
        at: When.
    """

    action: str
    revision: int | None
    by: str
    at: datetime


@dataclass(frozen=True)
class Difference:
    """One way in which two revisions differ.

    Attributes:
        change: `added`, `removed` or `changed`.
        path: Where in the document.
        old: The value in the first revision.
        new: The value in the second.
    """

    change: str
    path: str
    old: Any
    new: Any


@dataclass(frozen=True)
class Preset:
    """Configuration and limits for one revision.

    Attributes:
        graph: The graph's name.
        name: The preset's name.
        generation: Goes up with each change. Pass it to replace or delete the preset.
        revision: The number of the revision that it starts.
        config: What is merged over the graph's defaults.
        limits: The fields of `Limits`, as JSON.
    """

    graph: str
    name: str
    generation: int
    revision: int
    config: dict[str, Any]
    limits: dict[str, Any]


@dataclass(frozen=True)
class Package:
    """Graphs that are published together.

    Attributes:
        name: The package's name.
        generation: Goes up with each change. Pass it to apply, publish or discard the package.
        drafts: Those that wait to be published.
        digests: Those of its last publication, by the graph's name.
    """

    name: str
    generation: int
    drafts: tuple[GraphDraft, ...]
    digests: dict[str, str]


class NodeState(StrEnum):
    """Where a node stands in a run. In a loop, that is in the latest round.

    Attributes:
        PENDING: The run has not reached it.
        RUNNING: It is at work.
        WAITING: It waits, as for a person or a time.
        IN_DOUBT: Nobody knows yet whether its effect happened.
        SUCCEEDED: It has given its output.
        FAILED: It has failed.
        CANCELLED: It was cut short.
        SKIPPED: No edge that was taken leads to it.
    """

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
    """A node of a diagram.

    Attributes:
        id: Its name in the document.
        kind: What sort of node it is, such as `task` or `branch`.
        title: Its title, if it has one.
        detail: Its handler, condition or policy.
        state: In a run, where it stands.
        calls: In a run, the ids of its calls in the history.
    """

    id: str
    kind: str
    title: str | None
    detail: str | None
    state: NodeState | None = None
    calls: tuple[int, ...] = ()


@dataclass(frozen=True)
class GraphEdge:
    """An edge of a diagram.

    Attributes:
        source: The id of the node that it leaves.
        target: The id of the node that it leads to.
        when: The outcome of the source on which it is taken, if it names one.
        back: Whether it closes a loop.
        transform: The expression that changes the value on its way, if any.
    """

    source: str
    target: str
    when: bool | str | None
    back: bool
    transform: str | None


@dataclass(frozen=True)
class Diagram:
    """A graph's nodes and edges. Each node comes after those that lead to it by forward edges.

    Attributes:
        name: The graph's name.
        digest: Identifies what the graph does.
        nodes: Its nodes, in that order.
        edges: Its edges.
    """

    name: str
    digest: str
    nodes: tuple[GraphNode, ...]
    edges: tuple[GraphEdge, ...]

    def mermaid(self) -> str:
        """Draws the graph. Nodes that have a state are coloured by it.

        Returns:
            The text of a Mermaid flowchart.
        """
        return mermaid.flowchart(
            [mermaid.Box(n.id, n.kind, n.title or n.id, n.detail, n.state) for n in self.nodes],
            [mermaid.Arrow(e.source, e.target, e.when, e.back) for e in self.edges],
        )


@dataclass(frozen=True)
class RunGraph(Diagram):
    """A run's graph as edited so far, with each node's state.

    Attributes:
        run_id: The run's id.
        revision: What an edit names: 1, and one more for each edit.
        base_revision: The published revision that the run started from.
        preset: The preset that it started with, if any.
        preset_generation: That preset's generation at the time.
        input: The run's input.
        config: Its configuration, with the preset's merged in.
        predecessor_id: The exhausted run that this one continues, if any.
        total_passes: The passes allowed to both together.
        continuation_id: The run that continues this one.
    """

    run_id: str
    revision: int
    base_revision: int | None
    preset: str | None
    preset_generation: int | None
    input: Any
    config: dict[str, Any]
    predecessor_id: str | None
    total_passes: int | None
    continuation_id: str | None
