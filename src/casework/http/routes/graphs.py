"""Graphs: drafts, revisions, presets and packages, and the graph of one run."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from casework.errors import NotFound
from casework.graphs import records
from casework.graphs.records import (
    Diagram,
    Difference,
    Graph,
    GraphChange,
    GraphDraft,
    Package,
    Preset,
    Revision,
    RunGraph,
)
from casework.http.answers import Items
from casework.http.bodies import After, Body, GivenLimits, Limit, Some, Why, limits_of
from casework.http.callers import Answer, Authenticated
from casework.http.routes import runs
from casework.http.routes.runs import StartedRun
from casework.http.routing import AUTHOR, OPERATE, READ, START, Routes
from casework.paging import Page

routes, run_routes = Routes("graphs"), Routes("graphs", "run")

Document = Annotated[str | dict[str, Any], Field(description="YAML or JSON text, or an object.")]


class Source(Body):
    document: Document


class Sources(Body):
    documents: Some[Document]


class Deployment(Source):
    activate: bool = True


class Rewrite(Source):
    generation: int


class Publication(Body):
    generation: int
    activate: bool = False


class Activation(Body):
    revision: int | None
    replacing: int | None


class Base(Body):
    revision: int | None = None


class Exported(Body):
    exported: dict[str, Any]


class NewPreset(Base):
    config: dict[str, Any] | None = None
    limits: GivenLimits | None = None
    generation: int | None = None


class NewPackage(Sources):
    generation: int | None = None


class Edit(Why):
    changes: Document
    revision: int
    id: str | None = None


class Passes(Body):
    passes: int


@dataclass(frozen=True)
class GraphProblem(records.Problem):
    """One thing that is wrong with a document."""


@dataclass(frozen=True)
class Validated:
    problems: list[GraphProblem]


@dataclass(frozen=True)
class Edited:
    revision: int


@dataclass(frozen=True)
class Picture:
    mermaid: str


_USUAL_BASE = Base()


@routes.get("/graph-schema", READ)
async def schema(caller: Authenticated) -> dict[str, Any]:
    """The JSON Schema of the graph format."""
    return caller.app.graphs.schema()


@routes.post("/graphs/validate", AUTHOR)
async def validate(caller: Authenticated, body: Sources) -> Validated:
    """All that would stop these from being published together."""
    found = await caller.app.graphs.validate(*body.documents)
    return Validated([GraphProblem(**vars(problem)) for problem in found])


@routes.post("/graphs/preview", AUTHOR)
async def preview(caller: Authenticated, body: Source) -> Diagram:
    return await caller.app.graphs.preview(body.document)


@routes.post("/graphs/import", AUTHOR)
async def import_(caller: Authenticated, body: Exported) -> Graph:
    """Adds the revisions that are missing, and activates none."""
    return await caller.app.graphs.import_(body.exported, by=caller.by)


@routes.post("/graphs", AUTHOR, status=201)
async def deploy(caller: Authenticated, body: Deployment) -> Revision:
    """Publishes a document in one step, with no draft."""
    return await caller.app.graphs.deploy(**vars(body), by=caller.by)


@routes.get("/graphs", READ)
async def list_(caller: Authenticated, limit: Limit = 100, after: After = None) -> Page[Graph]:
    return await caller.app.graphs.list(limit=limit, after=after)


@routes.get("/graphs/{name}", READ)
async def get(caller: Authenticated, name: str) -> Graph:
    return await caller.app.graphs.get(name)


@routes.get("/graphs/{name}/revisions", READ)
async def revisions(
    caller: Authenticated, name: str, limit: Limit = 100, after: After = None
) -> Page[Revision]:
    return await caller.app.graphs.revisions(name, limit=limit, after=after)


@routes.get("/graphs/{name}/revisions/{number}", READ)
async def revision(caller: Authenticated, name: str, number: int) -> Revision:
    return await caller.app.graphs.revision(name, number)


@routes.get("/graphs/{name}/history", READ)
async def history(
    caller: Authenticated, name: str, limit: Limit = 100, after: After = None
) -> Page[GraphChange]:
    return await caller.app.graphs.history(name, limit=limit, after=after)


@routes.get("/graphs/{name}/diagram", READ)
async def diagram(caller: Authenticated, name: str, revision: int | None = None) -> Diagram:
    return await caller.app.graphs.diagram(name, revision=revision)


@routes.get("/graphs/{name}/mermaid", READ)
async def mermaid(caller: Authenticated, name: str, revision: int | None = None) -> Picture:
    return Picture((await caller.app.graphs.diagram(name, revision=revision)).mermaid())


@routes.get("/graphs/{name}/diff", READ)
async def diff(caller: Authenticated, name: str, old: int, new: int) -> Items[Difference]:
    return Items(await caller.app.graphs.diff(name, old, new))


@routes.get("/graphs/{name}/export", READ)
async def export(caller: Authenticated, name: str, revision: int | None = None) -> dict[str, Any]:
    return await caller.app.graphs.export(name, revision=revision)


@routes.post("/graphs/{name}/activate", AUTHOR)
async def activate(caller: Authenticated, name: str, body: Activation) -> Graph:
    """Makes a revision the active one, or none, if `replacing` is still the active one."""
    return await caller.app.graphs.activate(name, **vars(body), by=caller.by)


@routes.post("/graphs/{name}/archive", AUTHOR)
async def archive(caller: Authenticated, name: str) -> Graph:
    return await caller.app.graphs.archive(name, by=caller.by)


@routes.post("/graphs/{name}/restore", AUTHOR)
async def restore(caller: Authenticated, name: str) -> Graph:
    return await caller.app.graphs.restore(name, by=caller.by)


@routes.post("/graphs/{name}/fork", AUTHOR, status=201)
async def fork(caller: Authenticated, name: str, body: Base = _USUAL_BASE) -> GraphDraft:
    return await caller.app.graphs.fork(name, revision=body.revision, by=caller.by)


@routes.get("/graphs/{name}/presets", READ)
async def presets(
    caller: Authenticated, name: str, limit: Limit = 100, after: After = None
) -> Page[Preset]:
    return await caller.app.graphs.presets(name, limit=limit, after=after)


@routes.get("/graphs/{name}/presets/{preset}", READ)
async def preset(caller: Authenticated, name: str, preset: str) -> Preset:
    return await caller.app.graphs.preset(name, preset)


@routes.put("/graphs/{name}/presets/{preset}", AUTHOR)
async def put_preset(caller: Authenticated, name: str, preset: str, body: NewPreset) -> Preset:
    """Adds a preset or, given the `generation` that was read, replaces it."""
    options: dict[str, Any] = vars(body) | {"limits": limits_of(body.limits)}
    return await caller.app.graphs.put_preset(name, preset, **options)


@routes.delete("/graphs/{name}/presets/{preset}", AUTHOR, status=204)
async def delete_preset(caller: Authenticated, name: str, preset: str, generation: int) -> None:
    await caller.app.graphs.delete_preset(name, preset, generation=generation)


@routes.post("/graph-drafts", AUTHOR, status=201)
async def draft(caller: Authenticated, body: Source) -> GraphDraft:
    return await caller.app.graphs.draft(body.document, by=caller.by)


@routes.get("/graph-drafts", READ)
async def drafts(
    caller: Authenticated, name: str | None = None, limit: Limit = 100, after: After = None
) -> Page[GraphDraft]:
    return await caller.app.graphs.drafts(name=name, limit=limit, after=after)


@routes.get("/graph-drafts/{id}", READ)
async def get_draft(caller: Authenticated, id: str) -> GraphDraft:
    return await caller.app.graphs.get_draft(id)


@routes.put("/graph-drafts/{id}", AUTHOR)
async def change(caller: Authenticated, id: str, body: Rewrite) -> GraphDraft:
    return await caller.app.graphs.change(id, **vars(body), by=caller.by)


@routes.delete("/graph-drafts/{id}", AUTHOR, status=204)
async def discard(caller: Authenticated, id: str, generation: int) -> None:
    await caller.app.graphs.discard(id, generation=generation)


@routes.post("/graph-drafts/{id}/fork", AUTHOR, status=201)
async def fork_draft(caller: Authenticated, id: str) -> GraphDraft:
    return await caller.app.graphs.fork_draft(id, by=caller.by)


@routes.post("/graph-drafts/{id}/publish", AUTHOR, status=201)
async def publish(caller: Authenticated, id: str, body: Publication) -> Revision:
    return await caller.app.graphs.publish(id, **vars(body), by=caller.by)


@routes.get("/graph-packages/{name}", READ)
async def package(caller: Authenticated, name: str) -> Package:
    return await caller.app.graphs.package(name)


@routes.put("/graph-packages/{name}", AUTHOR)
async def apply_package(caller: Authenticated, name: str, body: NewPackage) -> Package:
    """Validates graphs together, and writes all their drafts or none."""
    return await caller.app.graphs.apply_package(name, **vars(body), by=caller.by)


@routes.delete("/graph-packages/{name}", AUTHOR, status=204)
async def discard_package(caller: Authenticated, name: str, generation: int) -> None:
    await caller.app.graphs.discard_package(name, generation=generation)


@routes.post("/graph-packages/{name}/publish", AUTHOR)
async def publish_package(caller: Authenticated, name: str, body: Publication) -> Package:
    return await caller.app.graphs.publish_package(name, **vars(body), by=caller.by)


@run_routes.get("/runs/{id}/graph", READ)
async def of_run(caller: Authenticated, id: str) -> RunGraph:
    """The run's graph, with each node's state."""
    if graph := await caller.app.graphs.of_run(id):
        return graph
    raise NotFound(f"run {id} is of a Python workflow, and has no graph", what="graph", id=id)


@run_routes.post("/runs/{id}/graph/edits", AUTHOR)
async def edit(caller: Authenticated, id: str, body: Edit) -> Edited:
    """Changes one live run's graph. It also needs the scope operate."""
    caller.require(OPERATE)
    return await caller.shaped(caller.app.graphs.edit(id, **vars(body), by=caller.by), Edited)


@run_routes.post("/runs/{id}/continue", START, status=201, responses=runs.FOUND)
async def continue_run(caller: Authenticated, id: str, body: Passes) -> Answer[StartedRun]:
    """Starts a run that takes an exhausted loop up again."""
    starting = caller.app.graphs.continue_run(id, passes=body.passes, by=caller.by)
    return await runs.started(caller, starting)
