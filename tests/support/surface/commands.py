"""The commands, with their arguments and flags."""

import inspect

import typer.main

from casework.cli import program

from support import cli_reference
from support.surface import spelling


def lines(top=None):
    top = typer.main.get_command(top or program())
    yield from (f"casework: {each.opts[0]}" for each in top.params)
    described = {each.command_path: _describe(each) for each in cli_reference.commands(top)}
    shared = set.intersection(*(options for _, options in described.values()))
    yield from (f"every command: {option}" for option in shared)
    for path, (usage, options) in described.items():
        yield " ".join([path, *usage])
        yield from (f"{path}: {option}" for option in options - shared)


def _describe(context):
    """What a command cannot do without, and what else it takes."""
    declared = inspect.signature(context.command.callback).parameters
    arguments, required, options = [], [], set()
    for each in context.command.params:
        default, repeats = declared[each.name].default, each.multiple or each.nargs != 1
        if each.param_type_name == "argument":
            name = (each.metavar or each.name.upper()).removesuffix("...")
            word = name + ("..." if repeats else "")
            arguments.append(word if each.required else f"[{word}]")
        else:
            name = "/".join(each.opts + each.secondary_opts)
            word = name + ("" if each.is_flag else " VALUE") + (", repeatable" if repeats else "")
            if each.required:
                required.append(word)
            elif default is None or default is False:
                options.add(word)
            else:
                options.add(f"{word}, default {spelling.value(default)}")
        options |= set(spelling.choices(name, declared[each.name].annotation))
    return [*arguments, *sorted(required)], options
