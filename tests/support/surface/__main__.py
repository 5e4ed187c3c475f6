import sys

from support import ROOT
from support.surface import DOORS, FOLDER, subject, update

changelog, unexplained = (ROOT / "CHANGELOG.md").read_text("utf-8"), []
for door, lines in DOORS.items():
    added, removed, kept = update(FOLDER / f"{door}.txt", lines(), changelog)
    for sign, some in (("+", added), ("-", removed)):
        for line in sorted(some):
            print(sign, line)
    unexplained += [f"{line}    (name `{subject(line)}`)" for line in sorted(kept)]
if unexplained:
    problem = "These are gone, and no unreleased entry of CHANGELOG.md gives their upgrade step:"
    sys.exit("\n  ".join([problem, *unexplained]))
