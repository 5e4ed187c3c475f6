"""What strict mypy makes of a user's program."""

import re
import subprocess
import sys


def mypy_agrees(program, folder):
    """A line's comment is the type that it reveals, or `error`. Other lines must pass."""
    (folder / "program.py").write_text(program)
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    said = re.findall(r'program.py:(\d+): (?:note: Revealed type is "(.*)"|error)', done.stdout)
    found = {int(line): re.sub(r"\w+\.", "", revealed) or "error" for line, revealed in said}
    lines = enumerate(program.splitlines(), 1)
    expected = {number: line.partition("  # ")[2] for number, line in lines if "  # " in line}
    assert found == expected, done.stdout + done.stderr
