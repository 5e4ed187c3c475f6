"""`casework graphs presets`."""

from typing import Annotated, Any

import typer

from casework.cli import group, options
from casework.cli.commands import Invocation, command
from casework.cli.graphs.common import GraphName, Number, generation
from casework.cli.options import After, Limit
from casework.cli.output import inline

commands = group("presets", "Keep configuration and limits for a revision, under a name.")

PresetName = Annotated[str, typer.Argument(metavar="PRESET", help="The preset's name.")]


@command(commands)
async def put(
    cli: Invocation,
    name: GraphName,
    preset: PresetName,
    config: Annotated[Any, options.json_value("Merged over the graph's defaults.")] = None,
    settings: options.LimitSettings = None,
    revision: Number = None,
    generation: Annotated[int | None, generation("Needed to replace a preset.")] = None,
) -> None:
    """Add or replace a preset, and print its generation."""
    stored = await cli.app.graphs.put_preset(
        name,
        preset,
        revision=revision,
        config=config,
        limits=options.read_limits(settings),
        generation=generation,
    )
    cli.out.answer(str(stored.generation), stored)


@command(commands, "list")
async def list_presets(
    cli: Invocation, name: GraphName, limit: Limit = 100, after: After = None
) -> None:
    """List a graph's presets."""
    cli.out.page(
        await cli.app.graphs.presets(name, limit=limit, after=after),
        {
            "name": lambda preset: preset.name,
            "generation": lambda preset: preset.generation,
            "revision": lambda preset: preset.revision,
            "config": lambda preset: inline(preset.config),
            "limits": lambda preset: inline(preset.limits),
        },
        empty="No presets.",
    )


@command(commands)
async def delete(
    cli: Invocation,
    name: GraphName,
    preset: PresetName,
    generation: Annotated[int, generation("The preset's, as you read it.")],
) -> None:
    """Remove a preset. Runs that started from it go on."""
    await cli.app.graphs.delete_preset(name, preset, generation=generation)
    cli.out.answer(f"Deleted the preset {preset}.", {"graph": name, "name": preset})
