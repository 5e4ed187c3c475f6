"""`casework tokens`."""

from casework.cli.commands import group

commands = group("tokens", "Tokens for the HTTP API and the console.")
