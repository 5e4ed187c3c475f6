"""Graphs as pictures, alone or coloured by a run's progress."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from starlette.responses import Response

from casework.console import pictures
from casework.console.forms import whole_number
from casework.console.pictures import Arrow, Box, Picture
from casework.console.visits import PAGE_SIZE, Visit, page
from casework.console.wording import tone, words
from casework.errors import Invalid
from casework.runs.records import Run

if TYPE_CHECKING:
    from casework.graphs.records import Diagram, GraphEdge, GraphNode

_RECENT = 10


@dataclass(frozen=True)
class Drawn:
    diagram: "Diagram"
    picture: Picture | None
    address: str | None = None


async def _show(visit: Visit) -> Response:
    name = visit.query("name")
    try:
        graphs = visit.app.graphs
    except Invalid as no_extra:
        return visit.show("graphs.html", graphs=(), missing=str(no_extra))
    if name is None:
        listed = await graphs.list(limit=PAGE_SIZE, after=visit.query("after"))
        return visit.show("graphs.html", graphs=listed, missing=None)
    revision = await graphs.revision(name, whole_number(visit.query("revision"), "the revision"))
    return visit.show(
        "graph.html",
        named=await graphs.get(name),
        revision=revision,
        graph=_drawn(await graphs.diagram(name, revision=revision.number)),
        revisions=await graphs.revisions(name, limit=_RECENT, after=visit.query("after")),
        runs=await visit.app.runs.list(workflow=name, limit=_RECENT),
    )


async def progress(visit: Visit, run: Run) -> Drawn | None:
    """`None` unless the run is a graph's."""
    try:
        graphs = visit.app.graphs
    except Invalid:  # without the extra, its calls are still shown
        return None
    diagram = None if run.erased else await graphs.of_run(run.id)
    if diagram is None:
        return None
    address = visit.link("/graphs", name=diagram.name, revision=diagram.base_revision)
    return _drawn(diagram, address)


def _drawn(diagram: "Diagram", address: str | None = None) -> Drawn:
    picture = pictures.draw([*map(_box, diagram.nodes)], [*map(_arrow, diagram.edges)])
    return Drawn(diagram, picture, address)


def _box(node: "GraphNode") -> Box:
    # The state is said in words too, for those who cannot tell the colours apart.
    kind = words(node.kind)
    note = [words(node.state), kind.lower()] if node.state else [kind, node.detail]
    return Box(
        node.id,
        node.title or node.id,
        " · ".join(filter(None, note)),
        tone(node.state or ""),
        faint=node.state == "skipped",
    )


def _arrow(edge: "GraphEdge") -> Arrow:
    label = ("yes" if edge.when else "no") if isinstance(edge.when, bool) else edge.when
    return Arrow(edge.source, edge.target, label or "", edge.back)


routes = [page("/graphs", _show)]
