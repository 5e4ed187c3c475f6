"""A diagram as a Mermaid flowchart."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from casework.graphs.records import Diagram, GraphEdge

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


def flowchart(diagram: "Diagram") -> str:
    # Numbered, because an id such as `end` is one of Mermaid's own words.
    names = {node.id: f"n{number}" for number, node in enumerate(diagram.nodes)}
    lines = []
    for node in diagram.nodes:
        left, right = _BRACKETS[node.kind]
        text = "<br>".join(
            map(_text, filter(None, [node.title or node.id, node.detail, node.state]))
        )
        style = f":::{node.state}" if node.state in _STYLES else ""
        lines.append(f'{names[node.id]}{left}"{text}"{right}{style}')
    lines += [f"{names[edge.source]} {_arrow(edge)} {names[edge.target]}" for edge in diagram.edges]
    used = {node.state for node in diagram.nodes}
    lines += [f"classDef {state} {style}" for state, style in _STYLES.items() if state in used]
    return "\n    ".join(["flowchart TD", *lines])


def _arrow(edge: "GraphEdge") -> str:
    if edge.back:
        return '-.->|"again"|'
    if edge.when is None:
        return "-->"
    return f'-->|"{_text(edge.when) if isinstance(edge.when, str) else str(edge.when).lower()}"|'


def _text(text: str) -> str:
    """All else is written as an entity, so that no text can act as markup."""
    return re.sub(r"[^\w .,=+()/'-]", lambda match: f"#{ord(match[0])};", " ".join(text.split()))
