"""Draws a memory's sources and derivatives."""

from collections import defaultdict, deque
from collections.abc import Iterator

from casework.cli.output import Output, shown
from casework.memory.records import Derivation

#: For each id, the ids that hang from it, and the line for each.
Branches = dict[str, list[tuple[str, str]]]

# A tree goes on at the margin below this depth, or a chain's drawing would grow with its square.
_DEEPEST = 8


def label(id: str, number: int, erased: bool = False) -> str:
    return f"{id} v{number}{' (erased)' if erased else ''}".lstrip()


def draw(out: Output, root: str, links: list[Derivation]) -> None:
    up: Branches = defaultdict(list)
    down: Branches = defaultdict(list)
    for link in links:
        source = (link.source_version, link.source_erased)
        derived = (link.version, link.erased)
        into = f"{label(link.source_id, *source)}, into {label('', *derived)}"
        up[link.id].append((link.source_id, into))
        out_of = f"{label(link.id, *derived)}, from {label('', *source)}"
        down[link.source_id].append((link.id, out_of))
    for heading, branches in (("Its sources", up), ("Derived from it", down)):
        out.text(f"{heading}:" if root in branches else f"{heading}: none", "bold")
        for line in _tree(root, branches) if root in branches else ():
            print(shown(line))  # not through rich, which would take minutes over a long chain


def _tree(root: str, branches: Branches) -> Iterator[str]:
    """A line for each link. An id's own branches are drawn once, however often it is reached."""
    drawn, postponed = {root}, deque([root])
    waiting: set[str] = set()

    def below(id: str, margin: str) -> list[tuple[str, str, str, bool]]:
        return [(*each, margin, not at) for at, each in enumerate(reversed(branches[id]))]

    while postponed:
        waiting.discard(top := postponed.popleft())
        yield top if top == root else f"{top}, continued"
        stack = below(top, "")
        while stack:
            id, line, margin, last = stack.pop()
            inner = margin + ("   " if last else "│  ")
            again = id in drawn
            if id in branches and not again:
                drawn.add(id)
                if len(inner) < 3 * _DEEPEST:
                    stack += below(id, inner)
                else:
                    postponed.append(id)
                    waiting.add(id)
            pointer = " (see below)" if id in waiting else " (see above)" if again else ""
            yield f"{margin}{'└─' if last else '├─'} {line}{pointer}"
