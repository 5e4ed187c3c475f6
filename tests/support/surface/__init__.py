"""The public surface as lines of text, and its record in tests/surface.

A line holds one promise. What may be added without harm, such as an option or a field, is a line of
its own. What may not, such as a required argument, is part of the line of its function or route.
"""

from support import ROOT
from support.surface import commands, library, routes

FOLDER = ROOT / "tests" / "surface"
DOORS = {
    "library": library.lines,
    "cli": commands.lines,
    "http": routes.lines,
    "mcp": library.tool_lines,
}


def read(record):
    return set(record.read_text("utf-8").splitlines())


def check(record, lines):
    recorded, present = read(record), set(lines)
    if broken := sorted(recorded - present):
        advice = "These were released, and are now gone or changed. Put them back:"
        raise AssertionError("\n  ".join([advice, *broken]))
    if new := sorted(present - recorded):
        advice = "These are not recorded. Make them private, or keep them for good: make surface"
        raise AssertionError("\n  ".join([advice, *new]))


def extend(record, lines):
    """Adds what is new, and returns that. It never removes a line."""
    recorded = read(record)
    new = set(lines) - recorded
    record.write_text("".join(f"{line}\n" for line in sorted(recorded | new)), "utf-8")
    return sorted(new)
