"""Fresh databases for benchmarks."""

import itertools
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support import postgres, sql

KINDS = ("sqlite", "postgres")


@contextmanager
def fresh_stores(kind: str) -> Iterator[Callable[[], str]]:
    """Yields a function that gives the URL of a new, empty database."""
    numbers = itertools.count()
    if kind == "sqlite":
        with tempfile.TemporaryDirectory() as folder:
            yield lambda: f"sqlite:///{folder}/{next(numbers)}.db"
        return
    if postgres.programs() is None:
        sys.exit("PostgreSQL's server programs were not found with pg_config")
    with postgres.Server() as server:

        def create() -> str:
            name = f"bench_{next(numbers)}"
            sql(server.url(), f"CREATE DATABASE {name}")
            return server.url(name)

        yield create
