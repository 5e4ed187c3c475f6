"""A group of commands, which prints its help when none is named."""

import typer


def group(name: str, summary: str) -> typer.Typer:
    return typer.Typer(
        name=name,
        help=summary,
        callback=help_unless_invoked,
        invoke_without_command=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )


def help_unless_invoked(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        print(context.get_help())
