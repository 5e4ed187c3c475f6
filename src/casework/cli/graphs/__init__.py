"""`casework graphs`."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from casework.cli import group
from casework.cli.commands import Invocation, bare_app, command
from casework.cli.graphs import packages, presets, runs
from casework.cli.graphs.common import (
    Activate,
    GraphName,
    Handlers,
    Number,
    generation,
    graphs_of,
    print_lines,
    report,
    reporting,
)
from casework.cli.options import After, By, Limit
from casework.cli.output import inline
from casework.errors import CaseworkError, Conflict, Invalid, NotFound
from casework.graphs.records import Diagram, Graph, GraphDraft

commands = group("graphs")
commands.add_typer(presets.commands)
commands.add_typer(packages.commands)
runs.register(commands)

DraftId = Annotated[str, typer.Argument(metavar="DRAFT", help="The draft's id.")]
Generation = Annotated[int, generation("The draft's, as you read it.")]
Document = Annotated[Path, typer.Argument(metavar="FILE", help="YAML or JSON.")]


def _state(graph: Graph) -> str:
    active = f"revision {graph.active} is active" if graph.active else "no revision is active"
    return f"{graph.name}: {'archived' if graph.archived else active}"


@command(commands, creates=True)
async def validate(
    cli: Invocation,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Files, or a package's folder.")
    ],
    app_name: Handlers = None,
) -> None:
    """Check graphs together, and print every problem with its file, line and path.

    Nothing is written. The exit status is 1 if there is a problem.
    """
    graphs = graphs_of(cli, app_name)
    from casework.graphs.reading import members

    documents = [each for path in paths for each in (members(path) if path.is_dir() else [path])]
    if problems := await graphs.validate(*documents):
        report(cli, problems)
    unchecked = "" if app_name else " The names of handlers were not checked: add --app."
    cli.out.answer(f"No problems.{unchecked}", {"problems": []})


@command(commands, creates=True)
async def draft(cli: Invocation, file: Document, by: By = None) -> None:
    """Store a file as a new draft, and print the draft's id and generation."""
    with reporting(cli):
        _print_draft(cli, await cli.app.graphs.draft(file, by=by))


@command(commands)
async def change(
    cli: Invocation, id: DraftId, file: Document, generation: Generation, by: By = None
) -> None:
    """Replace a draft's document, and print the draft's id and generation."""
    with reporting(cli):
        _print_draft(cli, await cli.app.graphs.change(id, file, generation=generation, by=by))


def _print_draft(cli: Invocation, stored: GraphDraft) -> None:
    cli.out.answer(f"{stored.id} {stored.generation}", stored)


@command(commands)
async def drafts(
    cli: Invocation,
    name: Annotated[str | None, typer.Argument(metavar="GRAPH", help="Only this graph's.")] = None,
    limit: Limit = 100,
    after: After = None,
) -> None:
    """List drafts."""
    cli.out.page(
        await cli.app.graphs.drafts(name=name, limit=limit, after=after),
        {
            "id": lambda each: each.id,
            "graph": lambda each: each.name,
            "generation": lambda each: each.generation,
            "by": lambda each: each.by,
            "updated": lambda each: each.updated_at,
            "package": lambda each: each.package,
        },
        empty="No drafts.",
    )


@command(commands)
async def discard(cli: Invocation, id: DraftId, generation: Generation) -> None:
    """Remove a draft."""
    await cli.app.graphs.discard(id, generation=generation)
    cli.out.answer(f"Discarded draft {id}.", {"id": id})


@command(commands, creates=True)
async def publish(
    cli: Invocation,
    what: Annotated[
        str, typer.Argument(metavar="FILE", help="A file, a package's folder, or a draft's id.")
    ],
    generation: Annotated[int | None, generation("For a draft: its own, as you read it.")] = None,
    activate: Activate = True,
    app_name: Handlers = None,
    by: By = None,
) -> None:
    """Validate a graph, make it the next revision, and activate that."""
    graphs, path = graphs_of(cli, app_name), Path(what)
    with reporting(cli):
        if path.is_dir():
            name = path.resolve().name
            applied = await graphs.apply_package(name, path, generation=generation, by=by)
            try:
                await packages.publish(cli, name, applied.generation, activate, app_name, by)
            except (CaseworkError, typer.Exit):  # drafts would block the next try
                with suppress(Conflict):
                    await graphs.discard_package(name, generation=applied.generation)
                raise
            return
        if generation is not None:
            new = await graphs.publish(what, generation=generation, activate=activate, by=by)
        elif path.exists():
            new = await graphs.deploy(path, activate=activate, by=by)
        else:
            raise Invalid(f"there is no file {what}: for a draft, add its --generation")
    state = "active" if activate else "not active"
    cli.out.answer(f"Published {new.name}, revision {new.number} ({state}).", new)


@command(commands)
async def activate(
    cli: Invocation,
    name: GraphName,
    revision: Annotated[int, typer.Argument(metavar="REVISION", help="0 leaves none active.")],
    replacing: Annotated[
        int, typer.Option(metavar="N", help="The revision that is active now, or 0 for none.")
    ],
    by: By = None,
) -> None:
    """Choose the revision that new runs start from."""
    graphs = cli.app.graphs
    graph = await graphs.activate(name, revision or None, replacing=replacing or None, by=by)
    cli.out.answer(_state(graph), graph)


