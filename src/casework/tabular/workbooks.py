"""One sheet of an Excel workbook, as the rows of text that it would be saved as."""

import pickle
import re
import tempfile
import warnings
import weakref
import zipfile
from collections.abc import Generator, Iterator
from contextlib import closing
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import islice
from pathlib import Path
from typing import IO, Any

from casework.errors import Invalid
from casework.tabular.headers import Header
from casework.tabular.records import TOP_ROWS, CellInfo, Record
from casework.tabular.text import problem_in

MAX_UNZIPPED_BYTES = 256 * 2**20
MAX_ROWS = 2**20  # Excel's own
#: With the blank ones to the left of a row's last, which take time and no room in the file.
MAX_CELLS = 20_000_000

_DIGITS = 15  # all that a spreadsheet keeps of a number
#: What binary arithmetic leaves over, as in 100.1 - 100.
_NOISE = Decimal("1e-9")
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)
_LITERAL = r'"[^"]*"|\\.'


class Workbook:
    """Parsed once, into a file without a name, since parsing is slow and rows are read often."""

    def __init__(self, path: Path, sheet: str | None, key: str) -> None:
        self.path, self._key = path, key
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._size = 0
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of what a save would lose
            for record in self._explained(self._parse(file, sheet)):
                self._size += self._spool.write(pickle.dumps(record))

    def records(self) -> Generator[Record, None, None]:
        place = 0
        while place < self._size:
            self._spool.seek(place)
            record = pickle.load(self._spool)
            place = self._spool.tell()
            yield record

    def problem(self, row: int, what: object) -> Invalid:
        return problem_in(self.path, row, what)

    def _explained(self, records: Iterator[Record]) -> Iterator[Record]:
        try:
            yield from records
        except Invalid:
            raise
        except Exception as error:  # the library has no error of its own for a damaged file
            raise Invalid(
                f"{self.path.name} is damaged or is no .xlsx workbook ({type(error).__name__}):"
                " save it again as .xlsx, or as CSV"
            ) from error

    def _parse(self, file: IO[bytes], name: str | None) -> Iterator[Record]:
        from openpyxl import load_workbook

        with zipfile.ZipFile(file) as archive:
            if (size := sum(part.file_size for part in archive.infolist())) > MAX_UNZIPPED_BYTES:
                raise self._too_large(f"{MAX_UNZIPPED_BYTES:,} bytes unzipped, with {size:,}")
            # A program that cannot calculate leaves 0 for each formula, and sets this.
            pending = re.search(rb"fullCalcOnLoad=.(1|true)", archive.read("xl/workbook.xml"))
        # The library gives either a formula or its result, and a missing result as a blank.
        with (
            closing(load_workbook(file, read_only=True, keep_links=False, data_only=True)) as book,
            closing(load_workbook(file, read_only=True, keep_links=False)) as formulas,
        ):
            title = self._choose(book.worksheets, name)
            rows = zip(self._rows(book[title]), self._rows(formulas[title]), strict=True)
            for number, (cells, sources) in enumerate(rows, 1):
                read = [
                    _cell(cell, source.data_type == "f", pending=bool(pending))
                    for cell, source in zip(cells, sources, strict=True)
                ]
                if any(text for text, _ in read):
                    info = {index: each for index, (_, each) in enumerate(read) if each}
                    yield Record(number, [text for text, _ in read], info)

    def _choose(self, sheets: list[Any], name: str | None) -> str:
        if name is None:
            fitting = self._with_rows([each for each in sheets if each.sheet_state == "visible"])
        else:
            fitting = [each for each in sheets if each.title.casefold() == name.casefold()]
        if len(fitting) == 1:
            return str(fitting[0].title)
        if name is None and not fitting:
            raise Invalid(f"{self.path.name} is empty")
        titles = ", ".join(repr(sheet.title) for sheet in fitting or sheets)
        problem = "has several sheets" if name is None else f"has no sheet {name!r}"
        raise Invalid(f"{self.path.name} {problem}: give --sheet with one of {titles:.500}")

    def _with_rows(self, sheets: list[Any]) -> list[Any]:
        """Finds the sheets that hold the table: those with the key column, or as wide as it is."""
        widths, keyed = {}, []
        for sheet in sheets:
            rows = (
                [str(cell.value) for cell in row if cell.value is not None]
                for row in self._rows(sheet)
            )
            if top := list(islice(filter(None, rows), TOP_ROWS)):
                widths[sheet] = max(map(len, top))
                keyed += [sheet] if any(Header(row).mentions(self._key) for row in top) else []
        least = min((widths[sheet] for sheet in keyed), default=0)
        return [sheet for sheet, width in widths.items() if sheet in keyed or width >= least]

    def _rows(self, sheet: Any) -> Iterator[Any]:
        sheet.reset_dimensions()  # some programs state too few rows, and the rest would be lost
        cells = 0
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells += len(row)
            if number > MAX_ROWS or cells > MAX_CELLS:
                raise self._too_large(f"{MAX_ROWS:,} rows or {MAX_CELLS:,} cells")
            yield row

    def _too_large(self, limit: str) -> Invalid:
        return Invalid(f"{self.path.name} is past the limit of {limit}: save it as CSV")


