"""Named checks of casework's promises, to run against a database, a pooler or a wrapped app."""

from casework.testing.conformance.runner import Report, Result, names, run

__all__ = ["Report", "Result", "names", "run"]