@command(commands)
async def archive(cli: Invocation, name: GraphName, by: By = None) -> None:
    """Block publishing, activating and starting a graph. Its history and runs stay."""
    graph = await cli.app.graphs.archive(name, by=by)
    cli.out.answer(_state(graph), graph)


@command(commands)
async def restore(cli: Invocation, name: GraphName, by: By = None) -> None:
    """Undo the archiving of a graph."""
    graph = await cli.app.graphs.restore(name, by=by)
    cli.out.answer(_state(graph), graph)


@command(commands)
async def fork(
    cli: Invocation,
    name: Annotated[str, typer.Argument(metavar="GRAPH", help="With --draft, a draft's id.")],
    revision: Number = None,
    of_draft: Annotated[bool, typer.Option("--draft", help="Fork a draft.")] = False,
    by: By = None,
) -> None:
    """Make a draft from a revision or a draft, and print its id and generation."""
    graphs = cli.app.graphs
    forking = (
        graphs.fork_draft(name, by=by) if of_draft else graphs.fork(name, revision=revision, by=by)
    )
    _print_draft(cli, await forking)


@command(commands, "list")
async def list_graphs(cli: Invocation, limit: Limit = 100, after: After = None) -> None:
    """List graphs, with their active and latest revisions."""
    cli.out.page(
        await cli.app.graphs.list(limit=limit, after=after),
        {
            "name": lambda graph: graph.name,
            "active": lambda graph: graph.active,
            "latest": lambda graph: graph.latest,
            "archived": lambda graph: "archived" if graph.archived else None,
        },
        empty="No graphs.",
    )


@command(commands)
async def show(
    cli: Invocation,
    name: Annotated[str, typer.Argument(metavar="GRAPH", help="With --draft, a draft's id.")],
    revision: Number = None,
    of_draft: Annotated[bool, typer.Option("--draft", help="Show a draft.")] = False,
) -> None:
    """Print a revision's or a draft's document as it was written."""
    graphs = cli.app.graphs
    found = await graphs.get_draft(name) if of_draft else await graphs.revision(name, revision)
    print_lines(cli, found.source, found)


@command(commands)
async def history(
    cli: Invocation, name: GraphName, limit: Limit = 100, after: After = None
) -> None:
    """List who published, activated and archived a graph, newest first."""
    cli.out.page(
        await cli.app.graphs.history(name, limit=limit, after=after),
        {
            "action": lambda change: change.action,
            "revision": lambda change: change.revision,
            "by": lambda change: change.by,
            "at": lambda change: change.at,
        },
        empty="It has only drafts.",
    )


@command(commands)
async def diff(
    cli: Invocation,
    name: GraphName,
    old: Annotated[int, typer.Argument(metavar="OLD", help="A revision.")],
    new: Annotated[int, typer.Argument(metavar="NEW", help="Another.")],
) -> None:
    """Compare what two revisions do. Titles, layout and comments do not count."""
    cli.out.items(
        await cli.app.graphs.diff(name, old, new),
        {
            "change": lambda each: each.change,
            "path": lambda each: each.path,
            "old": lambda each: None if each.change == "added" else inline(each.old),
            "new": lambda each: None if each.change == "removed" else inline(each.new),
        },
        empty="They do the same.",
    )


@command(commands)
async def export(
    cli: Invocation,
    name: GraphName,
    revision: Annotated[int | None, typer.Option(metavar="N", help="Only this one.")] = None,
) -> None:
    """Print a graph's revisions and the graphs that they pin, as JSON for `import`."""
    cli.out.json(await cli.app.graphs.export(name, revision=revision))


@command(commands, "import", creates=True)
async def import_graph(
    cli: Invocation,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `export` printed.")],
    by: By = None,
) -> None:
    """Add the exported revisions that are missing here. Nothing is overwritten or activated."""
    try:
        exported: Any = json.loads(file.read_bytes())
    except (ValueError, RecursionError):
        raise Invalid(f"{file} is not JSON, as `graphs export` prints it") from None
    graph = await cli.app.graphs.import_(exported, by=by)
    cli.out.answer(_state(graph), graph)


@command(commands, creates=True)
async def draw(
    cli: Invocation,
    what: Annotated[
        str, typer.Argument(metavar="GRAPH", help="A graph's name or file; with --run, a run's id.")
    ],
    revision: Number = None,
    of_run: Annotated[bool, typer.Option("--run", help="Show each node's state in a run.")] = False,
) -> None:
    """Print a graph as a Mermaid flowchart."""
    graphs = graphs_of(cli, None)
    diagram: Diagram | None
    if os.path.isfile(what):
        with reporting(cli):
            diagram = await graphs.preview(Path(what))
    else:
        bare_app(cli.db, must_exist=True)
        diagram = await (graphs.of_run(what) if of_run else graphs.diagram(what, revision=revision))
    if diagram is None:
        raise NotFound(
            f"run {what} is of a Python workflow, and has no graph", what="graph", id=what
        )
    print_lines(cli, diagram.mermaid(), diagram)


@command(commands, creates=True)
async def schema(cli: Invocation) -> None:
    """Print the JSON Schema of the graph format, for an editor or a model."""
    cli.out.json(cli.app.graphs.schema())
