"""`casework graphs`."""

from casework.cli.commands import group

commands = group("graphs", "Author and publish graph workflows.")
