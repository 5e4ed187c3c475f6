"""`casework graphs packages`."""

from pathlib import Path
from typing import Annotated

import typer

from casework.cli import group
from casework.cli.commands import Invocation, command
from casework.cli.graphs.common import Activate, Handlers, generation, graphs_of, reporting
from casework.cli.options import By

commands = group("packages", "Draft and publish graphs that call each other, all or none.")

PackageName = Annotated[str, typer.Argument(metavar="PACKAGE", help="The package's name.")]
Generation = Annotated[int, generation("The package's, as you read it.")]


@command(commands, creates=True)
async def apply(
    cli: Invocation,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Its name is the package's.")],
    generation: Annotated[int | None, generation("Needed to replace earlier drafts.")] = None,
    app_name: Handlers = None,
    by: By = None,
) -> None:
    """Validate a folder's graphs, store them as drafts, and print the name and generation."""
    with reporting(cli):
        package = await graphs_of(cli, app_name).apply_package(
            folder.resolve().name, folder, generation=generation, by=by
        )
    cli.out.answer(f"{package.name} {package.generation}", package)


@command(commands)
async def publish(
    cli: Invocation,
    name: PackageName,
    generation: Generation,
    activate: Activate = True,
    app_name: Handlers = None,
    by: By = None,
) -> None:
    """Publish a package's drafts, each pinned to the others."""
    with reporting(cli):
        package = await graphs_of(cli, app_name).publish_package(
            name, generation=generation, activate=activate, by=by
        )
    state = "active" if activate else "not active"
    cli.out.answer(f"Published {', '.join(sorted(package.digests))} ({state}).", package)


@command(commands)
async def show(cli: Invocation, name: PackageName) -> None:
    """Show a package's generation, its drafts, and the digests that it last published."""
    package = await cli.app.graphs.package(name)
    if cli.out.as_json:
        cli.out.json(package)
        return
    cli.out.table(
        [
            ["generation", package.name, package.generation],
            *(["draft", draft.name, draft.id] for draft in package.drafts),
            *(["published", *each] for each in sorted(package.digests.items())),
        ]
    )


@command(commands)
async def discard(cli: Invocation, name: PackageName, generation: Generation) -> None:
    """Remove a package's drafts. What it has published stays."""
    await cli.app.graphs.discard_package(name, generation=generation)
    cli.out.answer(f"Discarded the drafts of {name}.", {"name": name})