def _cell(cell: Any, formula: bool, *, pending: bool) -> tuple[str, CellInfo | None]:
    value = cell.value
    if formula and (cell.data_type != "str" if value is None else pending and value == 0):
        flaw = "its formula has not been calculated: open the file in a spreadsheet, and save it"
        return "=", CellInfo(flaw=flaw)
    if cell.data_type == "e":
        return str(value), CellInfo(flaw=f"the cell shows the error {value}")
    match value:
        case None:
            return "", None
        case bool():
            return str(value).upper(), None
        case int() | float():
            return _number(value, cell.number_format or "")
        case datetime() | date() | time():
            return value.isoformat().removesuffix("T00:00:00"), None
        case timedelta():
            minutes, seconds = divmod(round(abs(value).total_seconds()), 60)
            sign = "-" if value < timedelta() else ""
            return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}", None
    # How a workbook writes a control character, such as a carriage return.
    text = re.sub("_x00([01][0-9A-F])_", lambda code: chr(int(code[1], 16)), str(value))
    return text.replace("\r\n", "\n"), None


def _number(value: float, formats: str) -> tuple[str, CellInfo]:
    number = Decimal(f"{value:.{_DIGITS}g}")
    if not number.is_finite() or number.adjusted() >= _DIGITS:
        flaw = f"a spreadsheet keeps only {_DIGITS} digits of a number: format its column as text"
        return str(value), CellInfo(flaw=flaw)
    # Without colours and locales. Its first part is for positive numbers, and the others follow it.
    form = re.sub(r"\[(?:\$([^-\]]*))?[^\]]*\]", r'"\1"', formats[:255].partition(";")[0])
    currency = re.search("[$€£¥₹]|(?<![A-Z])[A-Z]{3}(?![A-Z])", form)
    bare, shown = re.sub(_LITERAL, "", form), number
    if "0" in bare and not re.search("[Ee]", bare):
        decimals = re.search(r"\.([0#?]+)", bare)
        places = (len(decimals[1]) if decimals else 0) + (2 if "%" in bare else 0)
        shown = number.quantize(Decimal(1).scaleb(-places), context=_ROUNDING)
        if abs(shown - number) < _NOISE:
            number = shown = shown + 0  # and no -0.00
    text = f"{number:f}"
    if text.isdigit() and re.fullmatch("[- ]*0[-0 ]*", bare):
        text = _as_code(text, form)
    return text, CellInfo(number, shown, currency[0] if currency else "")


def _as_code(digits: str, form: str) -> str:
    """42 as `00042` or `INV-0042`: a key must be the same as in the sheet's CSV."""
    parts = re.findall(f"{_LITERAL}|.", form)
    left, first = list(digits.zfill(parts.count("0"))), parts.index("0")
    for index, part in reversed(list(enumerate(parts))):
        if part == "0":
            parts[index] = "".join(left) if index == first else left.pop()
        else:
            parts[index] = part[1:] if part[0] == "\\" else part.strip('"')
    return "".join(parts)
