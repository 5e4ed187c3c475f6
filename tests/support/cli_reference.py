"""Builds the manual's page of commands from their help. Run as a script, it rewrites that page."""

from pathlib import Path

import typer.main

from casework.cli import program

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "cli.md"
SHARED = ("db", "tenant", "as_json", "help")

INTRODUCTION = """\
# The command line

<!-- Generated from the help by `make docs`. The text is in tests/support/cli_reference.py. -->

`casework`, or `python -m casework`, mirrors the library. Every command takes these options after
its name:

| Option | Meaning |
|---|---|
| `--db URL` | A SQLite file or a `postgresql://` URL. The default is `$CASEWORK_DB`, and then `casework.db`. |
| `--tenant NAME` | Act for this tenant. A worker serves all tenants. |
| `--json` | Print one JSON value. A worker logs one JSON object a line. |

`APP` is `module:attribute`, found from the current folder, or `file.py:attribute`. It keeps the
database and tenant that its code gives it, unless `--db` or `--tenant` is given. Only commands that
can add something new, such as `start` or `events send`, create a SQLite file that is missing.
A duration is seconds, or a number
with `s`, `m`, `h` or `d`.

## Output

A terminal gets tables. A pipe gets tab-separated lines with no header, times in UTC, and nothing
cut or wrapped. In both, control characters in users' text are spelled out, as in `\\n`; use `--json`
to get text exactly. A listing with more pages gives the cursor for `--after` on standard error, or
as `next` in JSON. JSON has the keys that [HTTP](http.md) gives for the same request.

An error is one line on standard error.

| Exit status | Meaning |
|---|---|
| 0 | Done. |
| 1 | The request was refused or failed, or an awaited run gave no result. |
| 2 | The command line could not be read. |
| 130, 143 | Interrupted. For a worker, that takes a second signal. |

## JSON

In `--input`, `--payload` and `--result`, no digit is lost. A fraction is read as a `float` if that
gives back the same digits (`1.5`), and otherwise as a `Decimal` (`19.90`). An annotation then
converts it to its own type; without one, the workflow may get either. `NaN` and a name repeated in
one object are refused.

Values that JSON lacks are printed like this:

| Value | Printed as |
|---|---|
| `Decimal`, `UUID` | Text: `"19.90"` |
| Dates, times and durations | ISO 8601 text |
| `bytes` | Base64 text |
| NaN and infinities | `"NaN"`, `"Infinity"`, `"-Infinity"` |
| An integer of over 4,300 digits | Hexadecimal text: `"0x..."` |
| A tuple or a set | An array |
| A dict with keys that are not text | An object, or an array of pairs if two keys would read alike |

## Commands
"""  # noqa: E501


def commands(command=None, parent=None, name="casework"):
    """Every command that does something, as its context."""
    command = command or typer.main.get_command(program())
    context = command.context_class(command, parent, name, terminal_width=96)
    if not hasattr(command, "commands"):
        yield context
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, context, name)


def render():
    sections = [INTRODUCTION]
    for context in commands():
        for parameter in context.command.get_params(context):
            parameter.hidden = parameter.name in SHARED
        text = context.get_help().rstrip()
        sections.append(f"### {context.command_path}\n\n```text\n{text}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(render())
