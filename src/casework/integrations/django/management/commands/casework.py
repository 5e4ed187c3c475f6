"""`manage.py casework`: the `casework` command, with Django set up and the project's app."""

import argparse
import os
import sys
from typing import Any

import typer
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import connections
from django.utils.module_loading import autodiscover_modules

from casework import cli
from casework.api.app import App
from casework.integrations.django.database import APPS

#: The project's app, where the command line can name it.
app: App


class Command(BaseCommand):
    help = "Runs a casework command, such as `worker` or `runs list`, for this project's app."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("words", nargs=argparse.REMAINDER, help="The command and its options.")

    def handle(self, *args: Any, words: list[str], **options: Any) -> None:
        global app
        autodiscover_modules("workflows")
        if len(APPS) != 1:
            raise CommandError(
                f"{len(APPS)} apps have a Database(app), and this command needs one: make it in a"
                " module named workflows, in one of INSTALLED_APPS"
            )
        app = APPS[0]
        connections.close_all()  # a worker may run for months, and never uses this thread's
        os.environ["CASEWORK_DB"] = app._database.url
        if status := cli.main(_naming_the_app(words)):
            sys.exit(status)


def _naming_the_app(words: list[str]) -> list[str]:
    command: Any = typer.main.get_command(cli.program(words[:1]))
    depth = 0
    while depth < len(words) and words[depth] in getattr(command, "commands", ()):
        command, depth = command.commands[words[depth]], depth + 1
    for parameter in command.params:
        if parameter.name == "app_name":
            flag = parameter.opts[:1] if parameter.param_type_name == "option" else []
            return [*words[:depth], *flag, f"{__name__}:app", *words[depth:]]
    return words
