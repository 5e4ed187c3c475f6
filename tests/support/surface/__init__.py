"""The public surface as lines of text, and its record in tests/surface.

A line holds one promise. What may be added without harm, such as an option or a field, is a line of
its own. What may not, such as a required argument, is part of the line of its function or route.
"""

import re

from support import ROOT
from support.surface import commands, library, printed, routes

FOLDER = ROOT / "tests" / "surface"
DOORS = {
    "library": library.lines,
    "cli": commands.lines,
    "json": printed.lines,
    "http": routes.lines,
    "mcp": library.tool_lines,
}


def read(record):
    return set(record.read_text("utf-8").splitlines())


def check(record, lines):
    recorded, present = read(record), set(lines)
    if broken := sorted(recorded - present):
        advice = (
            "These were released, and are now gone or changed. Put them back or, if users gain,"
            " give the upgrade step in CHANGELOG.md and then: make surface"
        )
        raise AssertionError("\n  ".join([advice, *broken]))
    if new := sorted(present - recorded):
        advice = "These are not recorded. Make them private, or promise them: make surface"
        raise AssertionError("\n  ".join([advice, *new]))


def update(record, lines, changelog):
    """Adds what is new, and removes what is gone if the changelog tells users what to do."""
    recorded, present = read(record), set(lines)
    named = _named_with_an_upgrade_step(changelog)
    kept = {line for line in recorded - present if subject(line) not in named}
    record.write_text("".join(f"{line}\n" for line in sorted(present | kept)), "utf-8")
    return present - recorded, recorded - present - kept, kept


def subject(line):
    """The last name of the function, field, command or route that a line is about."""
    line = line.removeprefix("every command: --")
    head = re.split(r": |\((?!\)\.)| (?:is |derives |defines |= |--|\[?[A-Z]+\b)", line)[0]
    return re.findall(r"[\w-]+", re.sub(r"{.*?}", "", head))[-1]


def _named_with_an_upgrade_step(changelog):
    unreleased = changelog.partition("\n## Unreleased\n")[2].partition("\n## ")[0]
    entries = [entry for entry in unreleased.split("\n- ") if "**Upgrade:**" in entry]
    code = " ".join(span for entry in entries for span in re.findall(r"`([^`]+)`", entry))
    return set(re.findall(r"\w[\w-]*", re.sub(r"{.*?}", "", code)))
