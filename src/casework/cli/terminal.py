"""Tables for people. Nothing in them is cut: what does not fit is wrapped, or moves down a line."""

from collections.abc import Sequence
from itertools import zip_longest

from rich.console import Console
from rich.text import Text

Row = Sequence[Text]

_GAP = 2
_NARROWEST_LAST_COLUMN = 30
_INDENT = 4


def print_table(console: Console, rows: Sequence[Row], header: Sequence[str]) -> None:
    """Columns that are empty are left out. Those that find no room go under their row, by name."""
    used = [at for at, cells in enumerate(zip(*rows, strict=True)) if any(cells)]
    names = [Text(header[at] if header else "", "bold") for at in used]
    rows = [[row[at] for at in used] for row in rows]
    widths = [max(cell.cell_len for cell in cells) for cells in zip(names, *rows, strict=True)]
    widths = _fitting(widths, console.width)
    lines = _lines(console, names, widths) if header else []
    for row in rows:
        lines += _lines(console, row, widths)
        for name, cell in zip(names[len(widths) :], row[len(widths) :], strict=True):
            if cell:
                below = Text.assemble((f"{name}: " if name else "", "dim"), cell)
                rest = [_INDENT - _GAP, max(console.width - _INDENT, 1)]
                lines += _lines(console, [Text(), below], rest)
    console.print(Text("\n").join(lines), soft_wrap=True)


def _fitting(widths: list[int], room: int) -> list[int]:
    """The widths of the leading columns that fit. Only the table's last column is narrowed."""
    fitting: list[int] = []
    for at, width in enumerate(widths, 1):
        if at == len(widths) and room >= _NARROWEST_LAST_COLUMN:
            width = min(width, room)
        if width > room:
            break
        fitting.append(width)
        room -= width + _GAP
    return fitting or [room]


def _lines(console: Console, row: Row, widths: list[int]) -> list[Text]:
    columns = [
        [cell] if cell.cell_len <= width else cell.wrap(console, width, overflow="fold")
        for cell, width in zip(row, widths, strict=False)
    ]
    lines = []
    for parts in zip_longest(*columns, fillvalue=Text()):
        line = Text()
        for part, width in zip(parts, widths, strict=False):
            line.append(part).append(" " * (width + _GAP - part.cell_len))
        line.rstrip()
        lines.append(line)
    return lines
