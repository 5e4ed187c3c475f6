"""The markers and labels that the interpreter journals, from which `progress` reads a run's state.

Every call has a label: its node's id, `#2` from the second round on, `[0]` for a fan-out's member,
and `:` and a word for a call that only prepares the node's work.
"""

import re
from typing import NamedTuple

#: A join or a fan-out has finished.
JOINED = "graph.joined"
#: A node has failed with no call to show for it, and the run goes on.
FAILED = "graph.failed"
#: The run is about to end, and can take no further edit.
ENDED = "graph.ended"
EXHAUSTED = "graph.exhausted"
#: An expression that was evaluated in the sandbox, with its result.
EXPRESSION = "graph.expression"

_LABEL = re.compile(r"([\w-]+)(?:#\d+)?(\[\d+\])?(:.*)?")


class Label(NamedTuple):
    node: str
    member: bool
    preparing: bool


def label(node: str, round: int) -> str:
    return node if round == 1 else f"{node}#{round}"


def read(text: str) -> Label | None:
    parts = _LABEL.fullmatch(text)
    return parts and Label(parts[1], bool(parts[2]), bool(parts[3]))
