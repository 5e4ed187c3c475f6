"""Splitting delimited text into rows of cells."""

import csv
import re
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import islice, tee

from casework.tabular.records import TOP_ROWS, Record
from casework.tabular.text import TextFile

_DELIMITERS = ",;\t|"


def records(file: TextFile, delimiter: str) -> Generator[Record, None, None]:
    # The strict reader refuses a space after a closing quote, and the lax one takes an unclosed
    # quote for a cell. So one checks the lines without such spaces, and the other reads them.
    mark, number = re.escape(delimiter), 0
    padding = re.compile(rf'"[^\S\n{mark}]+(?={mark}|$)')
    with closing(file.lines()) as lines:
        checked, read = tee(lines)
        unpadded = (padding.sub('"', line) for line in checked)
        strict = csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True)
        lax = csv.reader(read, delimiter=delimiter, skipinitialspace=True)
        try:
            for number, (_, cells) in enumerate(zip(strict, lax, strict=False), 1):
                yield Record(number, cells)
        except csv.Error as error:
            problem = f"a quotation mark is out of place, or a cell is too long ({error})"
            raise file.problem(number + 1, problem) from None


def beginnings(file: TextFile) -> dict[str, list[Record]]:
    """The first rows, as each delimiter that the file may have would split them."""
    top = _top(file)
    found: dict[str, list[Record]] = {}
    for delimiter in _stated(top) or _DELIMITERS:
        rows = found[delimiter] = []
        with suppress(csv.Error):
            reader = csv.reader(top, delimiter=delimiter, skipinitialspace=True)
            for number, cells in enumerate(reader, 1):
                rows.append(Record(number, cells))
    return found


def without_header(file: TextFile, width: int) -> tuple[str, int]:
    """The delimiter of a file that has no header to show it, and the rows before its first."""
    top = _top(file)
    if stated := _stated(top):
        return stated, 1
    lines = re.sub('"[^"]*"', "x", "".join(top)).splitlines()
    lines = [line for line in lines if line.strip()]
    # A comma comes last, since it may be a decimal mark in every row.
    usual = (
        mark
        for marks, fewest in (("\t;|,", max(width - 1, 1)), ("\t;|", 1))
        for mark in marks
        if 2 * sum(line.count(mark) >= fewest for line in lines) > len(lines)
    )
    return next(usual, ","), 0


def _top(file: TextFile) -> list[str]:
    with closing(file.lines()) as lines:
        return list(islice(lines, TOP_ROWS))


def _stated(top: list[str]) -> str | None:
    stated = re.match(r'(?i)"?sep=([^\n" ])', top[0]) if top else None
    return stated[1] if stated else None
