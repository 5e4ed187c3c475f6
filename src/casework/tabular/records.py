"""The rows and cells that the file readers produce."""

from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

#: How far down a header is looked for.
TOP_ROWS = 50


class CellInfo(NamedTuple):
    """What a workbook knows of a cell besides its text."""

    number: Decimal | None = None
    #: The number as its format rounds it.
    shown: Decimal | None = None
    currency: str = ""
    #: Why it has no value that can be trusted.
    flaw: str | None = None


class Record(NamedTuple):
    """A row whose columns have no names yet."""

    number: int
    cells: list[str]
    info: Mapping[int, CellInfo] = {}


class Row(NamedTuple):
    #: As a spreadsheet numbers it.
    number: int
    #: By each column's `plain_name`, without the spaces around them.
    cells: dict[str, str]
    info: Mapping[str, CellInfo]
    #: Why the cells cannot be trusted.
    flaw: str | None = None

    def text(self, column: str) -> str:
        """Raises `ValueError` for a cell that has lost its value."""
        if column in self.info and (flaw := self.info[column].flaw):
            raise ValueError(f"{column}: {flaw}")
        return self.cells[column]
