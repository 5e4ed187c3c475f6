"""Opening a file with the reader that it needs."""

import os
from pathlib import Path

from casework.errors import Invalid
from casework.tabular.text import TextFile
from casework.tabular.workbooks import Workbook

Source = TextFile | Workbook

_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def open_file(path: str | os.PathLike[str], encoding: str, sheet: str | None, key: str) -> Source:
    """`key` is a column that the table must have, by which its sheet is known."""
    text = TextFile(path, encoding)
    with Path(path).open("rb") as file:
        start = file.read(4)
    if start == _ZIP:
        return Workbook(Path(path), sheet, key)
    if start == _OLD_OFFICE:
        problem = f"{text.path.name} is an .xls file or has a password"
        raise Invalid(f"{problem}: save it as .xlsx with no password, or as CSV")
    if sheet is not None:
        raise Invalid(f"{text.path.name} is no .xlsx workbook, so it has no sheets: drop --sheet")
    return text
