"""`casework db`."""

from casework.cli.commands import group

commands = group("db", "Look after the database.")
