"""The app that a command works on: the user's own, or a bare one on a database."""

import importlib
import os
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType

from casework.app import App
from casework.errors import Invalid


def bare(db: str | None, *, must_exist: bool) -> App:
    app = App(db)
    address = app._database.url.removeprefix("sqlite:///")
    if must_exist and "://" not in address and not os.path.isfile(os.path.expanduser(address)):
        raise Invalid(f"there is no database at {address}: name one with --db or CASEWORK_DB")
    return app


def load(name: str, db: str | None) -> App:
    place, _, attribute = name.rpartition(":")
    if not place or not attribute.isidentifier():
        raise Invalid(f"APP must be module:attribute or file.py:attribute, not {name!r}")
    module = _import_file(Path(place)) if place.endswith(".py") else _import(place, Path.cwd())
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        found = [key for key, value in vars(module).items() if isinstance(value, App)]
        advice = f": try {place}:{found[0]}" if found else ""
        raise Invalid(f"{place} has no App named {attribute}{advice}")
    if db is not None:
        app._use(db)
    return app


def _import_file(path: Path) -> ModuleType:
    """Under the name that `import` would give it, so that its relative imports work."""
    if not path.is_file():
        raise Invalid(f"there is no file {path}")
    folder, parts = path.absolute().parent, [] if path.stem == "__init__" else [path.stem]
    while (folder / "__init__.py").is_file() and folder.name:
        folder, parts = folder.parent, [folder.name, *parts]
    module = _import(".".join(parts), folder)
    if Path(getattr(module, "__file__", None) or "").resolve() != path.resolve():
        raise Invalid(f"cannot import {path}: another module is named {module.__name__}")
    return module


def _import(name: str, folder: Path) -> ModuleType:
    sys.path.insert(0, str(folder))
    try:
        with redirect_stdout(sys.stderr):  # what it prints is no part of the command's answer
            return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        problem = f"{type(error).__name__}: {error}{_place(error)}"
        raise Invalid(f"cannot import {name}: {problem}") from None


def _place(error: BaseException) -> str:
    """The last line of a module's top level that ran. It stands in for the traceback."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.name == "<module>"]
    return f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
