"""CSV as a spreadsheet saves it: the header is found by the columns that it must have."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from itertools import islice
from typing import NamedTuple

from casework.errors import Invalid
from casework.tabular.text import TextFile

_DELIMITERS = ",;\t|"
_LINES_TO_SEARCH = 50


class Row(NamedTuple):
    #: As a spreadsheet numbers it.
    number: int
    #: By each column's `plain_name`, without the spaces around them.
    cells: dict[str, str]
    #: Why the cells cannot be trusted.
    flaw: str | None = None


def plain_name(header: str) -> str:
    """`Due Date` as `due_date`."""
    return "_".join(unicodedata.normalize("NFC", header).lower().split())


def _likeness(name: str) -> str:
    return re.sub("[_-]", "", plain_name(name))


class Sheet:
    """`needed` maps each column that must be there to advice for when it is not."""

    def __init__(self, file: TextFile, needed: Mapping[str, str]) -> None:
        self.file = file
        self._delimiter, self._header_row, header = self._find_header(needed)
        self._names = [plain_name(cell) for cell in header]
        self._by_likeness = {_likeness(name): name for name in self._names if name}
        for likeness, count in Counter(map(_likeness, filter(None, self._names))).items():
            if count > 1:
                problem = f"{count} columns are named {self._by_likeness[likeness]!r}: rename one"
                raise file.problem(self._header_row, problem)

    def column(self, name: str) -> str | None:
        """The column that a name means, whatever its letter case and spacing."""
        return self._by_likeness.get(_likeness(name))

    def rows(self) -> Iterator[Row]:
        width = len(self._names)
        for number, cells in self._records(self._delimiter):
            if number <= self._header_row or not any(cells) or self._is_header(cells):
                continue
            flaw = None
            if any(cells[width:]):
                flaw = (
                    f"it has {len(cells)} cells and the header has {width}:"
                    f" put quotes around a value that holds {self._delimiter!r}"
                )
            cells += [""] * (width - len(cells))
            named = {name: cell for name, cell in zip(self._names, cells, strict=False) if name}
            yield Row(number, named, flaw)

    def _is_header(self, cells: list[str]) -> bool:
        """As where two exports were joined."""
        return len(cells) == len(self._names) > 1 and all(
            plain_name(cell) == name for cell, name in zip(cells, self._names, strict=True)
        )

    def _records(self, delimiter: str) -> Generator[tuple[int, list[str]], None, None]:
        number = 0
        with closing(self.file.lines()) as lines:
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                for number, cells in enumerate(reader, 1):
                    yield number, list(map(_tidy, cells))
            except csv.Error as error:
                problem = f"a quotation mark is out of place, or a cell is too long ({error})"
                raise self.file.problem(number + 1, problem) from None

    def _find_header(self, needed: Mapping[str, str]) -> tuple[str, int, list[str]]:
        with closing(self.file.lines()) as lines:
            top = list(islice(lines, _LINES_TO_SEARCH))
        stated = re.match(r'(?i)"?sep=([^\n" ])', top[0]) if top else None
        candidates = []
        for delimiter in stated[1] if stated else _DELIMITERS:
            with suppress(csv.Error):
                reader = csv.reader(top, delimiter=delimiter, skipinitialspace=True)
                for number, cells in enumerate(reader, 1):
                    candidates.append((delimiter, number, [cell.strip() for cell in cells]))
        wanted = set(map(_likeness, needed))

        def fitness(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
            _, number, cells = candidate
            return len(wanted & set(map(_likeness, cells))), sum(map(bool, cells)), -number

        if not any(any(cells) for _, _, cells in candidates):
            raise Invalid(f"{self.file.path.name} has no header in its first rows: is it empty?")
        delimiter, number, header = max(candidates, key=fitness)
        for name, advice in needed.items():
            if _likeness(name) not in map(_likeness, header):
                found = ", ".join(filter(None, header))
                problem = f"there is no column {name!r} among {found:.500}: {advice}"
                raise self.file.problem(number, problem)
        return delimiter, number, header


def _tidy(cell: str) -> str:
    """Cells that look alike must be alike, or one invoice would have two keys."""
    return unicodedata.normalize("NFC", cell).replace("\u00a0", " ").strip()
