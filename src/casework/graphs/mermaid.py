"""Writes nodes and edges as a Mermaid flowchart."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Box(NamedTuple):
    id: str
    kind: str
    label: str
    detail: str | None
    state: str | None


class Arrow(NamedTuple):
    source: str
    target: str
    when: bool | str | None
    back: bool


_BRACKETS = {
    "task": ("[", "]"),
    "branch": ("{", "}"),
    "repeat": ("{{", "}}"),
    "join": ("([", "])"),
    "fan_out": ("[/", "\\]"),
    "call": ("[[", "]]"),
    "input": ("[/", "/]"),
    "approval": ("[/", "/]"),
}
_STYLES = {
    "running": "fill:#cfe8ff,color:#000",
    "waiting": "fill:#fff3bf,color:#000",
    "in_doubt": "fill:#ffd8a8,color:#000",
    "succeeded": "fill:#d3f9d8,color:#000",
    "failed": "fill:#ffc9c9,color:#000",
    "cancelled": "fill:#dee2e6,color:#000",
    "skipped": "stroke-dasharray:4",
}


def flowchart(nodes: Sequence[Box], edges: Sequence[Arrow]) -> str:
    # Numbered, because an id such as `end` is one of Mermaid's own words.
    names = {node.id: f"n{number}" for number, node in enumerate(nodes)}
    lines = []
    for node in nodes:
        left, right = _BRACKETS[node.kind]
        text = "<br>".join(map(_text, filter(None, [node.label, node.detail, node.state])))
        style = f":::{node.state}" if node.state in _STYLES else ""
        lines.append(f'{names[node.id]}{left}"{text}"{right}{style}')
    lines += [f"{names[edge.source]} {_arrow(edge)} {names[edge.target]}" for edge in edges]
    used = {node.state for node in nodes}
    lines += [f"classDef {state} {style}" for state, style in _STYLES.items() if state in used]
    return "\n    ".join(["flowchart TD", *lines])


def _arrow(edge: Arrow) -> str:
    if edge.back:
        return '-.->|"again"|'
    if edge.when is None:
        return "-->"
    return f'-->|"{_text(edge.when) if isinstance(edge.when, str) else str(edge.when).lower()}"|'


def _text(text: str) -> str:
    """Escapes all but a few safe characters, so that no text can act as markup."""
    return re.sub(r"[^\w .,=+()/'-]", lambda match: f"#{ord(match[0])};", " ".join(text.split()))
