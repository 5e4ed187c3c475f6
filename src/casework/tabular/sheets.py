"""A table as a spreadsheet saves it: the header is found by the columns that it must have."""

import re
import unicodedata
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice

from casework.errors import Invalid
from casework.tabular import delimited
from casework.tabular.headers import Header, plain_name, resembles
from casework.tabular.records import TOP_ROWS, Record, Row
from casework.tabular.sources import Source
from casework.tabular.text import TextFile


class Sheet:
    """`needed` maps each column that must be there to advice for when it is not.

    `columns` names the columns of a file that has no header.
    """

    def __init__(
        self, file: Source, needed: Mapping[str, str], columns: str | Sequence[str] | None = None
    ) -> None:
        self.file, self._delimiter, self._header_row = file, "", 0
        self._header = self._find_header(needed) if columns is None else self._given(columns)
        self._plain = [plain_name(cell) for cell in self._header.cells]
        self.names = self._header.names()
        for name, advice in needed.items():
            if not self.column(name, needed):
                found = ", ".join(filter(None, self._header.cells))
                if not any(map(self._header.mentions, needed)) and columns is None:
                    advice += ". If the file has no header, name its columns with --columns"
                raise self._problem(f"there is no column {name!r} among {found:.500}: {advice}")
        if columns is not None:
            self._check_fit(needed)

    def column(self, name: str, others: Collection[str] = ()) -> str | None:
        """The column that a name means, whatever its letter case, spacing and unit."""
        try:
            index = self._header.find(name, others)
        except ValueError as error:
            raise self._problem(error) from None
        return None if index is None else self.names[index]

    def refuse_near_miss(self, name: str, used: Collection[str | None], *, as_word: bool) -> None:
        """For a name with no column, whose default would silently stand in for the file's value."""
        for column, cell in zip(self.names, self._header.cells, strict=True):
            if column and column not in used and resembles(cell, name, as_word=as_word):
                raise self._problem(
                    f"{name!r} has no column and would take its default, but {cell!r} may be meant:"
                    f" rename it {name!r} if so, and if not, add an empty column {name!r}"
                )

    def require_distinct(self) -> None:
        """For a reader that may use any column."""
        for name in filter(None, self._plain):
            self.column(name)

    def rows(self) -> Iterator[Row]:
        names, width = self.names, len(self.names)
        for number, cells, info in self._body():
            flaw = None
            if any(cells[width:]):
                flaw = f"it has {len(cells)} cells and the header has {width}: " + (
                    f"put quotes around a value that holds {self._delimiter!r}"
                    if self._delimiter
                    else "give each column a name"
                )
            cells += [""] * (width - len(cells))
            named = {name: cell for name, cell in zip(names, cells, strict=False) if name}
            known = {names[index]: each for index, each in info.items() if index < width}
            yield Row(number, named, known, flaw)

    def _body(self) -> Generator[Record, None, None]:
        file = self.file
        records = (
            delimited.records(file, self._delimiter)
            if isinstance(file, TextFile)
            else file.records()
        )
        with closing(records):
            for number, cells, info in records:
                cells = list(map(_tidy, cells))
                if number > self._header_row and any(cells) and not self._is_header(cells):
                    yield Record(number, cells, info)

    def _is_header(self, cells: list[str]) -> bool:
        """Whether a row repeats the header, as where two exports were joined."""
        return len(cells) == len(self._plain) > 1 and all(
            plain_name(cell) == name for cell, name in zip(cells, self._plain, strict=True)
        )

    def _find_header(self, needed: Mapping[str, str]) -> Header:
        if isinstance(self.file, TextFile):
            beginnings = delimited.beginnings(self.file)
        else:
            beginnings = {"": list(islice(self.file.records(), TOP_ROWS))}

        def fitness(candidate: tuple[str, int, Header]) -> tuple[int, int, int]:
            _, number, header = candidate
            return sum(map(header.mentions, needed)), sum(map(bool, header.cells)), -number

        candidates = (
            (delimiter, record.number, Header(record.cells))
            for delimiter, records in beginnings.items()
            for record in records
            if any(map(str.strip, record.cells))
        )
        if not (best := max(candidates, key=fitness, default=None)):
            raise Invalid(f"{self.file.path.name} has no header in its first rows: is it empty?")
        self._delimiter, self._header_row, header = best
        return header

    def _given(self, columns: str | Sequence[str]) -> Header:
        names = re.split("[,;]", columns) if isinstance(columns, str) else columns
        if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
            raise Invalid("--columns must list names, such as id,amount")
        if isinstance(self.file, TextFile):
            self._delimiter, self._header_row = delimited.without_header(self.file, len(names))
        return Header(names)

    def _check_fit(self, needed: Collection[str]) -> None:
        """Names that are given can be one off, which would put each value in another's field."""
        with closing(self._body()) as body:
            top, width = list(islice(body, TOP_ROWS)), len(self.names)
        if not top:
            raise Invalid(f"{self.file.path.name} is empty")
        for number, cells, _ in top:
            if sum(map(Header(cells).mentions, needed)) >= min(2, len(needed)):
                raise self.file.problem(number, "it looks like a header: drop --columns")
        widest = max(top, key=lambda record: len(record.cells))
        # A spreadsheet pads a title with empty cells, and then the rows below it tell.
        padded = len(top) > 1 and all(any(record.cells[1:]) for record in top[1:][-3:])
        if (padded or len(top[0].cells) < len(widest.cells)) and not any(top[0].cells[1:]):
            problem = "it looks like a title: remove it, or put a header below it"
            raise self.file.problem(top[0].number, problem)
        # A workbook's rows end at their last value.
        narrow = self._delimiter and len(widest.cells) < width
        if narrow or any(any(record.cells[width:]) for record in top):
            problem = f"it has {len(widest.cells)} cells, and --columns names {width}"
            advice = "name each, or leave a name blank to pass a column over, as in id,,amount"
            raise self.file.problem(widest.number, f"{problem}: {advice}")

    def _problem(self, what: object) -> Invalid:
        if not self._header_row:
            return Invalid(f"in --columns, {what}")
        return self.file.problem(self._header_row, what)


def _tidy(cell: str) -> str:
    """Normalises a cell, or two spellings that look alike would give one invoice two keys."""
    return unicodedata.normalize("NFC", cell).replace("\u00a0", " ").strip()
