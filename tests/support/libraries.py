"""The libraries that tests use beside the core. Some have no build for every Python and system.

Run as a module, it installs as many of them as this machine can have.
"""

import os
import re
import subprocess
import sys
import tomllib
from functools import cache
from importlib import metadata, util

from support import ROOT

PINS = ROOT / "requirements-dev.txt"
#: No test runs without these.
ESSENTIAL = ["anyio", "pytest", "pytest-timeout", "pytest-xdist"]
#: The pins serve as constraints, which cannot name an extra.
WITH_EXTRAS = ["fastmcp-slim[client]"]


def extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return project["optional-dependencies"]


def requirements():
    pins = re.findall(r"^\w[^#\n]*", PINS.read_text("utf-8"), re.M)
    ours = [each for extra in extras().values() for each in extra]
    return [*ours, *map(str.strip, pins), *WITH_EXTRAS]


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0]


@cache
def missing():
    """The requirements that are not installed."""
    return [each for each in requirements() if not any(metadata.distributions(name=name_of(each)))]


def lack_shown_by(failure):
    """What a failure's text says is missing, if it really is. It may quote another process."""
    if not missing():
        return None
    for extra in re.findall(r"casework\[([\w-]+)\]", failure):
        if lacking := [each for each in extras().get(extra, ()) if each in missing()]:
            return f"the extra {extra} needs {name_of(lacking[0])}, which is not installed"
    for module in re.findall(r"No module named \\?'(\w+)", failure):
        if util.find_spec(module) is None:
            return f"the module {module} is not installed"
    return None


def pip_installs(wanted):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    return subprocess.run([*pip, "--constraint", PINS, *wanted]).returncode == 0


def install_most(wanted, installs=pip_installs):
    """Returns those that cannot be installed. pip takes all or none, so it halves the list."""
    if installs(wanted):
        return []
    if len(wanted) == 1:
        return wanted
    middle = len(wanted) // 2
    return install_most(wanted[:middle], installs) + install_most(wanted[middle:], installs)


if __name__ == "__main__":
    if os.environ.get("CASEWORK_NO_SKIPS"):
        sys.exit(not pip_installs(requirements()))
    if not pip_installs(ESSENTIAL):
        sys.exit(1)
    for requirement in install_most(requirements()):
        print(f"{requirement} cannot be installed here, so the tests that need it will skip.")
